"""Every tabular learner beside release 0.2.0, which git supplies, under both kinds of budget."""

import json
import subprocess
import sys
import tempfile

import jax

from bench.learners import TABULAR
from rljax.base.timing import Side

RELEASE = "a5ab20c"
BUDGETS = {32: ({"steps": 300_000}, {"episodes": 10_000}), 4096: ({"steps": 50_000}, {"episodes": 2000})}
SLOWER = {"dyna-q": 5, "reinforce": 5, "sarsa-lambda": 2, "monte-carlo": 2}
WORKER = """
import json, sys, rljax
for line in sys.stdin:
    agent, options = json.loads(line)
    world = rljax.envs.make("cliff-walking", time_limit=100 if "episodes" in options else None)
    result = rljax.sweep(world, agent, exact=False, progress=False, **options)
    print(result.columns["steps"].sum(dtype=float), flush=True)
"""


def worker(folder):
    process = subprocess.Popen(
        [sys.executable, "-c", WORKER], cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    )

    def steps_of(*request):
        print(json.dumps(request), file=process.stdin, flush=True)
        return float(process.stdout.readline())

    return steps_of


def release_in(folder):
    archive = subprocess.run(["git", "archive", RELEASE, "rljax"], check=True, capture_output=True).stdout
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    subprocess.run([sys.executable, "-m", "compileall", "-q", "rljax", folder], check=True)  # as pip would
    return folder


def run(report):
    with tempfile.TemporaryDirectory() as folder:
        workers = {"now": worker("."), "0.2.0": worker(release_in(folder))}
        for name in [name for name in TABULAR if name not in ("q-lambda", "n-step-td")]:
            for runs, budgets in BUDGETS.items():
                for ((unit, amount),) in map(dict.items, budgets):
                    walks_at_random = unit == "episodes" and name in ("td", "monte-carlo")
                    options = {"seeds": runs, unit: amount // SLOWER.get(name, 1) // (4 if walks_at_random else 1)}
                    sides = {
                        side: Side(lambda go=go, n=name, o=options: go(n, o), 1, 1) for side, go in workers.items()
                    }
                    title = f"{name}, {runs} runs, by {unit}"
                    rates = report.race(title, sides)
                    target = 2 if jax.__version_info__ < (0, 12) else 1
                    report.figure(f"{title}: now / 0.2.0", rates["now"] / rates["0.2.0"], at_least=target)
