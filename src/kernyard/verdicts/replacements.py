"""The one rule for which kernel of a file replaces another, and how it is built for that."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, cast

from kernyard.build.image import Image
from kernyard.build.request import Files, NoSuchFunctionError, Request, is_triton_function, make_request
from kernyard.build.survey import survey
from kernyard.errors import ArgumentError, LoadError, listed
from kernyard.runtime.backend import Backend
from kernyard.signature import cxx, tvm
from kernyard.signature.blas.declarations import signatures_of
from kernyard.signature.blas.routines import entries_of, entry_of
from kernyard.signature.encoding import dump_signatures
from kernyard.signature.model import Signature
from kernyard.signature.rules import STRING, pointer_rules
from kernyard.verdicts.fitting import as_original, fits, is_packed, is_pointer, pair_parameters

FOR_OTHER_ENTRY = "the replacement is for that routine's other entry,"

_BLAS = re.compile(r"(?:scipy_)?(cblas_([a-z][a-z0-9]*(?:_sub)?))(?:64_|_64)?")


@dataclass(frozen=True)
class Replacement:
    """What `--with FILE[:NAME]` says."""

    files: tuple[Any, ...]
    name: str | None
    options: Mapping[str, Any]  # for Target.load

    def request(self) -> Request:
        return make_request(self.files, **self.options)


def make_replacement(files: Files, options: Mapping[str, Any]) -> Replacement:
    name = None
    is_one = isinstance(files, str | bytes | os.PathLike) or is_triton_function(files)
    listed: list[Any] = [files] if is_one else list(cast(Iterable[Any], files))
    for index, file in enumerate(listed):
        if isinstance(file, bytes) or is_triton_function(file) or os.path.exists(file):
            continue
        path = os.fspath(file)
        for colon in re.finditer("(?<=[^:]):", path):
            if named := cxx.split_name(path[colon.end() :]):
                listed[index], name = path[: colon.start()], str(named)
                break
    return Replacement(tuple(listed), name, options)


def names_of(symbol: str) -> list[str]:
    """What a kernel answers to: `scipy_cblas_dgemm64_` is also `cblas_dgemm` and `dgemm`, as `dgemm_` is.

    A symbol or a name of C++ is also its name without parameters, template arguments or namespaces.
    """
    if symbol.startswith("_Z") or not symbol.isidentifier():
        return list(dict.fromkeys([symbol, *cxx.spellings(symbol)]))
    if entry := entry_of(symbol):
        short = entry.name.removeprefix("cblas_")
        return list(dict.fromkeys([symbol, entry.name, short, entry.routine.name]))
    if blas := _BLAS.fullmatch(symbol):
        return list(dict.fromkeys([symbol, *blas.groups()]))
    return list(dict.fromkeys([symbol, symbol.removeprefix(tvm.PREFIX)]))


def own_names(symbol: str) -> set[str]:
    """Those that no other entry of its routine has."""
    return {symbol, entry.name} if (entry := entry_of(symbol)) else {symbol}


def _all_named(names: Collection[str], asked: str | None, original: str) -> list[str]:
    """Several if they are overloads, or a template's instances."""
    wanted = [asked] if asked else names_of(original)
    of_cxx = {name: name for name in names if not name.isidentifier()}
    found = ([name] if name in names else cxx.functions_named(name, of_cxx) for name in wanted)
    return next(filter(None, found), [])


def _named(names: Collection[str], asked: str | None, original: str) -> str | None:
    return found[0] if len(found := _all_named(names, asked, original)) == 1 else None


def has_own_name(image: Image, original: str) -> bool:
    """Whether a replacement has a kernel of the original's name, and so is meant for it."""
    return bool(_all_named(image.interface.names, None, original))


def choose_name(names: Sequence[str], asked: str | None, original: str, label: str) -> str:
    """The kernel that was asked for, else that of the original's name, else the only one."""
    if name := _named(names, asked, original) or (names[0] if len(names) == 1 and not asked else None):
        return name
    if several := _all_named(names, asked, original):
        choices = listed(several, separator="; ")
        raise ArgumentError(
            f"{label} has several of {asked or original}: {choices}; pick one as {label}:NAME"
        )
    has = f"it has {listed(names)}" if names else "a static function or a template is offered only by name"
    raise ArgumentError(f"{label} has no kernel {asked or original}; {has}; pick one as {label}:NAME")


