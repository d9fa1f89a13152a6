"""The real nodes and clients on a virtual clock and network. docs/simulator.md describes it."""
