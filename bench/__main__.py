"""Run benchmark suites and write their figures as JSON. The exit status is 1 if a target is missed."""

import argparse
import importlib
import os
import sys
from pathlib import Path

SUITES = [
    "tabular",
    "dqn",
    "rollouts",
    "rollout_learning",
    "replay",
    "updates",
    "learners",
    "classical",
    "studies",
    "released",
    "width",
    "shares",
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
parser.add_argument("--avx2", action="store_true", help="keep every side to AVX2, on a CPU that has more")
arguments = parser.parse_args()
if arguments.avx2:
    os.environ |= {"RLJAX_CPU": "haswell", "NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": ""}
    os.environ["XLA_FLAGS"] = os.environ.get("XLA_FLAGS", "") + " --xla_cpu_max_isa=AVX2"
missed = 0
for name in arguments.suites:
    report = importlib.import_module("bench.report").Report(name + "-avx2" * arguments.avx2, arguments.out)
    importlib.import_module(f"bench.{name}").run(report)
    missed += report.missed
sys.exit(1 if missed else 0)
