"""A saved policy: to load, evaluate, film and export."""
