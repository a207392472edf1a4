"""Environments of every kind, behind one interface for teams."""
