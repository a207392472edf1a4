"""Distributed reinforcement learning for one agent or many, as a graph of processes."""

import lazy_loader

__version__ = "0.1.0"

# The names in __init__.pyi are imported on first use, so a light node loads neither JAX nor Gymnasium.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__all__.remove("to_launchpad")  # `import *` must work where Launchpad is not installed.
