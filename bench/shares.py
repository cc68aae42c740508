"""Where a small and a large sweep spend their time, from start to exit; and the README's sweep beside release 0.2.0."""

import json
import os
import statistics
import tempfile

from bench.released import release_in
from bench.report import command

README_SWEEP = "--env cliff-walking --agent sarsa --agent q-learning --set step_size=0.1,0.5 --seeds 1024 --steps 50000"
SWEEPS = {
    "small": README_SWEEP,
    "large": "--env random-maze --mazes 256 --set env.size=21 --set env.slip=0.1 --agent expected-sarsa "
    "--set step_size=0.1,0.3,0.9 --seeds 32 --steps 200000",
}
SCRIPT = """
import json, sys, time
spent = {}

def timed(owner, name, title):
    function = getattr(owner, name)
    def call(*arguments, **options):
        began = time.perf_counter()
        try:
            return function(*arguments, **options)
        finally:
            spent[title] = spent.get(title, 0) + time.perf_counter() - began
    setattr(owner, name, call)

from rljax.cli import main, process
process.prepare()
from rljax.engine import result, sweeps
from rljax.engine.execute import phases, rounds, workloads
from rljax.results import folder
timed(sweeps, "make_plan", "tracing and compiling")
timed(phases, "compile_all", "tracing and compiling")
timed(phases, "wait_for_compiler", "tracing and compiling")
timed(phases, "_solve", "solving")
timed(rounds.Training, "run", "training")
timed(workloads, "score", "scoring, of all threads")
timed(result.Result, "write", "saving")
timed(result.Result, "_tables_and_pictures", "plotting")
import matplotlib.figure
timed(matplotlib.figure.Figure, "savefig", "plotting")
try:
    main(sys.argv[1:])
finally:
    print(json.dumps(spent))
"""


def run(report):
    with tempfile.TemporaryDirectory() as folder:

        def sweep(words, *program, cache=None, **options):
            fresh = tempfile.mkdtemp(dir=folder)
            variables = os.environ | {"JAX_COMPILATION_CACHE_DIR": cache or f"{fresh}/cache"}
            return command(*program, "sweep", *words.split(), "--quiet", "--out", fresh, env=variables, **options)

        for size, words in SWEEPS.items():
            whole, _, printed = sweep(words, "-c", SCRIPT)
            spent = json.loads(printed.splitlines()[-1])
            scoring = spent.pop("scoring, of all threads") / report.record["hardware"]["cores"]
            spent |= {"training": spent["training"] - scoring, "exact scores": spent.pop("solving") + scoring}
            spent["saving"] -= spent["plotting"]
            report.figure(f"{size}: seconds", whole)
            for name, seconds in ({"starting and the rest": whole - sum(spent.values())} | spent).items():
                report.figure(f"{size}: share of {name}", seconds / whole)
        places = {"now": ".", "0.2.0": release_in(folder)}
        for state in ("cold", "warm"):
            caches = {name: f"{folder}/cache-{name}" if state == "warm" else None for name in places}
            turns = [
                [sweep(README_SWEEP, "-m", "rljax", cache=caches[name], cwd=place)[0] for name, place in places.items()]
                for _ in range(4)
            ]
            now, before = (statistics.median(times[1:]) for times in zip(*turns, strict=True))
            report.figure(
                f"the README's sweep, {state} cache: share of 0.2.0's time",
                now / before,
                at_most=0.5,
                now=now,
                before=before,
            )
