"""The steps of the graph, a file each, and what they share."""
