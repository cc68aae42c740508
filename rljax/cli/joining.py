"""Joining the other hosts of a job, each with its own GPUs."""

import contextlib
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

from rljax.base.errors import UsageError

_VISIBLE_GPUS = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES")
_ERRORS_ONLY = 2


@contextlib.contextmanager
def joined(detect: bool, coordinator: str | None, num_processes: int | None, process_id: int | None) -> Iterator[None]:
    """Inside this, a failure of any host ends all with one line. With no option given, it does nothing."""
    if not detect and (coordinator, num_processes, process_id) == (None, None, None):
        yield
        return
    initialize(detect, coordinator, num_processes, process_id)

    import jax
    from jax._src import distributed

    from rljax.engine.hosts import meeting

    with meeting.together() as everyone:
        # JAX's client aborts its process when the coordinator goes, and only Orbax, on the first host, still needs it.
        if not meeting.is_lead() and distributed.global_state.service is None:
            jax.distributed.shutdown()
        everyone.from_all(None)
        yield


def initialize(detect: bool, coordinator: str | None, num_processes: int | None, process_id: int | None) -> None:
    """Start `jax.distributed`, and choose this task's GPUs."""
    by_hand = coordinator is not None and num_processes is not None and process_id in range(num_processes)
    if (not detect and not by_hand) or not re.fullmatch(r".+:\d+", coordinator or "found:0"):
        raise UsageError("give --coordinator HOST:PORT, --num-processes N and a --process-id from 0 to N - 1 together")

    import jax

    from rljax.engine.hosts.links import host_of, is_loopback

    # JAX's preemption service would take SIGTERM, which the sweep needs for its last checkpoint.
    jax.config.update("jax_enable_preemption_service", False)
    jax.config.update("jax_enable_recoverability", True)  # a host may leave without waiting for the others
    jax.config.update("jax_cpu_collectives_implementation", None)  # runs never talk to each other
    options: dict[str, Any] = {"cluster_detection_method": "deactivate"} if by_hand else {}
    if coordinator is not None and is_loopback(host_of(coordinator)):
        options["coordinator_bind_address"] = coordinator
    chosen = {
        name: value for name, value in jax.config.values.items() if re.fullmatch(r"jax_\w+_visible_devices", name)
    }
    try:
        with _without_warnings():
            jax.distributed.initialize(coordinator, num_processes, process_id, **options)
    except ValueError as error:
        raise UsageError(
            f"no cluster was detected ({error}); give --coordinator, --num-processes, --process-id"
        ) from None
    # Under SLURM and Open MPI, JAX has just given this task one GPU, however few tasks the node has.
    if not os.environ.get("JAX_LOCAL_DEVICE_IDS"):
        for name, before in chosen.items():
            jax.config.update(name, gpus_of_task(os.environ) if before == "all" else before)


@contextlib.contextmanager
def _without_warnings() -> Iterator[None]:
    """XLA warns of hosts that may leave, which is nothing that a user can act on."""
    from jaxlib import utils

    level = int(os.environ.get("TF_CPP_MIN_LOG_LEVEL", 1))
    utils.absl_set_min_log_level(max(level, _ERRORS_ONLY))
    try:
        yield
    finally:
        utils.absl_set_min_log_level(level)


def gpus_of_task(variables: Mapping[str, str]) -> str:
    """Which of the GPUs that this task can see are its own: "all", or their numbers with commas."""
    place, tasks = _place_on_node(variables)
    visible = next((len(variables[name].split(",")) for name in _VISIBLE_GPUS if variables.get(name)), None)
    if tasks == 1:
        return "all"
    if visible is None:
        return str(place)
    granted = variables.get("SLURM_GPUS_PER_TASK", "").rpartition(":")[2]
    if visible < (tasks or place + 1) or granted == str(visible):  # the launcher has hidden those of the others
        return "all"
    each = visible // tasks if tasks else 1
    return ",".join(map(str, range(place * each, (place + 1) * each)))


def _place_on_node(variables: Mapping[str, str]) -> tuple[int, int | None]:
    """This task's number on its node, and how many tasks the node has, if the launcher says."""
    if "OMPI_COMM_WORLD_LOCAL_RANK" in variables:
        return int(variables["OMPI_COMM_WORLD_LOCAL_RANK"]), int(variables.get("OMPI_COMM_WORLD_LOCAL_SIZE", 0)) or None
    if not {"SLURM_LOCALID", "SLURM_STEP_NODELIST"} <= variables.keys():  # not started by srun
        return 0, 1
    place = int(variables["SLURM_LOCALID"])
    listed = variables.get("SLURM_STEP_TASKS_PER_NODE") or variables.get("SLURM_TASKS_PER_NODE", "")  # as "2(x3),1"
    counts = [
        int(tasks) for tasks, nodes in re.findall(r"(\d+)(?:\(x(\d+)\))?", listed) for _ in range(int(nodes or 1))
    ]
    if (node := int(variables.get("SLURM_NODEID", 0))) < len(counts):
        return place, counts[node]
    return place, 1 if variables.get("SLURM_NTASKS", "") == variables.get("SLURM_STEP_NUM_NODES") else None
