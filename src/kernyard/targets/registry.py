"""Finds the backend for a spec. Each kind's module is imported only when it is needed."""

from __future__ import annotations

import operator
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache as remember
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple, Protocol, cast

from kernyard.build.request import LOAD_OPTIONS, Files, PathLike, Request, is_triton_function
from kernyard.build.saved import save_image
from kernyard.errors import ArgumentError, TargetError
from kernyard.runtime.access import build_image, close_target_with, session_of
from kernyard.runtime.backend import Backend, Settings, Traits, starting
from kernyard.runtime.kernel import checked_timeout
from kernyard.runtime.module import Module
from kernyard.runtime.scalars import shown
from kernyard.runtime.target import Target

ENTRY_POINT_GROUP = "kernyard.targets"
DEFAULT_SPEC = "host"
ISOLATED_SPEC = "sandbox"  # the default wherever C code may be faulty
MAX_THREADS = 1024  # KY_MAX_THREADS in native/core/group.h

# The specs of each built-in kind, where * stands for any ending, and the module that provides it.
_BUILT_IN = {
    "host": "kernyard.targets.host",
    "sandbox": "kernyard.targets.sandbox",
    **dict.fromkeys(("sgx", "sgx:sim"), "kernyard.targets.sgx"),
    "bare:host": "kernyard.targets.micro.hosted",
    **dict.fromkeys(
        ("cortex-m0", "cortex-m4", "cortex-m7", "cortex-m33", "rv32imac"), "kernyard.targets.micro.emulated"
    ),
    **dict.fromkeys(("qemu:aarch64", "qemu:riscv64"), "kernyard.targets.remote.emulated"),
    "qemu:*": "kernyard.targets.micro.qemu",
    "gdb://*": "kernyard.targets.micro.gdb",
    "pyocd:*": "kernyard.targets.micro.probe",
    "ssh://*": "kernyard.targets.remote",
    "exec:*": "kernyard.targets.remote",
    "opencl": "kernyard.targets.opencl",
    "opencl:*": "kernyard.targets.opencl",
    "cuda:sim": "kernyard.targets.cuda.emulated",
    "cuda": "kernyard.targets.cuda",
    "cuda:*": "kernyard.targets.cuda",
}
_COMMON_OPTIONS = ("timeout", "threads", "memory")
_TRITON_SPEC = "cuda:sim"
_ISOLATED_SPECS = (ISOLATED_SPEC, _TRITON_SPEC, "opencl")  # one for each built-in language


class Offer(NamedTuple):
    """A line of `kernyard targets`."""

    spec: str
    description: str
    missing: str | None = None  # why it cannot be used here, and how to change that


class Provider(Protocol):
    """A module or object that provides a kind of target.

    It may also have `TRAITS`, and `build_file(settings, request, output, **options)` if it has a
    format of its own.
    """

    def open_backend(self, settings: Settings, **options: Any) -> Backend:
        """Its keyword-only parameters are this kind's further options of `connect`."""

    def offers(self) -> list[Offer]:
        """Its specs, found without connecting to anything."""


def _plugins() -> dict[str, Any]:
    from importlib.metadata import entry_points  # slow to import

    return {entry.name: entry for entry in entry_points(group=ENTRY_POINT_GROUP)}


def _find_provider(spec: str) -> Provider:
    if not isinstance(spec, str):
        raise ArgumentError(f"a target's spec is a string such as 'host', not {type(spec).__name__}")
    for pattern, module in _BUILT_IN.items():
        if spec == pattern or (pattern.endswith("*") and spec.startswith(pattern[:-1])):
            return cast(Provider, import_module(module))
    plugins = _plugins()
    if entry := plugins.get(spec) or plugins.get(spec.partition(":")[0]):
        try:
            provider = entry.load()
            provider.open_backend  # noqa: B018
        except Exception as error:
            raise TargetError(f"the package that provides {entry.name} cannot be used: {error}") from error
        return cast(Provider, provider)
    raise TargetError(f"there is no target {spec!r}; there are {', '.join([*_BUILT_IN, *plugins])}")


def traits_of(target: str | Target) -> Traits:
    """Connects to nothing."""
    if isinstance(target, Target):
        return session_of(target).settings.traits
    return getattr(_find_provider(target), "TRAITS", Traits())


def _languages() -> Iterator[tuple[str, Traits]]:
    for spec in _ISOLATED_SPECS:
        yield spec, traits_of(spec)
    for spec in _plugins():
        with suppress(TargetError):  # a broken plug-in must not hide the others
            yield spec, traits_of(spec)


def language_of(files: Iterable[PathLike | bytes], expected: str | None = None) -> str:
    """C unless a target claims one of them. Where several do, it is the `expected` one, or else the first."""

    def claims(traits: Traits, file: PathLike | bytes) -> bool:
        if is_triton_function(file):
            return ".py" in traits.suffixes
        if isinstance(file, bytes):
            return bool(traits.mark and re.search(traits.mark, file))
        return os.fspath(file).endswith(traits.suffixes)

    listed = list(files)
    claimed = [each.language for each in all_traits() if any(claims(each, file) for file in listed)]
    return expected if expected and expected in claimed else next(iter(claimed), Traits().language)


@remember
def all_traits() -> tuple[Traits, ...]:
    """Of a target for each language."""
    return tuple(traits for _, traits in _languages())