def choose_replacement(
    image: Image, asked: str | None, original: str, like: Signature | None = None
) -> Signature:
    """A file that is meant for one kernel, `like`, may also export its helpers, as long as none fits."""
    interface, label = image.interface, image.request.label
    names = interface.names
    if like and len(named := _all_named(names, asked, original)) != 1 and (named or not asked):
        fitting = [name for name in named or names if fits(like, interface.signature(name))]
        names = fitting if len(fitting) == 1 else names
    signature = interface.signature(name := choose_name(names, asked, original, label))
    assert signature is not None
    if signature.problem:
        is_unnamed = interface.is_undeclared(name) and not _named([name], asked, original)
        hint = f", or say with {label}:{name} that it has that of {original}" if is_unnamed else ""
        raise ArgumentError(f"{name} of {label} cannot be called: {signature.problem}{hint}")
    return signature


def choose_overload(image: Image, asked: str | None, original: Signature) -> Signature:
    """From a file that may be meant for other kernels: only among those of one name does the fit decide."""
    is_named = _all_named(image.interface.names, asked, original.name)
    return choose_replacement(image, asked, original.name, original if is_named else None)


def other_entry_for(image: Image, asked: str | None, symbol: str) -> str | None:
    """Of a routine of BLAS: the name of its other entry, if the replacement fits that."""
    entry = entry_of(symbol)
    others = [x for x in entries_of(entry.routine) if x.name != entry.name] if entry else []
    for original in (signature for other in others for signature in signatures_of(other)):
        with suppress(ArgumentError):
            if fits(original, choose_replacement(image, asked, original.name, original)):
                return original.name
    return None


def build_for_judging(
    backend: Backend, request: Request, asked: str | None, names: Sequence[str], original: Signature | None
) -> Image:
    """The original has any of the `names`.

    A target that needs exports copies arrays as the image declares them, so there the kernel is
    declared as it will be called.
    """
    if original is None:
        return build_replacement(backend, request, asked, {})
    rules = pointer_rules(original)
    is_sized = len(rules) == sum(map(is_pointer, original.parameters)) and not is_packed(original)
    if is_sized and backend.needs_exports(replace(request, exports=None)):
        with suppress(ArgumentError):  # the caller finds that again
            surveyed = _offering(survey, request, asked)
            own = choose_replacement(surveyed, asked, first_present(names, surveyed), original)
            texts = [original.labels[rule.index] for rule in rules if rule.flags & STRING]
            called = as_original(own, original, pair_parameters(original, own), texts)
            single = [x for x, it in original.by_label.items() if it.out and not it.extents]
            sized = [replace(new, extents=(1,)) if new.name in single else new for new in called.parameters]
            called = replace(called, parameters=tuple(sized))
            return backend.build(replace(request, exports=(own.name,), declared=dump_signatures([called])))
    return build_replacement(backend, request, asked, dict.fromkeys(names, original))


def first_present(names: Sequence[str], image: Image) -> str:
    """Or else the last."""
    return next((name for name in names if name in image.interface.names), names[-1])


def build_replacement(
    backend: Backend, request: Request, asked: str | None, originals: Mapping[str, Signature]
) -> Image:
    """A kernel that nothing declares gets an original's signature, if it has its name or is asked for."""
    if backend.needs_exports(request):
        offered = _offering(survey, request, asked).interface.names
        named = {_named(offered, asked, original) for original in originals}
        request = replace(request, exports=tuple(x for x in offered if x in named or not any(named)))
    image, assumed = _offering(backend.build, request, asked), {}
    for original, signature in originals.items():
        name = _named(image.interface.names, asked, original)
        if image.is_generic and not asked and len(image.interface.names) == 1:
            [name] = image.interface.names
        is_free = name in own_names(original) or name not in assumed
        is_open = name and (image.is_generic or image.interface.is_undeclared(name))
        if name and is_free and is_open and not is_packed(signature):
            assumed[name] = replace(signature, name=name)
    if assumed:
        declared = dump_signatures([*assumed.values()])
        return backend.build(replace(request, exports=image.request.exports, declared=declared))
    return image


def _offering(build: Callable[[Request], Image], request: Request, asked: str | None) -> Image:
    """FILE:NAME is as good as exports=. There, a name of C++ may be meant for another file of a check."""
    try:
        image = build(request)
    except NoSuchFunctionError as error:
        if error.function.isidentifier() or error.function == asked:
            raise
        others = tuple(name for name in request.exports or () if name != error.function)
        return _offering(build, replace(request, exports=others or None), asked)
    if asked and not _all_named(image.interface.names, asked, asked):
        with suppress(LoadError):  # choosing says what there is
            return build(replace(request, exports=(asked,)))
    return image
