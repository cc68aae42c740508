"""A design's workloads, fitted to memory. Whatever cannot work is refused here, before any training."""

import socket
import time
from typing import Any, NamedTuple

from rljax.base import machine
from rljax.base.errors import UsageError
from rljax.base.sizes import format_bytes, parse_bytes
from rljax.compiler import device
from rljax.engine.exact.ending import can_never_end, check_episodes_end
from rljax.engine.execute.workloads import Workload
from rljax.engine.hosts.meeting import Hosts, share_of
from rljax.engine.plan.design import Design
from rljax.engine.plan.groups import make_groups
from rljax.results.metrics import OF_EPISODES, Metric

_TABLE_BYTES = 200  # a run's row in `runs`, and the indices that place it
_LEAST_PIECE_BYTES, _MOST_PIECE_BYTES = 2**20, 2**25
_PIECES_AT_ONCE = 8  # one being cut, one packed, one sent, one received, and the copies of Orbax and TensorStore


class Plan(NamedTuple):
    design: Design
    workloads: list[Workload]
    memory: int
    """What runs in progress may take."""
    piece_bytes: int
    """How much goes at a time to or from a checkpoint or another host."""
    began: float


def make_plan(design: Design, max_memory: int | str | None, hosts: Hosts, saves: bool) -> Plan:
    began = time.perf_counter()
    workloads = [Workload(group, design.options, design.occasion) for group in make_groups(design)]
    kept = sum(workload.group.num_runs * (workload.kept_bytes + _TABLE_BYTES) for workload in workloads)
    sharers = hosts.from_all(socket.gethostname()).count(socket.gethostname())
    if kept > (free := machine.host_memory(sharers)):
        raise UsageError(
            f"the results of {design.num_runs:,} runs need {format_bytes(kept)}, and this machine has "
            f"{format_bytes(free)} free; use fewer runs or --points, or --no-keep-agents"
        )
    memory = device.device_memory(kept, sharers) if max_memory is None else parse_bytes(max_memory)
    for_pieces = min(memory // 8, (free - kept) // 2, _PIECES_AT_ONCE * _MOST_PIECE_BYTES)
    if saves or hosts.several:
        memory -= for_pieces
    for workload in workloads:
        workload.fit(len(share_of(workload.group.num_runs)), memory)
        if design.options.episodes is not None:
            check_episodes_end(design, workload.group)
    return Plan(design, workloads, memory, max(_LEAST_PIECE_BYTES, for_pieces // _PIECES_AT_ONCE), began)


def check_metric(metric: str, plan: Plan) -> None:
    design, workloads = plan.design, plan.workloads
    names = [name.split(".", 1) for workload in workloads for name in workload.output_names]
    names += [[kind, "online_regret"] for kind in ("column", "curve") if design.options.online_regret]
    columns, curves = ({"score", *(name for kind, name in names if kind == wanted)} for wanted in ("column", "curve"))
    columns |= {"seed", *(name for name, values in design.labels.items() if not any(map(_is_text, values)))}
    if Metric.parse(metric, columns, curves).name in OF_EPISODES and all(can_never_end(w.group) for w in workloads):
        raise UsageError(f"no episode can end here, so there is no {metric}; set env.time_limit, or choose another")


def _is_text(value: Any) -> bool:
    return isinstance(value, str)
