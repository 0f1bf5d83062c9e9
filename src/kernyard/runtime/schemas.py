"""A kernel as PyTorch sees it: a schema, the shapes of its outputs, and a call on tensors."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any, NamedTuple

from kernyard.errors import ArgumentError
from kernyard.runtime import tensors
from kernyard.runtime.scalars import dtype_of, type_name
from kernyard.signature import extent as extents
from kernyard.signature.extent import Extent
from kernyard.signature.model import Parameter, PointerType, Scalar, Signature, Type, Void
from kernyard.signature.rules import keywords_of, may_be_omitted

try:
    torch: Any = import_module("torch")
except ImportError as error:
    raise ArgumentError(f"torch_op needs PyTorch, which cannot be imported: {error}") from None

TENSOR = "Tensor"
RESULT = "result"  # what a backward calls the C result

_SCALARS = {"bool": "bool", "int": "SymInt", "uint": "SymInt", "float": "float", "bfloat": "float"}
# In place of those of extent.BINARY, which would fix a size that is a symbol, or ask which is larger.
_SYMBOLIC: dict[str, Callable[[Any, Any], Any]] = {
    "/": lambda a, b: a // b if a >= 0 and b > 0 else extents.BINARY["/"](int(a), int(b)),
    "%": lambda a, b: a % b if a >= 0 and b > 0 else extents.BINARY["%"](int(a), int(b)),
    "min": torch.sym_min,
    "max": torch.sym_max,
    "<<": operator.lshift,
    ">>": operator.rshift,
}


class Slot(NamedTuple):
    """A parameter of the kernel."""

    name: str  # its keyword
    label: str  # its name in C
    kind: str  # its type in a schema
    is_written: bool
    is_inferred: bool
    is_allocated: bool


class Schema:
    """All parameters of the `signature` have names. Raises ArgumentError if no operator can take one."""

    def __init__(self, kernel: Callable[..., Any], signature: Signature) -> None:
        self.kernel, self.signature = kernel, signature
        if signature.problem:
            raise self.error(f"cannot be called: {signature.problem}")
        self._parameters = signature.by_label
        self.slots = tuple(self._slot(i, str(name)) for i, name in enumerate(keywords_of(signature)))
        self.outputs = tuple(slot for slot in self.slots if slot.is_allocated)
        self.inputs = tuple(slot for slot in self.slots if not slot.is_allocated)
        self.has_result = not isinstance(signature.result, Void)
        if self.has_result and _torch_dtype(signature.result) is None:
            raise self.error(f"an operator cannot return a {type_name(signature.result)}")

    def error(self, problem: str) -> ArgumentError:
        return ArgumentError(f"{self.signature.name}: {problem}\n  {self.signature.text}")

    def _slot(self, index: int, name: str) -> Slot:
        parameter, label = self.signature.parameters[index], self.signature.labels[index]
        type_, may_omit = parameter.type, may_be_omitted(self.signature, index)
        name = name.replace("$", "_")
        if isinstance(type_, Scalar) and (type_.size <= 8 or not type_.is_integer):
            return Slot(name, label, _SCALARS.get(type_.kind, "Scalar"), False, may_omit, False)
        if isinstance(type_, PointerType) and type_.is_string and not parameter.extents:
            return Slot(name, label, "str", False, False, False)
        if not isinstance(type_, PointerType) or _item_of(parameter) is None:
            raise self.error(
                f"{label} is a {type_name(type_)}, but an operator takes only arrays of numbers, numbers and "
                "strings; export a function of those that calls this one"
            )
        references = (r for extent in parameter.extents for r in extents.references(extent))
        is_known = all(isinstance(r, str) for r in references) and bool(type_.to.size or parameter.extents)
        return Slot(name, label, TENSOR, not type_.const, False, may_omit and is_known)

    def text(self, slots: tuple[Slot, ...], as_tensors: frozenset[str]) -> str:
        """They keep the order of C, so all that follow an optional one are optional too."""
        words, is_optional = [], False
        for number, slot in enumerate(slots):
            is_optional |= slot.is_inferred or slot.is_allocated
            kind = TENSOR if slot.label in as_tensors else slot.kind
            kind += f"(a{number}!)" * slot.is_written + "?" * (is_optional or kind in (TENSOR, "str"))
            words.append(f"{kind} {slot.name}{'=None' * is_optional}")
        results = [TENSOR] * (self.has_result + len(self.outputs))
        return f"({', '.join(words)}) -> {TENSOR if len(results) == 1 else '(' + ', '.join(results) + ')'}"

    def with_sizes(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """By label. Whether the arrays agree on an integer is left to the kernel."""
        known = dict(values)
        for label, parameter in self._parameters.items():
            tensor, shape = values.get(label), parameter.extents
            if tensor is None or not shape:
                continue
            if len(shape) > 1 and tensor.dim() != len(shape):
                raise self.error(
                    f"{label} has shape {tuple(tensor.shape)}, but needs {len(shape)} dimensions"
                )
            unit = tensor.element_size() if _counts_bytes(parameter) else 1
            for name, length in zip(
                shape, tensor.shape if len(shape) > 1 else [tensor.numel() * unit], strict=True
            ):
                if isinstance(name, str) and known.get(name) is None:
                    known[name] = length
        for slot in self.slots:
            if slot.is_inferred and known.get(slot.label) is None:
                raise self.error(f"{slot.label} is missing, and no array that was passed shows it")
        return known

    def new_outputs(self, values: Mapping[str, Any], device: Any) -> list[Any]:
        """A schema has a fixed number of results, so an empty tensor stands for an output that is given."""
        sizes, made = self.with_sizes(values), []
        for slot in self.outputs:
            parameter = self._parameters[slot.label]
            try:
                shape = [_evaluate(extent, sizes) for extent in parameter.extents if extent is not None]
                is_new = values.get(slot.label) is None
                made.append(torch.zeros(shape if is_new else 0, dtype=_item_of(parameter), device=device))
            except (ArithmeticError, RuntimeError) as error:
                reason = str(error).partition("\n")[0]
                raise self.error(f"{slot.label} cannot be allocated: {reason}") from None
        return made

    def fake(self, values: Mapping[str, Any]) -> list[Any]:
        devices = {label: x.device for label, x in values.items() if isinstance(x, torch.Tensor)}
        is_meta = bool(devices) and all(device.type == "meta" for device in devices.values())
        for label, device in devices.items():
            if device.type != "cpu" and not is_meta:
                raise self.error(f"{label} is on the device {device}, but must be on the CPU")
        device = "meta" if is_meta else "cpu"
        results = (
            [torch.empty((), dtype=_torch_dtype(self.signature.result), device=device)]
            if self.has_result
            else []
        )
        return results + self.new_outputs(values, device)

    def run(self, values: Mapping[str, Any]) -> list[Any]:
        """PyTorch's operators do not depend on strides, so a flat pointer gets its tensor in C order."""
        given = {}
        for slot in self.slots:
            value = values.get(slot.label)
            if isinstance(value, torch.Tensor):
                value = self._passed(slot, value)
            if value is not None or not (slot.is_inferred or slot.is_allocated):
                given[slot.label] = value
        outputs = self.new_outputs(given, "cpu")
        allocated = {slot.label: x for slot, x in zip(self.outputs, outputs, strict=True)}
        result = self.kernel(**allocated | given)
        for slot in self.slots:
            if slot.is_written and given.get(slot.label) is not values.get(slot.label):
                values[slot.label].copy_(given[slot.label])
        if not self.has_result:
            return outputs
        return [torch.tensor(result, dtype=_torch_dtype(self.signature.result), device="cpu"), *outputs]

    def _passed(self, slot: Slot, tensor: Any) -> Any:
        try:
            tensors.require_plain(tensor, slot.label)
        except ArgumentError as error:
            raise self.error(str(error)) from None
        if slot.kind != TENSOR:
            return tensor.item()
        if tensor.is_contiguous() or len(self._parameters[slot.label].extents) > 1:
            return tensor
        is_expanded = any(
            n > 1 and not stride for n, stride in zip(tensor.shape, tensor.stride(), strict=True)
        )
        if slot.is_written and is_expanded:
            raise self.error(f"{slot.label} has elements at the same address, but the kernel may write it")
        return tensor.contiguous()


