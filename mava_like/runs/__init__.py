"""The run folder: settings, status, metrics and checkpoints."""
