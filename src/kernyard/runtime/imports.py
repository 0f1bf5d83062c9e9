"""Runs a Python callable for a kernel by every rule: a named import, or a function pointer.

native/runtime/imports.c does the same for the common cases, and leaves all others to this.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kernyard.errors import KernelError
from kernyard.runtime.backend import Bytes
from kernyard.runtime.decode import ValueReader, decode_text
from kernyard.runtime.loaded import LoadedModule
from kernyard.runtime.marshal import UNSET, Destination, Marshal, fitted, read_reference
from kernyard.runtime.operands import measure
from kernyard.runtime.scalars import dtype_of
from kernyard.signature.limits import excess_of
from kernyard.signature.model import SLOT_BYTES, ArrayType, PointerType, Signature, StructType, Type
from kernyard.signature.rules import READS, STRING, WRITES, pointer_rules


def _name(signature: Signature) -> str:
    return f"the import {signature.name}" if signature.name else f"the callback {signature.text}"


def run_import(
    module: LoadedModule,
    number: int,
    function: Callable[..., Any] | None,
    frame_bytes: bytearray,
    blocks: Sequence[bytearray | None],
) -> None:
    """Nothing that comes from the target is trusted. `function` is None if the number has none."""
    if not 0 <= number < len(module.interface.imports):
        raise KernelError(f"the kernel called import number {number}, which it was not given")
    signature = module.interface.imports[number]
    if function is None:
        raise KernelError(
            f"the kernel called {_name(signature)} after the call that lent it had ended; "
            "keep the callable in a module.new struct or a global, or make it an import"
        )
    rules, frame = pointer_rules(signature), np.frombuffer(frame_bytes, np.uint8)
    if frame.size != signature.slots[-1] * SLOT_BYTES or len(blocks) != len(rules):
        raise KernelError(f"the kernel called {_name(signature)} with a malformed frame")
    reader = ValueReader(module)
    labels, by_rule = signature.labels, {rule.index for rule in rules}
    values = {
        label: None if i in by_rule else reader.decode(parameter.type, frame, signature.slots[i] * SLOT_BYTES)
        for i, (label, parameter) in enumerate(signature.by_label.items())
    }
    encoded: list[tuple[str, Type, Bytes, Any]] = []  # dicts and lists, with what they were at first
    # Those with extents come last, since extents may read the others.
    for rule, block in sorted(zip(rules, blocks, strict=True), key=lambda pair: bool(pair[0].shape)):
        label, pointer = labels[rule.index], signature.parameters[rule.index].type
        if block is None or not isinstance(pointer, PointerType):
            continue
        if rule.flags & STRING:
            values[label] = decode_text(bytes(block))
            continue
        shape = [n or 0 for n in measure(rule.shape, lambda r: read_reference(values, r), label)]
        data, to = np.frombuffer(block, np.uint8), pointer.to
        if rule.tail and isinstance(to, StructType) and len(block) >= to.size:
            to = _with_tail(reader, to, data, label)
        if math.prod(shape) * (to.size or 1) != len(block):
            raise KernelError(f"the kernel called {_name(signature)} with the wrong size for {label}")
        if not rule.flags & READS:
            data[:] = 0
        dtype = dtype_of(to) if to.size else np.dtype(np.uint8)
        is_one_struct = isinstance(to, StructType) and not shape
        if dtype is None or is_one_struct:
            type_ = to if is_one_struct else ArrayType(to, math.prod(shape))
            if excess := excess_of(type_):
                raise KernelError(f"{label} of {_name(signature)} points to a struct that is {excess}")
            values[label] = reader.decode(type_, data)
            if rule.flags & WRITES:
                encoded.append((label, type_, data, reader.decode(type_, data)))
        else:
            data.flags.writeable = bool(rule.flags & WRITES)
            values[label] = data.view(dtype).reshape(shape or 1)
    result = function(*values.values())
    for label, type_, data, before in encoded:
        _encode(module, data, Destination(type_, f"{label} of {_name(signature)}"), values[label], before)
    if signature.result.size:
        frame_bytes[: signature.result.size] = encode_result(module, signature, result)


def _with_tail(reader: ValueReader, struct: StructType, data: Bytes, label: str) -> StructType:
    """An image that 0.1.0 has built sends no flexible member."""
    members = reader.decode(struct, data, is_certain=False)
    del members[struct.fields[-1].name]
    whole = fitted(struct, members, label, may_omit=True)
    return struct if data.size == struct.size < whole.size else whole


def encode_result(module: LoadedModule, signature: Signature, result: object) -> bytearray:
    data = bytearray(signature.result.size)
    _encode(
        module,
        np.frombuffer(data, np.uint8),
        Destination(signature.result, f"the result of {_name(signature)}"),
        result,
    )
    return data


def _encode(module: LoadedModule, data: Bytes, place: Destination, value: Any, before: Any = UNSET) -> None:
    marshal = Marshal(module, data.size, may_borrow=False)
    marshal.data[:] = data
    marshal.store(place, value, before=before)
    data[:] = marshal.data
    module.returned.extend(marshal.holders)
