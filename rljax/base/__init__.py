"""What every layer uses: errors, pytrees, progress and the limits of the machine."""
