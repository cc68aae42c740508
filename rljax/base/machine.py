"""The cores and the host memory that this process may really use.

psutil knows the machine and the process. Cgroups are read here, because loky and dask look only at the top of the
hierarchy or at the process's own group, and SLURM sets its limits in between.
"""

import functools
import math
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil

_PROC = Path("/proc/self")
_MEMORY_FILES = (  # the limit, the use, and the prefix in memory.stat of counts that include the groups below
    ("memory.max", "memory.current", ""),
    ("memory.high", "memory.current", ""),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
)
# Addresses that later threads reserve, for their stacks and malloc's arenas, though they hardly touch them.
_ADDRESSES_FOR_LIBRARIES, _ADDRESSES_FOR_A_CORE = 2**29, 2**27


def cores() -> int:
    """The cores that this process may run on, or fewer under a CPU quota."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([allowed, *_cpu_quotas()])


def host_memory(sharers: int = 1) -> int:
    """The bytes that this process can still have, if `sharers` processes of the job divide the machine."""
    shared = min([psutil.virtual_memory().available, *_free_in_cgroups()])
    return max(0, min([shared // sharers, *_free_under_ulimit()]))


@functools.cache
def _cpu_quotas() -> tuple[int, ...]:
    quotas = []
    for group in _cgroups(_PROC, "cpu"):
        words = _text(group / "cpu.max") or f"{_text(group / 'cpu.cfs_quota_us')} {_text(group / 'cpu.cfs_period_us')}"
        quota, _, period = words.partition(" ")
        if quota.isdigit() and period.isdigit():  # no quota reads "max" or -1
            quotas.append(math.ceil(int(quota) / int(period)))
    return tuple(quotas)


def _free_in_cgroups() -> Iterator[int]:
    for group in _cgroups(_PROC, "memory"):
        counts = dict(line.split() for line in _text(group / "memory.stat").splitlines())
        for limit_file, use_file, prefix in _MEMORY_FILES:
            if (limit := _text(group / limit_file)).isdigit():
                # Cached files count as use, but the kernel gives them up on demand.
                cached = sum(int(counts.get(f"{prefix}{age}_file", 0)) for age in ("active", "inactive"))
                yield int(limit) - max(0, int(_text(group / use_file) or 0) - cached)


def _free_under_ulimit() -> Iterator[int]:
    if psutil.LINUX:
        process = psutil.Process()
        used, later = process.memory_info(), _ADDRESSES_FOR_LIBRARIES + _ADDRESSES_FOR_A_CORE * cores()
        for kind, taken in ((psutil.RLIMIT_AS, used.vms + later), (psutil.RLIMIT_DATA, used.data)):
            if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                yield max(limit - taken, (limit - used.vms) // 4)


@functools.cache
def _cgroups(process: Path, controller: str) -> list[Path]:
    """The folders of a process's group and of all above it, in cgroups v1 and v2."""
    memberships = [line.split(":", 2) for line in _text(process / "cgroup").splitlines()]
    own = {name: PurePosixPath(path) for _, names, path in memberships for name in names.split(",")}
    folders = []
    for line in _text(process / "mountinfo").splitlines():
        (_, _, _, root, mounted_at, *_), (kind, *_, options) = (half.split() for half in line.split(" - ", 1))
        name = {"cgroup2": "", "cgroup": controller if controller in options.split(",") else None}.get(kind)
        if name in own:
            # A container may be shown only its own part of the hierarchy.
            below = own[name].relative_to(root) if own[name].is_relative_to(root) else PurePosixPath()
            folders += [Path(mounted_at, path) for path in (below, *below.parents)]
    return folders


def _text(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""
