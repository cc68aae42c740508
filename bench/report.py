"""Timing side by side, and the record of it."""

import importlib.metadata
import importlib.util
import json
import platform
import re
import subprocess
import sys
import time
from pathlib import Path

import jax
import psutil

from rljax.base import timing
from rljax.base.machine import cores

PACKAGES = {"jax", "jaxlib", "flax", "optax", "numpy", "numba", "rlax", "gymnasium", "gymnax", "flashbax", "rejax"}
PACKAGES |= {"mdpax", "pymdptoolbox", "rljax-engine", "llvmlite"}


class Report:
    """Prints each figure, and rewrites the suite's file, so that a run that is cut short keeps what it has."""

    def __init__(self, suite, folder):
        installed = {each.name.lower(): each.version for each in importlib.metadata.distributions()}
        self.record = {
            "suite": suite,
            "hardware": {"cpu": _cpu_name(), "cores": cores(), "devices": [d.device_kind for d in jax.devices()]},
            "versions": {
                "python": platform.python_version(),
                **{n: installed[n] for n in sorted(PACKAGES & set(installed))},
            },
            "figures": {},
        }
        self.missed = 0
        folder.mkdir(parents=True, exist_ok=True)
        self._path = folder / f"{suite}-{jax.default_backend()}-jax{jax.__version__}.json"
        print(f"== {suite}: {self.record['hardware']}, JAX {jax.__version__}", flush=True)

    def figure(self, name, value, *, at_least=None, at_most=None, **details):
        target = {key: bound for key, bound in (("at_least", at_least), ("at_most", at_most)) if bound is not None}
        met = (at_least is None or value >= at_least) and (at_most is None or value <= at_most)
        self.missed += not met
        self.record["figures"][name] = {
            "value": _short(value),
            **{key: _short(x) for key, x in details.items()},
            **target,
        }
        self._path.write_text(json.dumps(self.record, indent=1) + "\n")
        notes = " ".join(f"{key}={_short(x)}" for key, x in (details | target).items())
        print(f"{name:66} {_short(value)!s:>12} {notes}{'' if met else '  MISSED'}", flush=True)

    def race(self, title, sides):
        """The median rate of each side. After a first call that compiles, the sides take turns."""
        rates = timing.rates(sides)
        for name, rate in rates.items():
            details = {"low": rate.low, "high": rate.high, "repeats": sides[name].repeats}
            self.figure(f"{title}: {name}, per second", rate.median, **details, compile_s=rate.first_call_extra)
        return {name: rate.median for name, rate in rates.items()}


def installed(*packages):
    missing = [name for name in packages if importlib.util.find_spec(name) is None]
    if missing:
        print(f"skipped: what needs {', '.join(missing)}")
    return not missing


def command(*arguments, **options):
    """The seconds and the peak GiB of `python ARGUMENTS` in a process of its own, and what it printed."""
    began, peak = time.perf_counter(), 0
    process = psutil.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.PIPE, text=True, **options)
    while True:
        try:
            output = process.communicate(timeout=0.05)[0]
            break
        except subprocess.TimeoutExpired:
            peak = max(peak, _peak_bytes(process))
    if process.returncode:
        raise RuntimeError(f"{arguments} failed")
    return time.perf_counter() - began, peak / 2**30, output


def _peak_bytes(process):
    if sys.platform != "linux":
        return process.memory_info().rss
    found = re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())
    return 1024 * int(found[1]) if found else 0


def _cpu_name():
    if sys.platform != "linux":
        return platform.processor()
    fields = dict(re.findall(r"^(model name|cpu family)\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.M))
    return f"{fields.get('model name', platform.machine())}, family {fields.get('cpu family')}"


def _short(value):
    return value if isinstance(value, bool | int | str) else float(f"{value:.4g}")
