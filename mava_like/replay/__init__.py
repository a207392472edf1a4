"""Experience on its way from executors to the trainer."""
