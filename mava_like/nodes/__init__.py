"""The nodes of the training graph."""
