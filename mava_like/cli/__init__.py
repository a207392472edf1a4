"""The `mava-like` command, and what launch scripts share with it."""
