"""Flag files for the tasks with published scores. They are installed as `mava_like.tuned`."""
