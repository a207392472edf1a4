"""Many runs: sweeps, tournaments and their statistics."""
