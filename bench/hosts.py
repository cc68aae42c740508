"""Two processes checkpoint and resume 5 GiB of DQN state. Each may peak at 1.5 times its share plus the interpreter.

The state is that of two huge runs, and then of many default ones in one block a process, as an accelerator has them.
"""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import rljax
from rljax.base.trees import byte_size
from rljax.cli.joining import joined
from rljax.engine.execute import shapes
from rljax.engine.execute.programs import Shape
from rljax.engine.execute.workloads import Workload
from rljax.engine.plan.design import Options, make_design
from rljax.engine.plan.groups import make_groups

STATE, STEPS = 5 * 2**30, 960


def run_bytes(capacity):
    options = Options(STEPS, None, 10, False, False, 0, False)
    design = make_design("cartpole", rljax.agents.DQN(capacity=capacity), None, None, 1, options)
    return byte_size(Workload(make_groups(design)[0], options).state_shapes)


def host(port, process, out, capacity, runs, stop):
    shapes.block_shape = lambda runs, *_, **__: Shape(1, runs)
    with joined(False, f"127.0.0.1:{port}", 2, int(process)):
        rljax.sweep(
            "cartpole",
            rljax.agents.DQN(capacity=int(capacity)),
            seeds=int(runs),
            steps=STEPS,
            points=10,
            eval_episodes=0,
            keep_agents=False,
            out=out,
            checkpoint_every=3600,
            max_memory=2 * STATE,
            progress=False,
            callback=(lambda _: signal.raise_signal(signal.SIGTERM)) if stop == "True" else None,
        )


def two_hosts(out, capacity, runs, stop):
    """The seconds, and each process's peak in bytes."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    began, variables = time.perf_counter(), os.environ | {"JAX_PLATFORMS": "cpu"}
    commands = ([sys.executable, "-m", __name__, *map(str, (port, n, out, capacity, runs, stop))] for n in range(2))
    processes = [subprocess.Popen(command, env=variables) for command in commands]
    _, statuses, usages = zip(*(os.wait4(process.pid, 0) for process in processes), strict=True)
    if any(os.waitstatus_to_exitcode(status) != (-signal.SIGTERM if stop else 0) for status in statuses):
        raise RuntimeError("a host failed")
    unit = 1 if sys.platform == "darwin" else 1024
    return time.perf_counter() - began, [usage.ru_maxrss * unit for usage in usages]


def stopped_and_resumed(capacity, runs):
    with tempfile.TemporaryDirectory() as out:
        saving = two_hosts(out, capacity, runs, stop=True)
        stored = sum(path.stat().st_size for path in Path(out).rglob("*"))
        return stored, {"checkpoint": saving, "resume": two_hosts(out, capacity, runs, stop=False)}


def run(report):
    default = rljax.agents.DQN().capacity
    _, bare = stopped_and_resumed(default, 2)
    transition = (run_bytes(2 * default) - run_bytes(default)) / default
    cases = (int(STATE / 2 / transition), 2), (default, 2 * -(-STATE // (2 * run_bytes(default))))
    for capacity, runs in cases:
        share = runs // 2 * run_bytes(capacity)
        stored, stages = stopped_and_resumed(capacity, runs)
        report.figure(f"{runs} runs: GiB in the checkpoint", stored / 2**30, at_least=STATE / 2**30)
        for stage, (seconds, peaks) in stages.items():
            for process, (peak, interpreter) in enumerate(zip(peaks, bare[stage][1], strict=True)):
                report.figure(
                    f"{runs} runs, {stage}: process {process}'s peak, in shares",
                    (peak - interpreter) / share,
                    peak_gib=peak / 2**30,
                    interpreter_gib=interpreter / 2**30,
                    seconds=seconds,
                    at_most=1.5,
                )


if __name__ == "__main__":
    host(*sys.argv[1:])
