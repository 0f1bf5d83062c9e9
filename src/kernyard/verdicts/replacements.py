"""Fits a replacement to the kernel that it replaces: parameters match by position and kind."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from kernyard.build.image import Image
from kernyard.build.request import make_request
from kernyard.build.survey import survey
from kernyard.captures.matcher import names_of
from kernyard.captures.replay import Replacement
from kernyard.errors import ArgumentError
from kernyard.runtime.backend import Backend
from kernyard.runtime.binder import may_be_omitted
from kernyard.runtime.marshal import read_reference
from kernyard.runtime.module import Module
from kernyard.runtime.operands import measure
from kernyard.runtime.scalars import type_name
from kernyard.runtime.target import Target
from kernyard.signature.encoding import dump_signatures
from kernyard.signature.model import ArrayType, PointerType, Scalar, Signature, StructType, Type, Void


def _chosen_name(names: Sequence[str], asked: str | None, original: str) -> str:
    choices = [asked] if asked else [*names_of(original), *(names if len(names) == 1 else ())]
    return next((name for name in choices if name in names), "")


def build_replacement(
    backend: Backend, replacement: Replacement, originals: Mapping[str, Signature]
) -> Image:
    """A kernel in a binary that does not declare it gets the signature of what it replaces."""
    request = make_request(replacement.files, **replacement.options)
    if backend.needs_exports(request):
        offered = survey(request).interface.names
        chosen = {_chosen_name(offered, replacement.name, original) for original in originals}
        request = replace(
            request, exports=tuple(name for name in offered if name in chosen or not any(chosen))
        )
    image = backend.build(request)
    names, assumed = image.interface.names, {}
    for original, signature in originals.items():
        name = _chosen_name(names, replacement.name, original)
        if name and image.interface.is_undeclared(name) and (name == original or name not in assumed):
            assumed[name] = replace(signature, name=name)
    return (
        backend.build(replace(request, declared=dump_signatures([*assumed.values()]))) if assumed else image
    )


class LoadedReplacements:
    """Loads each build of a replacement once per target."""

    def __init__(self) -> None:
        self._modules: dict[tuple[Target, str], Module] = {}

    def load(self, target: Target, replacement: Replacement, originals: Mapping[str, Signature]) -> Module:
        image = build_replacement(target._session.backend, replacement, originals)
        if (key := (target, image.identity)) not in self._modules:
            self._modules[key] = target._load_image(image, replacement.options.get("imports") or {})
        return self._modules[key]

    def close(self) -> None:
        for module in self._modules.values():
            module.close()


def choose_replacement(image: Image, asked: str | None, original: str) -> Signature:
    """The kernel that was asked for, else that of the original's name, else the only one."""
    names, label = image.interface.names, image.request.label
    signature = image.interface.signature(_chosen_name(names, asked, original))
    if signature is None:
        has = f"it has {', '.join(names[:12])}" if names else "static functions are not exported"
        hint = f"; pick one as {label}:NAME" if names else ""
        raise ArgumentError(f"{label} has no kernel {asked or original}; {has}{hint}")
    if signature.problem:
        raise ArgumentError(f"{signature.name} of {label} cannot be called: {signature.problem}")
    return signature


def require_match(original: Signature, replacement: Signature) -> None:
    """Raises ArgumentError, with both prototypes."""
    if problem := _mismatch(original, replacement):
        raise ArgumentError(
            f"{replacement.name} cannot replace {original.name}: {problem}\n"
            f"  original:    {original.text}\n  replacement: {replacement.text}"
        )


def _mismatch(original: Signature, replacement: Signature) -> str | None:
    if len(replacement.parameters) != len(original.parameters):
        return f"it has {len(replacement.parameters)} parameters, but needs {len(original.parameters)}"
    pairs = zip(replacement.labels, original.parameters, replacement.parameters, strict=True)
    for number, (label, old, new) in enumerate(pairs, 1):
        if not _converts(old.type, new.type):
            has, needs = type_name(new.type), type_name(old.type)
            differs = "has other members" if has == needs else f"is {has}, but must be {needs}"
            return f"its parameter {number}, {label}, {differs}"
    if not _converts(original.result, replacement.result):
        return f"it returns {type_name(replacement.result)}, but must return {type_name(original.result)}"
    return None


