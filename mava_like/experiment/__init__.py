"""From settings, through a plan of plain values, to the training graph."""
