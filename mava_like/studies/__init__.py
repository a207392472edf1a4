"""Many runs: sweeps, searches and tournaments."""
