"""A Station is a target on the machine that does a task: it builds kernels, and gives each a new worker."""

from __future__ import annotations

import fcntl
import os
import socket
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache as remember
from typing import Any, Self

import numpy as np

from kernyard.build import cache, pipeline
from kernyard.build.confine import CompilerGuard
from kernyard.build.image import Image
from kernyard.build.request import Request
from kernyard.captures.matcher import names_of
from kernyard.checking.candidates import Parcel, unpack
from kernyard.errors import ArgumentError
from kernyard.runtime.backend import is_muted
from kernyard.runtime.kernel import Kernel
from kernyard.runtime.target import Target
from kernyard.signature.encoding import dump_signatures
from kernyard.signature.model import Parameter, PointerType, Signature
from kernyard.targets.registry import connect
from kernyard.verdicts.replacements import choose_replacement, require_match

_BOARDS = ("gdb:", "pyocd:")


@dataclass(frozen=True)
class Setup:
    target: str | Target
    options: Mapping[str, Any]  # of `connect`
    kernel: str | None  # the name that candidates are expected to use
    hidden: tuple[str, ...]  # the real paths of the reference
    build_timeout: float
    is_trusted: bool

    @property
    def spec(self) -> str:
        return self.target if isinstance(self.target, str) else self.target.spec

    @property
    def is_one_device(self) -> bool:
        """Whether all tasks share one memory, which takes one connection at a time."""
        return isinstance(self.target, Target) or self.target.startswith(_BOARDS)


@remember
def machine_name() -> str:
    return socket.gethostname()


@remember
def _machine_key() -> str:
    """Containers on one machine share it, and machines with one home directory do not."""
    with suppress(OSError), open("/proc/sys/kernel/random/boot_id", encoding="ascii") as file:
        return file.read()
    return machine_name()


@contextmanager
def _locked(name: str, mode: int) -> Iterator[None]:
    path = cache.entry("locks", cache.key(_machine_key(), name))
    if not os.path.isdir(os.path.dirname(path)):
        cache.write(os.path.join(os.path.dirname(path), "made"), b"")
    with open(path, "ab") as file:
        fcntl.flock(file, mode)
        yield


@contextmanager
def sharing_machine() -> Iterator[None]:
    """Around work that would disturb a timing, in whichever thread, process or run that is."""
    with ExitStack() as held:
        with _locked("queue", fcntl.LOCK_EX):  # or a stream of builds would keep a timing waiting
            held.enter_context(_locked("cpus", fcntl.LOCK_SH))
        yield


@contextmanager
def owning_machine() -> Iterator[None]:
    with _locked("queue", fcntl.LOCK_EX), _locked("cpus", fcntl.LOCK_EX):
        yield


@contextmanager
def confined(setup: Setup, parcel: Parcel) -> Iterator[Request]:
    """Gives the parcel's request. Whatever is built meanwhile can read only what belongs to it."""
    request, paths = unpack(parcel)
    request = replace(request, is_disposable=True)
    if parcel.is_trusted or setup.is_trusted:
        yield request
        return
    libraries = [path for path in request.libraries if os.path.isabs(path)]
    own = frozenset(map(os.path.realpath, (*paths, *libraries, *request.files_in_flags())))
    directories = (*request.include, *request.directories_after("-I", "-L"), *map(os.path.dirname, libraries))
    with cache.work_directory() as temporary:
        guard = CompilerGuard(own, directories, setup.hidden, setup.build_timeout, temporary)
        token = pipeline.guard.set(guard)
        try:
            yield request
        finally:
            pipeline.guard.reset(token)


class Station(AbstractContextManager["Station"]):
    def __init__(self, setup: Setup, timeout: float) -> None:
        self._setup, self._timeout = setup, timeout

    def __enter__(self) -> Self:
        setup = self._setup
        with ExitStack() as opened:
            opened.callback(is_muted.reset, is_muted.set(True))
            if setup.is_one_device:
                opened.enter_context(_locked(setup.spec, fcntl.LOCK_EX))
            if isinstance(setup.target, Target):
                self.target = setup.target
            else:
                self.target = opened.enter_context(
                    connect(setup.target, timeout=self._timeout, **setup.options)
                )
            if not self.target.capabilities.survives_crash:
                raise ArgumentError(
                    f"{setup.spec} would not survive a bad candidate; use an isolated target, such as sandbox"
                )
            self._is_used = setup.is_one_device
            self._opened = opened.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._opened.close()

    def build(self, parcel: Parcel, like: Signature | None = None) -> tuple[Image, Signature]:
        """The kernel must fit `like`. One in a binary that declares nothing is taken to."""
        backend = self.target._session.backend
        with confined(self._setup, parcel) as request:
            image = backend.build(request)
            name = self._kernel_name(image, parcel.kernel, like)
            if like and image.interface.is_undeclared(name):
                image = backend.build(replace(request, declared=dump_signatures([replace(like, name=name)])))
        expected = self._setup.kernel or (like.name if like else "that is its only one")
        signature = choose_replacement(image, name or parcel.kernel, expected)
        if like:
            require_match(like, signature)
        return image, signature

    def _kernel_name(self, image: Image, asked: str | None, like: Signature | None) -> str:
        """Kernels often leave `static` off their helpers, so the only one that fits will do."""
        names = image.interface.names
        expected = [asked] if asked else [self._setup.kernel, *(names_of(like.name) if like else ())]
        if name := next((name for name in expected if name in names), None):
            return name
        if like and len(names) > 1:
            names = [name for name in names if _fits(like, image.interface.signature(name))]
        is_clear = len(names) == 1 and not asked
        return names[0] if is_clear else ""

    @contextmanager
    def running(self, image: Image, signature: Signature) -> Iterator[Kernel]:
        """The kernel in a worker that nothing else has used. It ends before the next one starts."""
        session = self.target._session
        if self._is_used:
            with session as backend:
                backend.wipe()
                backend.is_down = True
        self._is_used = True
        with self.target._load_image(image, {}) as module:
            yield Kernel(module, module._ky_loaded, signature, {"timeout": self._timeout})


def _fits(like: Signature, signature: Signature | None) -> bool:
    with suppress(ArgumentError):
        if signature is not None:
            require_match(like, signature)
            return True
    return False


def watched(own: Signature, like: Signature, arguments: Mapping[str, Any]) -> Signature:
    """How to call `own`: with the extents of `like`, and with every array sent both ways.

    A candidate so has no say in what is compared, and a write through a const pointer shows.
    """
    parameters = []
    for mine, theirs, label in zip(own.parameters, like.parameters, like.labels, strict=True):
        type_ = mine.type
        if isinstance(type_, PointerType) and isinstance(theirs.type, PointerType):
            to = type_.to if type_.to.size and theirs.type.to.size else theirs.type.to
            is_const = theirs.type.const and not isinstance(arguments[label], np.ndarray)
            type_ = PointerType(to, is_const, type_.size)
        parameters.append(Parameter(theirs.name, type_, theirs.extents))
    return replace(own, parameters=tuple(parameters))
