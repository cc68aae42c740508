"""What the command may do to its process, and a library may not."""

import atexit
import gc
import os
import signal
import sys
from typing import Any

_OBJECTS_BETWEEN_COLLECTIONS = 200_000


def prepare() -> None:
    """Importing and tracing make millions of objects that last, and looking for garbage among them takes a second."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS, 100, 100)
    atexit.register(gc.freeze)
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _exit_at_once)


def _exit_at_once(*_: Any) -> None:
    """JAX can swallow a KeyboardInterrupt, and an orderly exit waits for its compiler. No file is ever half written."""
    show_cursor = "\x1b[?25h\n" * sys.stderr.isatty()
    os.write(2, f"{show_cursor}rljax: interrupted; with --out, the same command carries on\n".encode())
    os._exit(130)
