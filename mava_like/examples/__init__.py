"""Published methods as short subclasses of built-in systems. docs/extending.md explains them."""
