"""What one step of a compiled program launches, read from XLA's optimised HLO."""

import math
import re
from typing import NamedTuple

from rljax.compiler import device
from rljax.engine.execute import programs
from rljax.engine.execute.workloads import Workload
from rljax.engine.plan import design, groups

_LAUNCH = re.compile(r" (?:fusion|copy|custom-call|scatter|conditional)\(")
_CALLEES = re.compile(r"(?:body|to_apply|true_computation|false_computation)=%?[\w.\-]+|branch_computations=\{.*?\}")


class Loop(NamedTuple):
    launches: int
    """The kernels and copies of each turn."""
    further: int
    """Those in its branches and inner loops, each counted once."""
    waits: int
    """Its inner loops of unknown length. On a GPU, each of their turns waits for the host."""
    largest_copy: int
    """In entries."""
    largest_own_copy: int
    """Outside its branches and inner loops."""
    trips: int | None


def loops(text):
    """The loops in `compiled.as_text()`."""
    parts = re.finditer(r"^(?:ENTRY )?%?([\w.\-]+) \(.*?\{\n(.*?)^\}", text, re.M | re.S)
    computations = {part[1]: part[2].splitlines() for part in parts}

    def inner(lines):
        names = re.findall(r"%([\w.\-]+)", " ".join(_CALLEES.findall("\n".join(lines))))
        called = [line for name in names for line in computations[name]]
        return called + inner(called) if called else []

    def loop(line):
        body = computations[re.search(r"body=%?([\w.\-]+)", line)[1]]
        deeper = inner(body)
        return Loop(
            *(sum(bool(_LAUNCH.search(each)) for each in lines) for lines in (body, deeper)),
            waits=sum(" while(" in each and _trips(each) is None for each in body + deeper),
            largest_copy=_largest_copy(body + deeper),
            largest_own_copy=_largest_copy(body),
            trips=_trips(line),
        )

    return [loop(line) for line in text.splitlines() if " while(" in line]


def step_loop(text):
    """The loop that takes the steps: the busiest, and on a GPU one of known length."""
    found = loops(text)
    return max([loop for loop in found if loop.trips] or found, key=lambda loop: loop.launches + loop.further)


def _largest_copy(lines):
    shapes = re.findall(r"\[([\d,]+)\]\S* copy\(", "\n".join(lines))
    return max((math.prod(map(int, shape.split(","))) for shape in shapes), default=0)


def _trips(line):
    found = re.search(r'known_trip_count":\{"n":"(\d+)"', line)
    return found and int(found[1])


def workload_of(env, agent, runs, memory, by_kernel=True):
    options = design.Options(50_000, None, None, False, False, 0, False)
    workload = Workload(groups.make_groups(design.make_design(env, agent, None, None, runs, options))[0], options)
    workload.why_xla = workload.why_xla if by_kernel else "it is being compared"
    workload.fit(runs, memory)
    return workload


def program_of(workload, name="advance"):
    """A program with which a sweep trains, traced."""
    made = workload.why_xla or programs.kernel(workload.layout, name, device.platform())
    return programs.traced(workload.layout, workload.shape, name, made)
