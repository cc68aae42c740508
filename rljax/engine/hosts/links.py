"""A connection between two hosts, which carries arrays of any size without copying them.

JAX's own ways do not serve: its collectives give up on a host that is 30 seconds late and take device memory, and its
key-value store compresses all it sends, which makes it slower than any disk.
"""

import contextlib
import hmac
import ipaddress
import json
import secrets
import socket
import struct
import threading
from typing import Any

import jax
import numpy as np
from jax._src import distributed

from rljax.base.errors import UsageError

_HEAD = struct.Struct("!cQ")  # a message's kind, and the length of its JSON
_GREETING = struct.Struct("!32sI")  # the secret, and the number of the host that calls
_ARRAY = "\0array"
_MEETING_SECONDS, _GREETING_SECONDS = 3600, 30
_KEEP_ALIVE = {"TCP_KEEPIDLE": 15, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 6}  # notices a machine that has vanished


class Link:
    """Any thread may send. One thread reads: `next_kind`, then `read`. Raises `OSError` if the other host has gone."""

    def __init__(self, connection: socket.socket) -> None:
        connection.settimeout(None)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name, value in _KEEP_ALIVE.items():
            if hasattr(socket, name):
                connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
        self._connection, self._sending, self._length = connection, threading.Lock(), 0

    def send(self, kind: bytes, value: Any) -> None:
        """`value` is JSON with arrays in it."""
        arrays: list[np.ndarray] = []

        def set_aside(array: np.ndarray) -> dict[str, Any]:
            arrays.append(array)
            return {_ARRAY: [array.shape, array.dtype.name]}

        text = json.dumps(value, default=set_aside).encode()
        with self._sending:
            self._connection.sendall(_HEAD.pack(kind, len(text)) + text)
            for array in arrays:
                self._connection.sendall(bytes_of(array))

    def next_kind(self) -> bytes:
        kind, self._length = _HEAD.unpack(_received(self._connection, (_HEAD.size,)).data)
        return kind

    def read(self) -> Any:
        def with_array(fields: dict[str, Any]) -> Any:
            return _received(self._connection, *fields[_ARRAY]) if _ARRAY in fields else fields

        return json.loads(_received(self._connection, (self._length,)).tobytes(), object_hook=with_array)

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._connection.shutdown(socket.SHUT_RDWR)
        self._connection.close()


def bytes_of(array: np.ndarray) -> memoryview:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def linked(meeting: int) -> dict[int, Link]:
    """The first host's links to all the others, or another's to the first. `jax.distributed` says where to meet."""
    state, key = distributed.global_state, f"rljax/meeting/{meeting}"
    if state.client is None or state.coordinator_address is None:
        raise UsageError("there are several hosts, and they have not joined; call jax.distributed.initialize() first")
    try:
        if jax.process_index() > 0:
            return {0: _called(*json.loads(state.client.blocking_key_value_get(key, 1000 * _MEETING_SECONDS)))}
        name = host_of(state.coordinator_address) if state.process_id == 0 else socket.gethostname()
        with _listener(name) as listener:
            secret = secrets.token_hex(16)
            state.client.key_value_set(key, json.dumps([name, listener.getsockname()[1], secret]))
            return _answered(listener, secret)
    except (OSError, jax.errors.JaxRuntimeError) as error:
        raise UsageError(
            f"the hosts cannot reach each other ({str(error).splitlines()[0]}); check that all are running, and that "
            "no firewall is between them"
        ) from None


def host_of(address: str) -> str:
    return address.rpartition(":")[0].strip("[]")


def is_loopback(name: str) -> bool:
    try:
        return ipaddress.ip_address(name).is_loopback
    except ValueError:
        return name == "localhost"


def _listener(name: str) -> socket.socket:
    if is_loopback(name):
        return socket.create_server((name, 0), family=socket.AF_INET6 if ":" in name else socket.AF_INET)
    both = socket.has_dualstack_ipv6()
    return socket.create_server(("", 0), family=socket.AF_INET6 if both else socket.AF_INET, dualstack_ipv6=both)


def _called(name: str, port: int, secret: str) -> Link:
    connection = socket.create_connection((name, port), _GREETING_SECONDS)
    connection.sendall(_GREETING.pack(secret.encode(), jax.process_index()))
    return Link(connection)


def _answered(listener: socket.socket, secret: str) -> dict[int, Link]:
    links: dict[int, Link] = {}
    listener.settimeout(_MEETING_SECONDS)
    while len(links) < jax.process_count() - 1:
        connection = listener.accept()[0]
        connection.settimeout(_GREETING_SECONDS)
        with contextlib.suppress(OSError):
            offered, host = _GREETING.unpack(_received(connection, (_GREETING.size,)).data)
            if hmac.compare_digest(offered, secret.encode()):
                links[host] = Link(connection)
                continue
        connection.close()
    return dict(sorted(links.items()))


def _received(connection: socket.socket, shape: tuple[int, ...], dtype: str = "uint8") -> np.ndarray:
    array = np.empty(shape, dtype)
    unfilled = bytes_of(array)
    while len(unfilled):
        if not (count := connection.recv_into(unfilled)):
            raise ConnectionResetError
        unfilled = unfilled[count:]
    return array
