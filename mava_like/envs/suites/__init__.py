"""Libraries of tasks, one file each. `envs/names.py` gives each its prefix in `--env`."""
