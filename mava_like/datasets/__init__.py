"""Recorded episodes in Minari's format, and the rows that they make."""
