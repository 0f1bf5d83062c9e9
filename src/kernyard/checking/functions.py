"""The Python functions that a user gives to a check: a reference, a maker of inputs, and a comparer."""

from __future__ import annotations

import importlib.util
import inspect
import marshal
import math
import os
import re
import sys
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from kernyard.build import cache
from kernyard.errors import ArgumentError
from kernyard.runtime.scalars import dtype_of
from kernyard.runtime.walking import RESULT, mapped
from kernyard.signature.model import PointerType, Scalar, Signature, Void
from kernyard.signature.rules import keywords_of
from kernyard.verdicts.judge import Case, sides_of

_NAMED = re.compile(r"(.+\.py)(?::(\w+))?", re.DOTALL)


class OutsideDomainError(Exception):
    """The reference has no answer to an input. The text follows the words "the reference"."""

    def __init__(self, problem: str, is_timeout: bool = False) -> None:
        super().__init__(problem)
        self.is_timeout = is_timeout


class ComparerError(ArgumentError):
    """The user's mistake, which is never a candidate's verdict."""


def names_function(text: str) -> bool:
    return bool(_NAMED.fullmatch(text))


def _import_function(path: str, name: str | None) -> Callable[..., Any]:
    if not os.path.isfile(path):
        raise ArgumentError(f"{path}: no such file")
    spec = importlib.util.spec_from_file_location(f"kernyard_{len(sys.modules)}", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.path.insert(0, folder := os.path.dirname(os.path.abspath(path)))  # as for a script
    try:
        spec.loader.exec_module(module)
    except (Exception, SystemExit) as error:
        raise ArgumentError(f"{path} cannot be imported: {type(error).__name__}: {error}") from error
    finally:
        sys.path.remove(folder)
    own = [n for n, f in vars(module).items() if inspect.isfunction(f) and f.__module__ == spec.name]
    own = [each for each in own if not each.startswith("_")]
    function = getattr(module, name or (own[0] if len(own) == 1 else ""), None)
    if not callable(function):
        problem = f"has no function {name}" if name else f"needs a name, as in {path}:NAME"
        raise ArgumentError(f"{path} {problem}; it has {', '.join(own) or 'none'}")
    return function  # type: ignore[no-any-return]


@dataclass(frozen=True, repr=False)
class _UsersFunction:
    name: str  # for messages
    call: Callable[..., Any]
    path: str | None = None  # of its file, if it was named as FILE.py:NAME
    symbol: str | None = None

    @classmethod
    def find(cls, given: Any, option: str, default: str | None = None) -> Self:
        if callable(given):
            return cls(getattr(given, "__name__", "the function"), given)
        if not isinstance(given, str | os.PathLike) or not (
            match := _NAMED.fullmatch(text := os.fspath(given))
        ):
            raise ArgumentError(f"{option} is {given!r:.80}, but must be a function, or FILE.py:NAME")
        return cls._imported(text, match[1], match[2] or default)

    @classmethod
    def _imported(cls, name: str, path: str, symbol: str | None) -> Self:
        return cls(name, _import_function(path, symbol), os.path.realpath(path), symbol)

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process imports its file anew."""
        return (
            (self._imported, (self.name, self.path, self.symbol))
            if self.path
            else (type(self), (self.name, self.call))
        )

    def __repr__(self) -> str:
        """For the key of a stored verdict, so it changes when the function is edited."""
        with suppress(OSError, TypeError):
            return cache.digest(self.path) if self.path else inspect.getsource(self.call)
        code = getattr(self.call, "__code__", None)
        return repr((self.name, code and marshal.dumps(code)))


class InputsFunction(_UsersFunction):
    """`inputs=`."""

    def draw(
        self, signature: Signature, generator: np.random.Generator, given: Mapping[str, Any]
    ) -> dict[str, Any]:
        """Some arguments, of the parameters' types. The function gets those of the integers that it takes."""
        labels = {name: x for name, x in zip(keywords_of(signature), signature.labels, strict=True) if name}
        sizes = {
            name: int(given[x]) for name, x in labels.items() if isinstance(given.get(x), int | np.integer)
        }
        with suppress(TypeError, ValueError):
            taken = inspect.signature(self.call).parameters
            if all(each.kind is not each.VAR_KEYWORD for each in taken.values()):
                sizes = {name: value for name, value in sizes.items() if name in taken}
        try:
            returned = self.call(generator, **sizes)
        except (Exception, SystemExit) as error:
            call = ", ".join(["rng", *(f"{name}={value}" for name, value in sizes.items())])
            raise ArgumentError(
                f"inputs: {self.name}({call}) raised {type(error).__name__}: {error}"
            ) from error
        if not isinstance(returned, Mapping) or not all(isinstance(name, str) for name in returned):
            raise ArgumentError(
                f"inputs: {self.name} returned {returned!r:.60}, but must return a dict by parameter"
            )
        return {name: self._converted(signature, labels.get(name) or name, x) for name, x in returned.items()}

    def _converted(self, signature: Signature, label: str, value: Any) -> Any:
        if label.partition(".")[0] not in signature.labels:
            raise ArgumentError(
                f"inputs: {self.name} returned {label}, which is no parameter\n  {signature.text}"
            )
        type_ = signature.by_label[label].type if label in signature.labels else None
        item = type_.to if isinstance(type_, PointerType) else type_
        if not isinstance(item, Scalar) or (dtype := dtype_of(item)) is None or isinstance(value, str | None):
            return value
        try:
            converted = _cast(array := np.asarray(value), dtype)
            is_kept = array.dtype.kind not in "OSU" and (
                not item.is_integer or np.array_equal(array, converted)
            )
        except (TypeError, ValueError, OverflowError):
            is_kept = False
        if not is_kept or (item is type_ and converted.ndim):
            wanted = f"one {dtype}" if item is type_ else f"numbers that fit {dtype}"
            raise ArgumentError(f"inputs: {self.name} returned {label} as {value!r:.60}, not as {wanted}")
        return converted.item() if item is type_ else converted


def _cast(array: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    with np.errstate(all="ignore"):
        return array.astype(dtype, copy=False)


def _fits(array: NDArray[Any], dtype: np.dtype[Any]) -> bool:
    if dtype.kind not in "iu" or not array.size:
        return True
    return bool(np.iinfo(dtype).min - 1 < array.min().item() and array.max().item() < np.iinfo(dtype).max + 1)


class Comparer(_UsersFunction):
    """`compare=`."""

    def __call__(self, *sides: Mapping[str, Any]) -> bool:
        """Of the inputs, the expected outputs and a kernel's."""
        try:
            with np.errstate(all="ignore"):
                answer = self.call(*(mapped(side, _lent) for side in sides))
        except (Exception, SystemExit) as error:
            raise ComparerError(f"compare: {self.name} raised {type(error).__name__}: {error}") from error
        if not isinstance(answer, bool | np.bool_):
            raise ComparerError(
                f"compare: {self.name} returned {answer!r:.60}, but must return True or False"
            )
        return bool(answer)


def _lent(_: object, value: Any) -> Any:
    """Other candidates are judged by the same arrays."""
    return (value.copy() if value.ndim else value[()]) if isinstance(value, np.ndarray) else value


class ReferenceFunction(_UsersFunction):
    """A reference."""

    def run(self, case: Case) -> tuple[dict[str, Any], bool]:
        """Its outputs, and whether some integer was too large for its type. Raises OutsideDomainError."""
        signature, arguments = case.signature, case.arguments.for_call().resolved()
        positional, keywords = self._passed(signature, arguments)
        try:
            with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore", category=RuntimeWarning):
                returned = self.call(*positional, **keywords)
        except (Exception, SystemExit) as error:  # an exit with 0 would say that every candidate is correct
            raise OutsideDomainError(
                f"fails: {self.name} raised {type(error).__name__} on {case.label}: {error}"
            ) from None
        values, has_overflowed = self._named(signature, returned), False
        if isinstance(signature.result, Scalar) and (dtype := dtype_of(signature.result)) is not None:
            arguments[RESULT] = np.zeros((), dtype)
        for label, value in values.items():
            if isinstance(target := arguments.get(label), np.ndarray):
                given = self._numbers("its result" if label == RESULT else label, value, target.shape)
                target[...] = _cast(given, target.dtype)
                has_overflowed |= not _fits(given, target.dtype)
            else:
                arguments[label] = value
        result = arguments.pop(RESULT, None)
        return sides_of(signature, arguments, result).outputs, has_overflowed

    def _numbers(self, what: str, value: Any, shape: tuple[int, ...]) -> NDArray[Any]:
        """A mistake in what the reference returns must not be held against the candidates."""
        try:
            array = np.asarray(value)
        except ValueError:  # ragged
            array = np.asarray(None)
        if array.dtype.kind in "OSU":
            raise ArgumentError(f"{self.name} returned {what} as {value!r:.60}, not as numbers")
        if array.shape != shape and (array.size != math.prod(shape) or min(array.ndim, len(shape)) > 1):
            raise ArgumentError(f"{self.name} returned {what} with shape {array.shape}, not {shape}")
        return array.reshape(shape)

    def _passed(self, signature: Signature, arguments: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """By name, if it names only parameters of the kernel; else in order, all or the input arrays."""
        rows = list(zip(keywords_of(signature), signature.parameters, arguments.items(), strict=True))
        by_name = {keyword or label: value for keyword, _, (label, value) in rows}
        arrays = [value for _, p, (_, value) in rows if isinstance(p.type, PointerType) and not p.out]
        try:
            taken = inspect.signature(self.call).parameters
        except (TypeError, ValueError):
            return arrays, {}
        kinds = {p.kind for p in taken.values()}
        rests = inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD
        required = [p for p in taken.values() if p.default is p.empty and p.kind not in rests]
        keywords = {name: value for name, value in by_name.items() if name in taken or rests[1] in kinds}
        if (keywords or not taken) and all(
            p.name in by_name and p.kind is not p.POSITIONAL_ONLY for p in required
        ):
            return [], keywords
        if len(required) == len(arguments) or (not required and rests[0] in kinds):
            return list(arguments.values()), {}
        if len(required) == len(arrays):
            return arrays, {}
        names = ", ".join(p.name for p in required)
        raise ArgumentError(
            f"{self.name} takes ({names}); name its parameters as the kernel's\n  {signature.text}"
        )

    def _named(self, signature: Signature, returned: Any) -> dict[str, Any]:
        """As a call returns them: the C result, and then the arrays."""
        pairs = list(signature.by_label.items())
        first = [] if isinstance(signature.result, Void) else [RESULT]
        written = [label for label, p in pairs if isinstance(p.type, PointerType) and not p.type.const]
        if isinstance(returned, Mapping) and set(first) <= set(returned) <= {*first, *written}:
            return dict(returned)
        values = [] if returned is None else list(returned) if isinstance(returned, tuple) else [returned]
        for names in (first, first + [label for label, p in pairs if p.out], first + written):
            if len(names) == len(values):
                return dict(zip(names, values, strict=True))
        outputs = ", ".join(first + written) or "none"
        raise ArgumentError(
            f"{self.name} returned {len(values)} values, but the kernel's outputs are "
            f"{outputs}; return those, or a dict of some by name\n  {signature.text}"
        )
