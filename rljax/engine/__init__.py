"""Many runs: from a design to a result, on all threads, devices and hosts."""
