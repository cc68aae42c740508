"""Numbers of bytes as text."""

import re

from rljax.base.errors import UsageError

_UNITS = {
    "": 1,
    "k": 1000,
    "m": 1000**2,
    "g": 1000**3,
    "t": 1000**4,
    "ki": 2**10,
    "mi": 2**20,
    "gi": 2**30,
    "ti": 2**40,
}


def parse_bytes(size: int | str) -> int:
    """A size such as "2GiB", "500MB" or a number of bytes."""
    match = re.fullmatch(r"(\d+\.?\d*)\s*([kmgt]i?)?b?", str(size).strip().lower())
    if not match:
        raise UsageError(f"cannot read the memory size {size!r}; write it as 2GiB or 500MB")
    return int(float(match[1]) * _UNITS[match[2] or ""])


def format_bytes(size: float) -> str:
    power = min(4, max(0, (int(size).bit_length() - 1) // 10))
    return f"{size / 1024**power:,.1f} {('bytes', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"
