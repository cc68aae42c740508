"""Many runs: stacking, tiles, threads, devices, waves and checkpoints."""
