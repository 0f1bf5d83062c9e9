"""PyTorch's rules for a tensor that is used as an array. Nothing here imports PyTorch.

native/runtime/views.c takes the plain cases, and leaves all others to this.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import wraps
from typing import TYPE_CHECKING, Any, NamedTuple, ParamSpec, TypeVar

import numpy as np

from kernyard import _native
from kernyard.errors import ArgumentError

if TYPE_CHECKING:
    from numpy.typing import NDArray

_T = TypeVar("_T")
_P = ParamSpec("_P")


class TensorSource(NamedTuple):
    """What an array shows of a tensor."""

    tensor: Any
    resolved: Any = None  # a copy with the true values, if the tensor is a negated or conjugated view
    memory: NDArray[Any] | None = None  # and then the tensor's own memory


def imported_torch() -> Any:
    """None unless the program has imported it; until then there are no tensors."""
    torch = sys.modules.get("torch")
    return torch if hasattr(torch, "Tensor") else None


def is_tensor(value: object) -> bool:
    return (torch := imported_torch()) is not None and isinstance(value, torch.Tensor)


def require_plain(tensor: Any, path: str, may_be_on_device: bool = False) -> None:
    """Refuses a tensor whose values are not in strided memory of this process."""
    torch = imported_torch()
    if tensor.is_nested:
        problem = "is a nested tensor; pass a padded one, or its parts"
    elif tensor.layout != torch.strided:
        problem = f"has the layout {tensor.layout}, but must be dense; pass {path}.to_dense()"
    elif tensor.is_quantized:
        problem = f"is a quantized tensor; pass {path}.dequantize() or {path}.int_repr()"
    elif tensor.is_meta:
        problem = "is a meta tensor, which has no values"
    elif not (tensor.is_cpu or may_be_on_device):
        problem = f"is on the device {tensor.device}, but must be on the CPU; pass {path}.cpu()"
    elif type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        problem = (
            f"is a {type(tensor).__name__}, whose values only operators can reach; use kernel.torch_op()"
        )
    elif not _has_memory(tensor):
        problem = "has no memory of its own; within a transform such as torch.vmap, use kernel.torch_op()"
    else:
        return
    raise ArgumentError(f"{path} {problem}")


def _has_memory(tensor: Any) -> bool:
    try:
        return bool(tensor.data_ptr() > tensor.storage_offset() * tensor.element_size() or not tensor.numel())
    except (RuntimeError, ValueError):
        return False


def require_no_gradients(tensor: Any, path: str) -> None:
    if tensor.requires_grad and imported_torch().is_grad_enabled():
        raise ArgumentError(
            f"{path} requires gradients, which autograd cannot follow through a kernel; use "
            "kernel.torch_op(backward=...), or call under torch.no_grad()"
        )


def view_tensor(tensor: Any, path: str) -> NDArray[Any] | None:
    """It keeps the storage, even if the tensor is given another."""
    require_plain(tensor, path)
    require_no_gradients(tensor, path)
    alias = tensor.detach()
    if not (alias.is_neg() or alias.is_conj()):
        return _native.view_array(alias, TensorSource(tensor))
    resolved = alias.resolve_conj().resolve_neg()
    memory = _native.view_array(alias.conj() if alias.is_conj() else alias)
    return _native.view_array(resolved, TensorSource(tensor, resolved, memory))


def source_of(array: NDArray[Any]) -> TensorSource | None:
    """Of an array that `view_tensor` gave, or of a view of that."""
    base: object = array
    while isinstance(base, np.ndarray):
        base = base.base
    return base[1] if type(base) is tuple and isinstance(base[1], TensorSource) else None


def in_this_grad_mode(job: Callable[[], _T]) -> Callable[[], _T]:
    """For a job that another thread will run. Each thread has its own mode."""
    torch = imported_torch()
    return job if torch is None or torch.is_grad_enabled() else torch.no_grad()(job)


def untraced(function: Callable[_P, _T]) -> Callable[_P, _T]:
    """Keeps torch.compile out. It traces every function that a compiled one calls, and fails on our NumPy.

    It may also trace one twice, and fails if another thread has changed what that reads.
    """
    disabled: list[Callable[_P, _T]] = []  # made late, since that imports the compiler

    @wraps(function)
    def call(*args: _P.args, **kwargs: _P.kwargs) -> _T:
        if not disabled and "torch._dynamo" in sys.modules:
            disabled.append(imported_torch().compiler.disable(function))
        try:
            return (disabled[0] if disabled else function)(*args, **kwargs)
        finally:
            del args  # or a future's exception would hold that future

    return call


def from_array(array: NDArray[Any]) -> Any:
    """A tensor on the same memory. Raises TypeError if PyTorch lacks the dtype."""
    torch = imported_torch()
    if array.dtype.kind == "V" and array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)
