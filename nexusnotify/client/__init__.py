"""Sources and receivers. They speak to a node over a link, and never import it."""
