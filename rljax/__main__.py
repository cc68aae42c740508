"""`python -m rljax`."""

from rljax.cli import main

main()
