"""Several processes, joined by `jax.distributed`, on one sweep. Each trains a share; the first keeps the files.

No wait here has a time limit. It ends when the answer comes, or when any host fails or goes.
"""

import contextlib
import itertools
import queue
import threading
from collections.abc import Callable, Iterator
from typing import Any

import jax

from rljax.base.errors import UsageError
from rljax.engine.hosts.links import Link, linked

_VALUE, _CALL, _SIGNAL, _FAILURE = b"v", b"c", b"s", b"f"
_LOOK_EVERY = 0.2  # seconds
_meetings = itertools.count()
_current: list["Hosts"] = []


def is_lead() -> bool:
    return jax.process_index() == 0


def share_of(runs: int) -> range:
    """The rows of a group that this process trains."""
    index, count = jax.process_index(), jax.process_count()
    return range(runs * index // count, runs * (index + 1) // count)


@contextlib.contextmanager
def together() -> Iterator["Hosts"]:
    """Every process enters this. An error in one of them becomes a one-line error in the others."""
    if jax.process_count() == 1 or _current:
        yield _current[0] if _current else Hosts({})
        return
    hosts = Hosts(linked(next(_meetings)))
    _current.append(hosts)
    try:
        yield hosts
        hosts.from_all(None)
    except Exception as error:
        hosts.report(error)
        raise
    finally:
        _current.pop().close()


class Hosts:
    """This process's side of the talk. Values are JSON with arrays in it, so a tuple may come back as a list."""

    def __init__(self, links: dict[int, Link]) -> None:
        self.several = bool(links)
        self.signals: list[int] = []
        """Those that ask the sweep to stop, whichever host got them."""
        self._links, self._lead = links, is_lead()
        self._inboxes = {host: queue.SimpleQueue[Any]() for host in links}
        self._failure: Exception | None = None
        self._news: str | None = None  # the failure, if it is another host's
        self._signalled = False
        self._served: Any = None
        self._one_call = threading.Lock()
        for host in links:
            threading.Thread(target=self._listen, args=(host,), daemon=True).start()

    def check(self) -> None:
        """Raise if any host has failed, and pass on a signal."""
        if self._failure is not None:
            raise self._failure
        if self.signals and not self._signalled:
            self._signalled = True
            self._tell_all(_SIGNAL, self.signals[0])

    def from_all(self, value: Any) -> list[Any]:
        """Each host's `value`, once all have given theirs."""
        if self._lead:
            return self.from_lead(lambda: [value, *map(self._receive, self._links)])
        self._tell_all(_VALUE, value)
        return self._receive(0)

    def from_lead(self, work: Callable[[], Any]) -> Any:
        """What `work` gives in the first process, which alone does it."""
        if not self._lead:
            return self._receive(0)
        value = work()
        self._tell_all(_VALUE, value)
        return value

    def serve(self, make: Callable[[], Any]) -> None:
        """Have the first process make the object that `ask` reaches."""
        self._served = make() if self._lead else None
        self.from_all(None)

    def ask(self, method: Callable[..., Any], *arguments: Any) -> Any:
        """Call a method of that object. It takes one call at a time, which bounds its host's memory."""
        with self._one_call:
            if self._lead:
                return method(self._served, *arguments)
            self._tell_all(_CALL, [method.__name__, arguments])
            return self._receive(0)

    def report(self, error: Exception) -> None:
        """Tell the others why this host is ending."""
        cause = str(error) if isinstance(error, UsageError) else f"{type(error).__name__}: {error}".splitlines()[0]
        self._tell_all(_FAILURE, self._news or f"process {jax.process_index()} failed: {cause}")

    def close(self) -> None:
        self._served = None
        for link in self._links.values():
            link.close()

    def _tell_all(self, kind: bytes, value: Any) -> None:
        for link in self._links.values():
            with contextlib.suppress(OSError):  # the listener finds out why
                link.send(kind, value)

    def _receive(self, host: int) -> Any:
        inbox = self._inboxes[host]
        while True:
            with contextlib.suppress(queue.Empty):
                return inbox.get(timeout=_LOOK_EVERY)
            if self._failure is None or inbox.empty():  # a host's last word comes just before it hangs up
                self.check()

    def _listen(self, host: int) -> None:
        link = self._links[host]
        try:
            while (kind := link.next_kind()) != _FAILURE:
                if kind == _CALL:
                    self._answer(link)
                elif kind == _SIGNAL:
                    self.signals.append(link.read())
                else:
                    self._inboxes[host].put(link.read())
            news = link.read()
        except OSError:
            news = f"process {host} was killed or cut off; start all again, and with --out they carry on"
        if self._failure is None:
            self._news, self._failure = news, UsageError(news)

    def _answer(self, link: Link) -> None:
        with self._one_call:
            name, arguments = link.read()
            try:
                value = getattr(self._served, name)(*arguments)
            except Exception as error:
                self._failure = self._failure or error
            else:
                link.send(_VALUE, value)
