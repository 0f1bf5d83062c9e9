"""Target: where kernels run."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from kernyard.build.image import Image
from kernyard.build.request import Files, PathLike, Request, make_request
from kernyard.build.saved import saved_image
from kernyard.errors import ArgumentError, LoadError
from kernyard.runtime.arrays import as_array, require_room
from kernyard.runtime.backend import Backend, Capabilities, Settings
from kernyard.runtime.copying import CopiedAsItself
from kernyard.runtime.handles import Buffer, Memory, checked_layout
from kernyard.runtime.importer import ModuleImporter
from kernyard.runtime.loaded import LoadedModule
from kernyard.runtime.module import Module
from kernyard.runtime.scalars import refuse_masked
from kernyard.runtime.session import Session

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike


class Target(CopiedAsItself):
    """A place where kernels run, opened by `connect`. Several threads may share it."""

    __module__ = "kernyard"

    def __init__(
        self, backend: Backend, settings: Settings, reopen: Callable[[], Target] | None = None
    ) -> None:
        """`reopen` can be pickled, and connects in the same way again."""
        self._session, self._reopen = Session(backend, settings), reopen
        weakref.finalize(self, self._session.abandon)

    @property
    def spec(self) -> str:
        return self._session.settings.spec

    @property
    def capabilities(self) -> Capabilities:
        return self._session.backend.capabilities

    @property
    def threads(self) -> int:
        """How many threads one ky_parallel has at most."""
        return self._session.backend.threads

    @property
    def timeout(self) -> float | None:
        """Seconds per call, on a target that survives crashes."""
        return self._session.settings.timeout

    @property
    def generation(self) -> int:
        """How often the target has restarted."""
        return self._session.generation

    def load(
        self,
        files: Files,
        *,
        signatures: PathLike | None = None,
        exports: Iterable[str] | None = None,
        libraries: Iterable[PathLike] | None = None,
        include: Iterable[PathLike] | None = None,
        define: Mapping[str, object] | None = None,
        flags: Iterable[str] | None = None,
        imports: Mapping[str, Callable[..., Any]] | None = None,
    ) -> Module:
        """Builds the files if need be, and loads them as one module with state of its own.

        files: paths of C, C++ or assembly sources, headers, objects, archives or shared libraries; or
            the bytes of a binary or of a source; or one image from `kernyard build`.
        signatures: C declarations, as text or as the path of a header.
        exports: the functions to offer; by default every one that is not static or inline. It can
            name those too, and an overload or a template's instance, such as "dsp::sum<float, 2>".
        libraries: names or paths of libraries to link.
        include, define, flags: for the compiler.
        imports: a Python callable for each function that is declared but not defined.
        """
        if imports is not None and not (
            isinstance(imports, Mapping) and all(map(callable, imports.values()))
        ):
            raise ArgumentError("imports must be a dict from the names of C functions to callables")
        request = make_request(
            files,
            signatures=signatures,
            exports=exports,
            libraries=libraries,
            include=include,
            define=define,
            flags=flags,
            imports=imports,
        )
        return load_image(self, build_image(self, request), imports or {})

    def empty(self, shape: int | Iterable[int], dtype: DTypeLike) -> Buffer:
        """A Buffer of zeros."""
        lengths, item = checked_layout(shape, dtype)
        return Buffer(Memory.allocate(self._session, math.prod(lengths) * item.itemsize, self), lengths, item)

    def array(self, array: ArrayLike, dtype: DTypeLike | None = None) -> Buffer:
        """A Buffer with a copy of the array, in C order."""
        source = as_array(array, "the array")
        for i, row in enumerate(array) if isinstance(array, list | tuple) else ():
            refuse_masked(row, f"item {i} of the array")
        try:
            if source is not None and (dtype is not None or not source.flags.c_contiguous):
                size = source.size * np.dtype(source.dtype if dtype is None else dtype).itemsize
                require_room(size, self._session.backend.memory, "the array")
            source = np.asarray(array if source is None else source, dtype)
        except ArgumentError:
            raise
        except (TypeError, ValueError, OverflowError, SyntaxError, MemoryError) as error:
            raise ArgumentError(f"cannot make an array of that: {error}") from None
        buffer = self.empty(source.shape, source.dtype)
        buffer.write(source)
        return buffer

    def close(self) -> None:
        """Waits for submitted calls, unloads every module and frees the target."""
        self._session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        if kind is KeyboardInterrupt:
            self._session.interrupt()
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        if self._reopen is None or self._session.settings.traits.is_one_device:
            raise ArgumentError(
                f"what is on {self.spec} cannot be pickled: a board serves one connection at a time; "
                "call it from this process"
            )
        return self._reopen, ()

    def __repr__(self) -> str:
        return f"<Target {self.spec}{', closed' if self._session.is_closed else ''}>"


def build_image(target: Target, request: Request) -> Image:
    """The first half of `Target.load`."""
    session = target._session
    return saved_image(request, target.spec, session.settings.image_kind) or session.backend.build(request)


def load_image(target: Target, image: Image, imports: Mapping[str, Callable[..., Any]]) -> Module:
    """The second half of `Target.load`."""
    if missing := [each.name for each in image.interface.named_imports if each.name not in imports]:
        raise LoadError(f"{image.request.label} needs a Python function for {', '.join(missing)} in imports=")
    loaded = LoadedModule(target._session, image, dict(imports), ModuleImporter)
    module = Module(target, loaded)
    if not image.interface.graphs:
        target._session.load(loaded)
        return module
    from kernyard.runtime.models import fitting

    with fitting(image, target._session.backend.memory):
        target._session.load(loaded)
    return module
