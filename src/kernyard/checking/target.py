"""The target of a check, on the machine that does a task: it builds kernels, and gives each a new worker."""

from __future__ import annotations

import fcntl
import os
import socket
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache as remember
from typing import Any, NamedTuple

from kernyard.build import cache
from kernyard.build.image import Image
from kernyard.build.request import Confinement, Request
from kernyard.build.units import UnitsRequest
from kernyard.checking.candidates import Bundle, unpack
from kernyard.errors import ArgumentError
from kernyard.runtime.access import backend_of, load_image, start_afresh
from kernyard.runtime.backend import is_muted
from kernyard.runtime.target import Target
from kernyard.signature.model import Signature
from kernyard.targets.registry import connect, traits_of
from kernyard.verdicts.fitting import pair_parameters
from kernyard.verdicts.judge import JudgedKernel
from kernyard.verdicts.replacements import build_for_judging, choose_replacement, first_present

REFERENCE_TIMEOUT = 600.0


@dataclass(frozen=True)
class Setup:
    target: str | Target
    options: Mapping[str, Any]  # of `connect`
    kernel: str | None  # the name that candidates are expected to use
    hidden: tuple[str, ...]  # the real paths of the reference
    build_timeout: float
    is_trusted: bool
    units: UnitsRequest | None = None  # the captured program that each candidate takes its place in
    entries: tuple[str, ...] = ()  # to call first, in each kernel's code that has them
    required: tuple[str, ...] = ()  # those that the reference lacks, and so each candidate must have
    # The spec and options for a reference in another language than the target's.
    elsewhere: tuple[str, Mapping[str, Any]] | None = None
    run: str = field(default_factory=lambda: os.urandom(8).hex(), repr=False)  # as in Confinement

    @property
    def spec(self) -> str:
        return self.target if isinstance(self.target, str) else self.target.spec

    @property
    def for_reference(self) -> Setup:
        """No candidate runs on a target that is only the reference's, so that need not confine."""
        if self.elsewhere is None:
            return self
        spec, options = self.elsewhere
        return replace(self, target=spec, options=options, elsewhere=None, is_trusted=True)

    @property
    def work_sizes(self) -> dict[str, Any]:
        """Those that were given, for the candidates or for the reference."""
        return {
            name: each.options[name]
            for each in (self.for_reference, self)
            for name in traits_of(each.target).work_sizes
            if name in each.options
        }

    @property
    def is_one_device(self) -> bool:
        """Whether all tasks share one memory, which takes one connection at a time."""
        return isinstance(self.target, Target) or traits_of(self.target).is_one_device

    def request_for(self, bundle: Bundle, target_confines: bool = True) -> Request:
        """What builds it on this machine, with a compiler that can read only what belongs to it.

        A target that does not confine runs only what is trusted, so there trust does not open the reference.
        """
        request, paths = unpack(bundle)
        own = tuple(sorted(map(os.path.realpath, paths)))
        if bundle.is_trusted:
            confinement = request.confinement or Confinement("trusted")
        elif self.is_trusted:
            confinement = Confinement("trusted", own, () if target_confines else self.hidden)
        else:
            confinement = Confinement("candidate", own, self.hidden, self.build_timeout, self.run)
        return replace(request, is_disposable=True, confinement=confinement, setup=self.entries)


machine_name = socket.gethostname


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


class Built(NamedTuple):
    image: Image
    signature: Signature  # the kernel's own
    is_reference: bool


@contextmanager
def connected(setup: Setup, timeout: float) -> Iterator[CheckTarget]:
    """Raises ArgumentError for a target that is not safe from candidates."""
    with ExitStack() as opened:
        opened.callback(is_muted.reset, is_muted.set(True))
        if setup.is_one_device:
            opened.enter_context(_locked(setup.spec, fcntl.LOCK_EX))
        if not isinstance(target := setup.target, Target):
            sizes = setup.work_sizes
            options = {name: value for name, value in setup.options.items() if name not in sizes}
            target = opened.enter_context(connect(target, timeout=timeout, **options))
        if not target.capabilities.survives_crash:
            raise ArgumentError(
                f"{setup.spec} would not survive a bad candidate; use an isolated target, such as sandbox"
            )
        if not target.capabilities.confines and not setup.is_trusted:
            raise ArgumentError(
                f"{setup.spec} cannot confine a candidate, which could then reach your files; use a "
                "target that can, or give --trusted (trusted=True) if you trust every candidate"
            )
        yield CheckTarget(target, setup, timeout)


@contextmanager
def task_target(setup: Setup, timeout: float = REFERENCE_TIMEOUT) -> Iterator[CheckTarget]:
    """For a task that times nothing."""
    with connected(setup, timeout) as opened, sharing_machine():
        yield opened


class CheckTarget:
    def __init__(self, target: Target, setup: Setup, timeout: float) -> None:
        self.target, self._setup, self._timeout = target, setup, timeout
        self._is_used = setup.is_one_device

    def build(self, bundle: Bundle, like: Signature | None = None) -> Built:
        """The kernel must fit `like`, unless it is the reference's own."""
        setup = self._setup
        # --kernel names the reference's kernel, which candidates may follow or not.
        originals = [name for name in (setup.kernel, like and like.name) if isinstance(name, str)]
        request = setup.request_for(bundle, self.target.capabilities.confines)
        if setup.units and not isinstance(request, UnitsRequest):
            request = setup.units.around(request)
        backend = backend_of(self.target)
        image = build_for_judging(backend, request, bundle.kernel, originals, like)
        name = first_present(originals or ["that is its only one"], image)
        signature = choose_replacement(image, bundle.kernel, name, like)
        for entry in () if bundle.is_trusted else set(setup.required).difference(image.interface.setup):
            raise ArgumentError(f"setup: {entry} is neither in {image.request.label} nor in the reference")
        if like:
            pair_parameters(like, signature, is_same_code=bundle.is_trusted)
        return Built(image, signature, bundle.is_trusted)

    def retire_worker(self) -> None:
        """Has the next kernel get a new worker, even if none has run yet."""
        self._is_used = True

    @contextmanager
    def running(self, built: Built) -> Iterator[JudgedKernel]:
        """The kernel in a worker that nothing else has used. It ends before the next one starts."""
        if self._is_used:
            start_afresh(self.target)
        self._is_used = True
        with load_image(self.target, built.image, {}) as module:
            yield JudgedKernel(module, built.signature, self._timeout, built.is_reference)
