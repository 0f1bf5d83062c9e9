"""Binds a call's arguments by every rule, and explains what is wrong with them.

native/runtime/bind.c does the same for the common cases, and leaves all others to this.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from kernyard._native import RawLaunch
from kernyard.errors import ArgumentError
from kernyard.runtime.arrays import aligned_zeros, as_number
from kernyard.runtime.decode import ValueReader
from kernyard.runtime.device_arrays import DeviceArrays
from kernyard.runtime.handles import Buffer, Handle
from kernyard.runtime.loaded import LoadedModule
from kernyard.runtime.marshal import Destination, Marshal, read_reference
from kernyard.runtime.operands import Operand, Orders, check_extents, folded, make_operand, measure
from kernyard.runtime.scalars import describe, dtype_of, integer_of, type_name
from kernyard.signature import extent as extents
from kernyard.signature.model import SLOT_BYTES, PointerType, Scalar, Signature, StructType, Void
from kernyard.signature.rules import READS, access_of, keywords_of, lengths_of, may_be_omitted

_OBJECT_BYTES = 64  # of an empty dict


class Binding:
    """One call's arguments, checked and encoded. Raises ArgumentError.

    `arguments` has a value for every parameter by its label, inferred and allocated ones too.
    """

    def __init__(
        self, module: LoadedModule, signature: Signature, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> None:
        self._module, self._signature = module, signature
        self._inferred: dict[str, str] = {}  # an integer's name, and that of the array it is from
        self._outputs: list[int] = []
        self._on_device: DeviceArrays | None = None
        self._orders = Orders(lengths_of(signature))
        self.marshal = Marshal(module, signature.slots[-1] * SLOT_BYTES, may_borrow=True)
        try:
            if signature.problem:
                raise ArgumentError(f"cannot be called: {signature.problem}")
            self.arguments = self._match(args, kwargs)
            if module.session.backend.takes_device_arrays:
                self._on_device = DeviceArrays(module.session, signature, self.arguments)
            self._bind()
        except ArgumentError as error:
            self.marshal.holders.clear()
            raise ArgumentError(f"{signature.name}: {error}\n  {signature.text}") from error.__cause__
        except MemoryError:
            self.marshal.holders.clear()
            raise ArgumentError(f"{signature.name}: there is no memory for copies of its arguments") from None
        regions = tuple((r.data, r.flags, r.alignment, r.parameter) for r in self.marshal.regions)
        number = module.interface.export_numbers.get(signature.name, 0)  # a generic image has none
        self.launch = RawLaunch(signature.name, number, regions, tuple(self.marshal.links))

    def options(self, own: Mapping[str, Any]) -> Mapping[str, Any]:
        """A kernel's own, with what the arguments ask of the launch."""
        return {**own, **self._on_device.options} if self._on_device and self._on_device.options else own

    @property
    def has_copies(self) -> bool:
        """Whether the launch holds a copy of an array, dict or list that is passed by pointer."""
        if self._on_device and self._on_device.has_copies:
            return True
        return any(region.original is not None or region.items is not None for region in self.marshal.regions)

    def _match(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        signature, labels = self._signature, self._signature.labels
        if len(args) > (most := len(labels) - len(lengths_of(signature))):
            raise ArgumentError(f"takes {most} arguments, but got {len(args)}")
        given = dict(zip(labels, args, strict=False))
        if kwargs:
            known = {p.name: p.name for p in signature.parameters if p.name}
            keywords = keywords_of(signature)
            known.update((k, label) for k, label in zip(keywords, labels, strict=True) if k)
            for name, value in kwargs.items():
                if name not in known:
                    options = ("timeout", "release_gil", *self._module.session.backend.launch_options)
                    hint = "; give it to kernel.options()" if name in options else ""
                    raise ArgumentError(f"has no parameter {name}{hint}")
                if known[name] in given:
                    raise ArgumentError(f"got {name} twice")
                given[known[name]] = value
        missing = [x for i, x in enumerate(labels) if x not in given and not may_be_omitted(signature, i)]
        if missing:
            taken = [label for i, label in enumerate(labels[: len(args)]) if may_be_omitted(signature, i)]
            hint = f"; to leave out {', '.join(taken)}, pass the others by keyword" if taken else ""
            raise ArgumentError(f"{', '.join(missing)} {'is' if len(missing) == 1 else 'are'} missing{hint}")
        return given

    def _bind(self) -> None:
        signature, arguments, marshal = self._signature, self.arguments, self.marshal
        entries = list(signature.by_label.items())
        operands: dict[str, Operand] = {}
        for label, parameter in entries:
            if label in arguments and isinstance(parameter.type, PointerType):
                operands[label] = make_operand(parameter.type, arguments[label], label, self._module.session)
        for label, operand in operands.items():
            self._infer(label, operand)
        for index, (label, parameter) in enumerate(entries):
            type_ = parameter.type
            if isinstance(type_, PointerType):
                continue
            if label not in arguments:
                if parameter.is_length:
                    arrays = (x for x, it in entries if label in it.extents)
                    raise ArgumentError(f"{next(arrays)} must be an array, or else {label} must be given")
                raise ArgumentError(f"{label} is missing, and no array that was passed shows it")
            if isinstance(type_, Scalar) and type_.is_integer:
                source = f" (from {self._inferred[label]})" if label in self._inferred else ""
                arguments[label] = integer_of(
                    type_, as_number(arguments[label], type_, label), label + source
                )
            marshal.parameter = index
            marshal.store(Destination(type_, label, signature.slots[index] * SLOT_BYTES), arguments[label])
        # Pointers without extents go first, since extents may read what those point to.
        for index in sorted(range(len(entries)), key=lambda i: bool(entries[i][1].extents)):
            if isinstance(type_ := entries[index][1].type, PointerType):
                self._bind_pointer(index, type_, operands.get(entries[index][0]))
        marshal.check_overlaps()
        self.arguments = {label: arguments[label] for label in signature.labels}
        self._outputs.sort()

    def _infer(self, label: str, operand: Operand) -> None:
        shape = self._signature.by_label[label].extents
        if operand.shape is None or not shape:
            return
        has = folded(operand.shape, shape)
        if len(shape) > 1 and len(has) != len(shape):
            wanted = ", ".join(extents.show(extent) or "any" for extent in shape)
            raise ArgumentError(
                f"{label} has shape {operand.shape}, but needs {len(shape)} dimensions: ({wanted})"
            )
        for name, length in zip(shape, has if len(shape) > 1 else [operand.count], strict=True):
            if not isinstance(name, str):
                continue
            if name not in self.arguments:
                self.arguments[name], self._inferred[name] = length, label
            elif name in self._inferred and len(shape) == 1 and self.arguments[name] != length:
                raise ArgumentError(
                    f"{label} has {length} elements, but {name} = {self.arguments[name]} "
                    f"(from {self._inferred[name]}); make them agree, or pass {name}"
                )

    def _because(self, shape: Sequence[extents.Extent | None]) -> str:
        """Such as `k = 4 (from a), n = 3`."""
        references = {extents.show(r): r for extent in shape for r in extents.references(extent)}
        values = [
            f"{name} = {read_reference(self.arguments, reference)}"
            + (f" (from {self._inferred[name]})" if name in self._inferred else "")
            for name, reference in references.items()
        ]
        return ", ".join(values) or "its declaration"

    def _bind_pointer(self, index: int, type_: PointerType, operand: Operand | None) -> None:
        label, parameter = self._signature.labels[index], self._signature.parameters[index]
        lengths = measure(
            parameter.extents, lambda reference: read_reference(self.arguments, reference), label
        )
        flags = access_of(parameter)
        if operand is None:
            shape = [length or 0 for length in lengths]
            order = slice(None, None, -1 if parameter.is_fortran else 1)
            output = _new_output(type_, shape[order], label, self._module.session.backend.memory)
            self.arguments[label] = output.T if parameter.is_fortran else output
            self._outputs.append(index)
            operand = make_operand(type_, self.arguments[label], label, self._module.session)
        else:
            if parameter.is_reference:
                _require_object(type_, operand, label)
            if parameter.out and not lengths and operand.value is not None:
                lengths = [1]
            if parameter.exact and len(lengths) == 1 and operand.shape is not None:
                _require_vector(operand, lengths[0], label)
            check_extents(operand, lengths, label, lambda: self._because(parameter.extents))
            self._orders.check(operand, parameter.extents, lengths, label)
            if operand.count != math.prod(length or 0 for length in lengths):
                flags |= READS  # what lies past a KY_OUT extent must come back as it was
        self.marshal.parameter = index
        place = Destination(
            type_, label, self._signature.slots[index] * SLOT_BYTES, rank=len(parameter.extents)
        )
        self.marshal.point(
            place, type_, _by_columns(operand, label) if parameter.is_fortran else operand, flags
        )

    def finish(self) -> Any:
        """After the launch has run: copies changes back, and returns what the call returns."""
        signature = self._signature
        reader = ValueReader(self._module, self.marshal.holders, self.launch)
        self.marshal.write_back(reader, self.launch.addresses)
        if self._on_device:
            self._on_device.write_back()
        results = (
            [] if isinstance(signature.result, Void) else [reader.decode(signature.result, self.marshal.data)]
        )
        for index in self._outputs:
            output = self.arguments[signature.labels[index]]
            if not signature.parameters[index].extents:
                output = output.item() if isinstance(output, np.ndarray) else output[0]
            results.append(output)
        return tuple(results) if len(results) > 1 else results[0] if results else None


def _require_object(type_: PointerType, operand: Operand, label: str) -> None:
    if not type_.to.size and not isinstance(operand.value, Handle):
        raise ArgumentError(
            f"{label} is {describe(operand.value)}, but refers to a {type_name(type_.to)}, which only C++ "
            "can make; pass a Pointer that a kernel returned, or have it take a plain struct or a std::span"
        )
    if operand.count == 0:
        raise ArgumentError(f"{label} is {describe(operand.value)}, but a reference needs one value")


def _by_columns(operand: Operand, label: str) -> Operand:
    if isinstance(operand.value, Buffer) and 1 not in operand.value.shape:
        raise ArgumentError(
            f"{label} is a Buffer, which lies row by row, but the kernel takes it column by column; "
            "pass an array, or declare the matrix with Eigen::RowMajor"
        )
    return replace(operand, value=operand.value.T) if isinstance(operand.value, np.ndarray) else operand


def _require_vector(operand: Operand, length: int | None, label: str) -> None:
    if len(operand.shape or ()) > 1:
        raise ArgumentError(f"{label} has shape {operand.shape}, but needs exactly ({length},)")
    if operand.count != length:
        raise ArgumentError(f"{label} has {operand.count} elements, but needs exactly {length}")


def _new_output(type_: PointerType, shape: list[int], label: str, limit: int) -> Any:
    to = type_.to
    if not to.size and not shape:
        raise ArgumentError(f"{label} is missing; it has no type or extent to allocate it by")
    dtype = dtype_of(to) if to.size else np.dtype(np.uint8)
    try:
        if math.prod(shape) * (_OBJECT_BYTES + to.size if dtype is None else dtype.itemsize) > max(
            limit, 1 << 30
        ):
            raise MemoryError
        if dtype is None or (isinstance(to, StructType) and not shape):
            slots = [None] * math.prod(shape)
            return [{} for _ in slots] if isinstance(to, StructType) else slots
        return np.ndarray(shape, dtype, aligned_zeros(math.prod(shape) * dtype.itemsize))
    except (MemoryError, ValueError, OverflowError):
        raise ArgumentError(f"{label} would have the shape {tuple(shape)}, too large to allocate") from None