def _converts(old: Type, new: Type) -> bool:
    if isinstance(old, Scalar) and isinstance(new, Scalar) and max(old.size, new.size) <= 8:
        are_reals = old.kind == new.kind == "float" and min(old.size, new.size) >= 4
        if are_reals or (old.is_integer and new.is_integer):
            return True
    return _is_alike(old, new, set())


def _is_alike(old: Type, new: Type, assumed: set[tuple[StructType, StructType]]) -> bool:
    """Whether memory of one type can be used as the other.

    Pointers of two sizes mean two machines, between which a struct goes member by member.
    """
    match old, new:
        case Scalar(), Scalar():
            is_text = (old.is_char or new.is_char) and old.is_integer and new.is_integer
            return old.size == new.size and (old.kind == new.kind or is_text)
        case PointerType(), PointerType():
            if isinstance(old.to, Signature) or isinstance(new.to, Signature):
                return type(old.to) is type(new.to)
            if old.size != new.size and isinstance(old.to, StructType) and isinstance(new.to, StructType):
                return len(old.to.fields) == len(new.to.fields)
            return not old.to.size or not new.to.size or _is_alike(old.to, new.to, assumed)
        case ArrayType(), ArrayType():
            return old.length == new.length and _is_alike(old.of, new.of, assumed)
        case StructType(), StructType():
            if (old, new) in assumed:
                return True
            assumed.add((old, new))
            return (old.size, len(old.fields)) == (new.size, len(new.fields)) and all(
                a.offset == b.offset and _is_alike(a.type, b.type, assumed)
                for a, b in zip(old.fields, new.fields, strict=True)
            )
    return isinstance(old, Void) and isinstance(new, Void)


def is_size(signature: Signature, index: int) -> bool:
    """Whether a parameter is an integer that a call can infer from an array."""
    return not signature.parameters[index].out and may_be_omitted(signature, index)


def match_tensors(values: Sequence[Any], replacement: Signature, prototype: str) -> list[int]:
    """The parameter that each argument of an entry of TVM goes to.

    TVM passes no sizes, so the replacement may have those in addition: all after the others, or
    anywhere. native/intercept/swap.c pairs them in the same way.
    """
    everything = range(len(replacement.parameters))
    for places in (list(everything)[: len(values)], [i for i in everything if not is_size(replacement, i)]):
        if (
            len(places) == len(values)
            and all(is_size(replacement, i) for i in everything if i not in places)
            and all(
                isinstance(replacement.parameters[i].type, PointerType)
                == isinstance(value, np.ndarray | None)
                for i, value in zip(places, values, strict=True)
            )
        ):
            return places
    raise ArgumentError(
        f"the parameters of {replacement.name} do not match\n"
        f"  original:    {prototype}\n  replacement: {replacement.text}"
    )


def fit_arguments(values: Sequence[Any], signature: Signature) -> list[Any]:
    """A launch's arguments for a kernel that may declare its arrays with other shapes.

    The kernel gets the same memory, as it would in C: the results are views of the arrays.
    """
    by_label = dict(zip(signature.labels, values, strict=True))
    return [
        _fit(by_label, label, p.extents)
        for label, p in zip(signature.labels, signature.parameters, strict=True)
    ]


def _fit(values: Mapping[str, Any], label: str, extents: Sequence[Any]) -> Any:
    value = values[label]
    if not isinstance(value, np.ndarray) or len(extents) < 2:
        return value
    first, *inner = measure(extents, lambda reference: read_reference(values, reference), label)
    row = math.prod(length or 0 for length in inner)
    rows = value.size // max(row, 1) if first is None else first
    if rows * row > value.size:
        return value  # for the call to refuse
    return value.ravel("K")[: rows * row].reshape(rows, *(length or 0 for length in inner))
