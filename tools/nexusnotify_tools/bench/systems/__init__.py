"""The systems that are measured. To add one, write a `System` and list it in `bench.cases`."""
