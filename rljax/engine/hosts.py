"""Several processes, joined by `jax.distributed`, on one sweep. Each trains a share; the first keeps the files."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from flax import serialization
from jax.experimental import multihost_utils

from rljax.errors import UsageError

_MESSAGE_BYTES = 2**26


def is_lead() -> bool:
    return jax.process_index() == 0


def share_of(runs: int) -> range:
    """The rows of a group that this process trains."""
    index, count = jax.process_index(), jax.process_count()
    return range(runs * index // count, runs * (index + 1) // count)


def from_all(work: Callable[[], Any]) -> list[Any]:
    """What `work` gives in each process: dicts and lists of arrays and plain values. If one refuses, all do."""
    if jax.process_count() == 1:
        return [work()]
    try:
        message = {"value": work()}
    except UsageError as error:
        message = {"refusal": str(error)}
    messages = [serialization.msgpack_restore(data) for data in _gathered(serialization.msgpack_serialize(message))]
    for message in messages:
        if "refusal" in message:
            raise UsageError(message["refusal"])
    return [message["value"] for message in messages]


def from_lead(work: Callable[[], Any]) -> Any:
    """What `work` gives in the first process, which alone does it."""
    return from_all(work if is_lead() else lambda: None)[0]


def _gathered(data: bytes) -> list[bytes]:
    high, low = multihost_utils.process_allgather(np.array(divmod(len(data), 2**30), np.int32)).astype(np.int64).T
    lengths = high * 2**30 + low
    size = min(_MESSAGE_BYTES, 1 << int(lengths.max()).bit_length())  # few sizes, since each is compiled
    parts = [
        multihost_utils.process_allgather(np.frombuffer(data[first : first + size].ljust(size), np.uint8))
        for first in range(0, lengths.max(), size)
    ]
    return [b"".join(part[process].tobytes() for part in parts)[:length] for process, length in enumerate(lengths)]
