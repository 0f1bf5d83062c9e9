"""The libraries that the bundled compiler builds for itself, and keeps in a cache that it never verifies."""

from __future__ import annotations

import os
from contextlib import suppress

from kernyard.build import cache
from kernyard.build.watched import CompilerRun
from kernyard.errors import BuildError


def library_folder(is_for_strangers: bool) -> str:
    """A build of nobody's trust has a place apart."""
    path = os.path.join(cache.root(), "zig", "confined" if is_for_strangers else "global")
    if not is_for_strangers:
        path = os.environ.get("ZIG_GLOBAL_CACHE_DIR") or path
    with suppress(OSError):
        os.makedirs(path, exist_ok=True)
    return os.path.realpath(path)


def drop_damaged(folder: str, run: CompilerRun) -> bool:
    """Whether it failed on a library that has changed since it last worked, and will now build that again."""
    paths = {os.path.normpath(each.path) for each in run.accesses if each.kind == "r" and not each.is_folder}
    is_damaged = False
    for path in (path for path in paths if path.startswith(f"{folder}/o/")):
        seal = cache.entry("zig", cache.key(path))
        with suppress(OSError, BuildError):
            if run.status == 0 and not os.path.exists(seal):
                cache.write(seal, cache.digest(path).encode())
            elif run.status:
                with open(seal, "rb") as file:
                    if not os.path.exists(path) or file.read() != cache.digest(path).encode():
                        is_damaged = True
                        os.unlink(seal)
    if is_damaged:
        cache.remove(os.path.join(folder, "h"))  # its index
    return is_damaged
