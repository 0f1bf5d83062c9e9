"""Passes other libraries' arrays that are on an accelerator: where they lie if it can, or else as copies."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernyard.errors import ArgumentError
from kernyard.runtime.arrays import aligned_zeros
from kernyard.runtime.backend import Bytes, DeviceArray
from kernyard.runtime.handles import Buffer, Handle, Memory
from kernyard.runtime.overlaps import overlapping
from kernyard.runtime.session import Session
from kernyard.runtime.tensors import imported_torch, is_tensor
from kernyard.signature.model import PointerType, Signature

_OWN_KINDS = (np.ndarray, Handle, dict, list, tuple, str, bytes, type(None))


class DeviceArrays:
    """Those of one call. It replaces each in `arguments` by a Buffer or by a NumPy array."""

    def __init__(self, session: Session, signature: Signature, arguments: dict[str, Any]) -> None:
        self.options: dict[str, tuple[Any, ...]] = {}  # for the launch: what its arrays ask for, once each
        self.has_copies = False
        self._written: list[tuple[DeviceArray, Bytes]] = []
        found, written, tensors = dict[str, DeviceArray](), set[str](), []
        for label, parameter in signature.by_label.items():
            value = arguments.get(label)
            if not isinstance(parameter.type, PointerType) or isinstance(value, _OWN_KINDS):
                continue
            if (array := session.backend.device_array(value, label)) is None:
                continue
            found[label] = array
            if not parameter.type.const:
                if not array.is_writable:
                    raise ArgumentError(
                        f"{label} is read-only, but the kernel may write it; declare it const"
                    )
                written.add(label)
                tensors += [value] if is_tensor(value) else []
        for label, array in found.items():
            if array.move is None:
                memory = Memory(session, session.lifetime, array.address, _size(array), array.owner)
                arguments[label] = Buffer(memory, array.shape, array.dtype)
                for name, asked in array.options.items():
                    self.options[name] = tuple(dict.fromkeys((*self.options.get(name, ()), asked)))
        arguments |= self._copies({label: x for label, x in found.items() if x.move}, written)
        if tensors:
            imported_torch().autograd.graph.increment_version(tensors)

    def _copies(self, arrays: dict[str, DeviceArray], written: set[str]) -> dict[str, NDArray[Any]]:
        """They overlap as the arrays do."""
        copies = {}
        for group in overlapping(arrays, lambda x: (arrays[x].address, arrays[x].address + _size(arrays[x]))):
            start = min(arrays[label].address for label in group)
            memory = aligned_zeros(
                max(arrays[label].address + _size(arrays[label]) for label in group) - start
            )
            for label in group:
                array = arrays[label]
                data = memory[array.address - start :][: _size(array)]
                if array.move and data.size:
                    array.move(data, False)
                    self._written += [(array, data)] if label in written else []
                copies[label], self.has_copies = data.view(array.dtype).reshape(array.shape), True
        return copies

    def write_back(self) -> None:
        for array, data in self._written:
            if array.move:
                array.move(data, True)


def _size(array: DeviceArray) -> int:
    return math.prod(array.shape) * array.dtype.itemsize
