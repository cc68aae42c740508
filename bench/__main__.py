"""Run benchmark suites and write their figures as JSON. The exit status is 1 if a target is missed."""

import argparse
import importlib
import sys
from pathlib import Path

from bench.report import Report

SUITES = [
    "tabular",
    "dqn",
    "replay",
    "updates",
    "learners",
    "width",
    "planning",
    "exact",
    "intervals",
    "scale",
    "kills",
    "hosts",
    "learning",
    "device",
    "launches",
]

parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
parser.add_argument("suites", nargs="+", choices=SUITES, metavar="SUITE", help=", ".join(SUITES))
parser.add_argument("--out", type=Path, default=Path("out-bench"), help="the folder for the JSON files")
arguments = parser.parse_args()
missed = 0
for name in arguments.suites:
    report = Report(name, arguments.out)
    importlib.import_module(f"bench.{name}").run(report)
    missed += report.missed
sys.exit(1 if missed else 0)
