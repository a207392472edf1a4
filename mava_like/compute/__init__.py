"""A system's `act` and `update`, compiled and placed on devices."""
