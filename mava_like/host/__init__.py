"""This machine: its cores, memory, ports and console, and the user's code on it."""
