"""The options of `connect` that go into an enclave."""

from __future__ import annotations

import os
from typing import NamedTuple

from kernyard.build.request import PathLike
from kernyard.errors import ArgumentError
from kernyard.runtime.backend import Settings

SIMULATION = "sgx:sim"
DEFAULT_HEAP_BYTES, DEFAULT_STACK_BYTES = 64 << 20, 1 << 20
_PAGE_BYTES = 4096
_LEAST_BYTES = 64 << 10
_MOST_HEAP_BYTES, _MOST_STACK_BYTES = 32 << 30, 1 << 30


class EnclaveOptions(NamedTuple):
    """No default depends on the machine, since all but `key` are measured."""

    is_simulated: bool
    is_debug: bool
    threads: int
    heap: int
    stack: int
    # None for these three is the default in a new enclave, and accepts any in one that is built already.
    seal_to: str | None
    product: int | None
    version: int | None
    key: str | None  # None for the development key

    @property
    def slots(self) -> int:
        """Workers keep theirs, and each thread of another enclave may call this one from an import."""
        return 2 * self.threads

    @property
    def size(self) -> int:
        """In bytes, without code and variables."""
        return self.heap + self.slots * self.stack


def make_options(
    settings: Settings,
    *,
    key: PathLike | None = None,
    debug: bool | None = None,
    stack: int = DEFAULT_STACK_BYTES,
    seal_to: str | None = None,
    product: int | None = None,
    version: int | None = None,
) -> EnclaveOptions:
    is_simulated = settings.spec == SIMULATION
    if debug is not None and not isinstance(debug, bool):
        raise ArgumentError(f"debug is {debug!r}, but must be True or False")
    if seal_to not in (None, "enclave", "signer"):
        raise ArgumentError(f"seal_to is {seal_to!r}, but must be 'enclave' or 'signer'")
    for name, number in {"product": product, "version": version}.items():
        if number is not None and not (type(number) is int and 0 <= number <= 0xFFFF):
            raise ArgumentError(f"{name} is {number!r}, but must be an integer from 0 to 65535")
    if key is not None and not (isinstance(key, str | os.PathLike) and os.path.isfile(key)):
        # Never shown: it may be the key itself, in place of its path.
        raise ArgumentError("key names no file; give the path of a private key in PEM format")
    return EnclaveOptions(
        is_simulated,
        is_simulated if debug is None else debug,
        settings.threads or 1,
        _in_pages(settings.memory or DEFAULT_HEAP_BYTES, "memory", _MOST_HEAP_BYTES),
        _in_pages(stack, "stack", _MOST_STACK_BYTES),
        seal_to,
        product,
        version,
        None if key is None else os.path.abspath(key),
    )


def _in_pages(size: object, name: str, most: int) -> int:
    if not isinstance(size, int) or not _LEAST_BYTES <= size <= most:
        raise ArgumentError(f"{name} is {size!r}, but an enclave takes from {_LEAST_BYTES} to {most} bytes")
    return size + -size % _PAGE_BYTES
