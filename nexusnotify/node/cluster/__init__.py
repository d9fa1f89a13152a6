"""Among nodes: finding them, the links to them, and the metadata store that they keep together."""
