"""`host`: kernels run in this process, on the caller's own memory."""

from __future__ import annotations

import os
from collections.abc import Sequence

from kernyard._native import HostPort, end_openmp_pool, peek, poke
from kernyard.build import cache
from kernyard.build.image import Image
from kernyard.build.pipeline import build
from kernyard.build.processor import checked_cpu, local_toolchain
from kernyard.build.request import Request
from kernyard.build.shared import MAIN, SharedLinker, duplicate, loader_error
from kernyard.errors import LoadError, TargetError
from kernyard.runtime.arrays import address_of, aligned_zeros
from kernyard.runtime.backend import (
    FLOAT_MODE,
    Allocation,
    Backend,
    Capabilities,
    Importer,
    Instance,
    PortInstance,
    Printer,
    Settings,
    Traits,
)
from kernyard.targets.registry import Offer, usable_cpus

TRAITS = Traits(in_this_process=True, is_this_machine=True)

os.register_at_fork(before=end_openmp_pool)


def open_backend(settings: Settings, *, cpu: str | None = None) -> Backend:
    return HostBackend(settings.threads or usable_cpus(), checked_cpu(cpu))


def offers() -> list[Offer]:
    return [Offer("host", "this process")]


class HostInstance(PortInstance):
    port: HostPort

    def __init__(self, image: Image, importer: Importer, threads: int) -> None:
        libraries = image.details["libraries"]
        lasting = [os.fsencode(library["name"]) for library in libraries if not library["is_own"]]

        def open_port(directory: str, own: Sequence[str]) -> HostPort:
            main, *paths = (os.fsencode(os.path.join(directory, name)) for name in (MAIN, *own))
            flags = image.details["stays_mapped"], image.details["may_deadlock"]
            try:
                return HostPort(main, lasting, paths, threads, importer, Printer(), *flags)
            except LoadError as error:
                raise loader_error(image, str(error)) from None

        self._copy: str | None = None
        self._process = os.getpid()
        try:
            self.port = open_port(image.directory, [x["name"] for x in libraries if x["is_own"]])
        except FileExistsError:  # the loader would hand out the same copy, with its state
            self._copy = cache.make_work_directory()
            try:
                self.port = open_port(self._copy, duplicate(image, self._copy))
            except BaseException:
                self._remove_copy()
                raise

    def symbol(self, number: int) -> int:
        return self.port.symbol(number)

    def unload(self) -> None:
        self.port.close()
        self._remove_copy()

    def _remove_copy(self) -> None:
        """It stays until now for the sake of debuggers and profilers."""
        if self._copy and os.getpid() == self._process:
            cache.remove(self._copy)


class HostBackend(Backend):
    capabilities = Capabilities(threads=True, shared_libraries=True)
    is_exclusive = False
    launch_options = frozenset([FLOAT_MODE])

    def __init__(self, threads: int, is_cpu_native: bool = False) -> None:
        self.threads, self._is_cpu_native = threads, is_cpu_native

    @property
    def address_space(self) -> object:
        return HostBackend

    def build(self, request: Request) -> Image:
        return build(request, local_toolchain(self._is_cpu_native), SharedLinker())

    def load(self, image: Image, importer: Importer) -> Instance:
        return HostInstance(image, importer, self.threads)

    def allocate(self, size: int) -> Allocation:
        try:
            view = aligned_zeros(size)
        except MemoryError:
            raise TargetError(f"there is no memory for {size} bytes") from None
        return Allocation(address_of(view), view)

    def free(self, address: int) -> None:
        """The view owns the memory."""

    def read(self, address: int, size: int) -> bytes:
        return peek(address, size)

    def read_string(self, address: int, limit: int) -> bytes:
        return peek(address, limit, True)

    def write(self, address: int, data: bytes) -> None:
        poke(address, data)

    def close(self) -> None:
        """Thread groups are shared with other host targets, and sleep while unused."""