def _torch_dtype(type_: Type) -> Any:
    """None if PyTorch has none for it."""
    dtype = dtype_of(type_) if isinstance(type_, Scalar) else None
    return None if dtype is None else getattr(torch, dtype.name, None)


def _counts_bytes(parameter: Parameter) -> bool:
    return isinstance(parameter.type, PointerType) and not parameter.type.to.size


def _item_of(parameter: Parameter) -> Any:
    assert isinstance(parameter.type, PointerType)
    if isinstance(parameter.type.to, Signature):
        return None
    return torch.uint8 if _counts_bytes(parameter) else _torch_dtype(parameter.type.to)


def _evaluate(extent: Extent, sizes: Mapping[str, Any]) -> Any:
    """As extent.evaluate, but a size may be a symbol, and then so is the result."""
    if not isinstance(extent, tuple):
        return sizes[extent] if isinstance(extent, str) else extent
    if extent[0] == "?":
        return _evaluate(extent[2] if _evaluate(extent[1], sizes) != 0 else extent[3], sizes)
    a, b = (_evaluate(operand, sizes) for operand in extent[1:])
    if isinstance(a, int) and isinstance(b, int):
        return extents.evaluate((extent[0], a, b), int)  # type: ignore[arg-type]
    return _SYMBOLIC.get(extent[0], extents.BINARY[extent[0]])(a, b) + 0  # a comparison becomes a number