def place_of(language: str) -> str:
    """Where code in it runs, for messages."""
    places = (each.place for each in all_traits() if each.language == language and each.place)
    return "a CPU" if language == Traits().language else next(places, f"a target for {language}")


def isolated_spec(language: str) -> str:
    """Where code in that language runs by default if it may be faulty, with its traits' `isolating`."""
    for spec, traits in _languages():
        if traits.language == language:
            return spec
    raise TargetError(f"no installed target runs kernels in the language {language!r}")


def all_offers() -> Iterator[Offer]:
    for module in dict.fromkeys(_BUILT_IN.values()):
        yield from cast(Provider, import_module(module)).offers()
    for name, entry in _plugins().items():
        try:
            yield from entry.load().offers()
        except Exception as error:  # a broken plug-in must not hide the others
            yield Offer(name, entry.value, f"its package fails: {error}")


def option_refusal(spec: str | None, name: str) -> str | None:
    """Why `connect` would not take it. No spec stands for the isolated target of any language."""
    refusals = [_refusal(each, {name: None}) for each in ([spec] if spec else _ISOLATED_SPECS)]
    return refusals[0] if all(refusals) and name not in _COMMON_OPTIONS else None


def _refusal(spec: str, options: dict[str, Any]) -> str | None:
    import inspect

    signature = inspect.signature(_find_provider(spec).open_backend)
    try:
        signature.bind_partial(None, **options)
    except TypeError as error:
        own = [name for name, each in signature.parameters.items() if each.kind is each.KEYWORD_ONLY]
        sized = [
            each for each in _ISOLATED_SPECS if options.keys() & set(traits_of(each).work_sizes) - {*own}
        ]
        hint = f". That is a work size, for a target such as {sized[0]}" if sized else ""
        return f"the target {spec}: {error}; it takes {', '.join([*_COMMON_OPTIONS, *own])}{hint}"
    return None


def usable_cpus() -> int:
    """How many CPUs this process may run on."""
    return min(len(os.sched_getaffinity(0)), MAX_THREADS)


def _checked_count(value: object, name: str, limit: int) -> int | None:
    if value is None:
        return None
    with suppress(TypeError):
        if not isinstance(value, bool) and 0 < (count := operator.index(cast(int, value))) <= limit:
            return count
    raise ArgumentError(f"{name} is {shown(value)}, but must be an integer from 1 to {limit}")


def connect(
    spec: str = DEFAULT_SPEC,
    *,
    timeout: float | None = None,
    threads: int | None = None,
    memory: int | None = None,
    **options: Any,
) -> Target:
    """Opens a target; `kernyard targets` lists the specs.

    `timeout` is in seconds per call and `memory` in bytes; `host` can enforce neither.
    `threads` bounds ky_parallel, by default to the CPUs that may be used.
    """
    provider, settings = prepare(spec, timeout, threads, memory, options)
    reopen = partial(connect, spec, timeout=timeout, threads=threads, memory=memory, **options)
    with starting(spec):
        return Target(provider.open_backend(settings, **options), settings, reopen)


def prepare(
    spec: str, timeout: float | None, threads: int | None, memory: int | None, options: dict[str, Any]
) -> tuple[Provider, Settings]:
    """Checks the arguments of `connect`."""
    counts = _checked_count(threads, "threads", MAX_THREADS), _checked_count(memory, "memory", 1 << 46)
    traits = traits_of(spec)
    settings = Settings(
        spec, traits.timeout if timeout is None else checked_timeout(timeout), *counts, traits
    )
    if options and (refusal := _refusal(spec, options)):
        raise ArgumentError(refusal)
    return _find_provider(spec), settings


def build_file(
    request: Request,
    spec: str,
    output: str,
    *,
    threads: int | None = None,
    memory: int | None = None,
    **options: Any,
) -> tuple[bytes, dict[str, Any]]:
    """The contents of a file that `load` takes in place of the sources, and facts about it.

    The caller will write it to `output`.
    """
    provider, settings = prepare(spec, None, threads, memory, options)
    if hasattr(provider, "build_file"):
        return cast(tuple[bytes, dict[str, Any]], provider.build_file(settings, request, output, **options))
    with connect(spec, threads=threads, memory=memory, **options) as target:
        image = build_image(target, request)
    return save_image(image, settings.image_kind), {"kernels": image.interface.names}


def load(files: Files, target: str | Target | None = None, **options: Any) -> Module:
    """Connects and loads in one step, with the options of both `connect` and `Target.load`.

    The default is `host`, and for Triton `cuda:sim`. A target that it opened is closed with its last module.
    """
    if target is None:
        is_script = isinstance(files, str | os.PathLike) and os.fsdecode(files).endswith(".py")
        target = _TRITON_SPEC if is_script or is_triton_function(files) else DEFAULT_SPEC
    load_options = {name: options.pop(name) for name in LOAD_OPTIONS if name in options}
    if isinstance(target, Target):
        if options:
            raise ArgumentError(f"{', '.join(options)} cannot be given for a target that is open already")
        return target.load(files, **load_options)
    opened = connect(target, **options)
    try:
        module = opened.load(files, **load_options)
    except BaseException:
        opened.close()
        raise
    close_target_with(module)
    return module
