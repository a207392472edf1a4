"""Flag files that reach published scores. They are installed as `mava_like.tuned`."""
