"""The one way to write a file: whole, or not at all."""

from __future__ import annotations

import os
from contextlib import suppress


def write_whole(path: str, data: bytes, *, is_durable: bool = True) -> None:
    """Writes beside the file and renames. `is_durable` also waits for the disk. Raises OSError."""
    temporary = f"{path}.{os.urandom(6).hex()}"
    try:
        with open(temporary, "xb") as file:
            file.write(data)
            if is_durable:
                file.flush()
                os.fsync(file.fileno())
        os.replace(temporary, path)
    except BaseException:
        with suppress(OSError):
            os.unlink(temporary)
        raise
    if is_durable:
        folder = os.open(os.path.dirname(path) or ".", os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
