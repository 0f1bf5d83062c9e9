"""Module: what users hold of a loaded image."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, Self

from kernyard import _native
from kernyard.errors import ArgumentError, listed
from kernyard.runtime.copying import CopiedAsItself
from kernyard.runtime.kernel import Kernel
from kernyard.runtime.lifetime import Claim
from kernyard.runtime.loaded import LoadedModule
from kernyard.signature.limits import excess_of

if TYPE_CHECKING:
    from kernyard.runtime.structs import Globals, Struct
    from kernyard.runtime.target import Target

_OWN_ATTRIBUTES = frozenset(("close", "globals", "identity", "kernels", "new", "target"))


def _suggest(name: str, names: list[str]) -> str:
    from difflib import get_close_matches

    if near := get_close_matches(name, names, 3):
        return f"did you mean {', '.join(near)}?"
    return f"it has {listed(names) or 'none'}"


class Kernels(Mapping[str, Kernel]):
    """A module's kernels by name, each made when it is first asked for."""

    def __init__(self, module: Module, loaded: LoadedModule) -> None:
        self._module, self._loaded = module, loaded
        self._made: dict[str, Kernel] = {}

    def __getitem__(self, name: str) -> Kernel:
        if name not in self._made:
            signature = self._loaded.interface.signature(name)
            if signature is None:
                return self[self._full_name(str(name))]
            kind = self._loaded.session.backend.kernel_class(self._loaded.image) or Kernel
            self._made.setdefault(name, kind(self._module, self._loaded, signature, {}))
        return self._made[name]

    def _full_name(self, name: str) -> str:
        """Of the one function of C++ that answers to it. Raises KeyError."""
        from kernyard.signature import cxx  # not needed for C

        label = self._loaded.image.request.label
        if len(found := cxx.functions_named(name, self._loaded.interface.symbols)) > 1:
            choices = listed(found, 20, "; ")
            raise KeyError(f"{name} is ambiguous in {label}; choose with module[NAME] among: {choices}")
        if not found:
            raise KeyError(
                f"{label} has no kernel {name}; {_suggest(name, list(self))} (a static or inline function, "
                "a template's instance, or C++ beside C is offered only if it is named: "
                f"exports=[{name!r}], or --export)"
            )
        return found[0]

    def __iter__(self) -> Iterator[str]:
        return iter(self._loaded.interface.names)

    def __len__(self) -> int:
        return len(self._loaded.interface.names)

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (self._module, "kernels")

    def _ipython_key_completions_(self) -> list[str]:
        return list(self)

    def __repr__(self) -> str:
        return f"<kernels {', '.join(self)}>"


class Module(_native.Namespace, CopiedAsItself):
    """A loaded image. `module.name` and `module["name"]` give its kernels.

    It is unloaded by `close`, by a `with` block, or some time after nothing refers to it.
    """

    __module__ = "kernyard"

    def __init__(self, target: Target, loaded: LoadedModule) -> None:
        self._ky_attributes: dict[str, Kernel] = {}
        super().__init__(self._ky_attributes)
        self._ky_target, self._ky_loaded = target, loaded
        self._ky_kernels = Kernels(self, loaded)
        self._ky_owns_target = False
        claim = Claim(self, loaded.session.dropped_modules.append)
        claim.subject, loaded.owner = loaded, claim

    @property
    def target(self) -> Target:
        return self._ky_target

    @property
    def kernels(self) -> Mapping[str, Kernel]:
        """Every exported function, by name."""
        return self._ky_kernels

    @property
    def globals(self) -> Globals:
        """The global variables, to read and to assign by name."""
        from kernyard.runtime.structs import Globals

        return Globals(self._ky_loaded)

    @property
    def identity(self) -> Any:
        """What the target can prove about the loaded code; None unless it is an enclave."""
        with self._ky_loaded.session:
            return self._ky_loaded.instance.identify(self._ky_launch)

    def _ky_launch(self, launch: _native.RawLaunch) -> None:
        loaded = self._ky_loaded
        with loaded.session, loaded.lifetime.hold():
            loaded.session.run(loaded.instance.launch, launch)

    def new(self, struct_name: str, /, **members: Any) -> Struct:
        """A struct on the target, by its tag or typedef. Members that are left out are zero."""
        from kernyard.runtime.structs import new_struct

        loaded = self._ky_loaded
        structs = loaded.interface.structs
        type_ = structs.get(str(struct_name).removeprefix("struct ").removeprefix("union "))
        type_ = type_ or structs.get(str(struct_name).rpartition("::")[2])
        if type_ is None:
            raise ArgumentError(
                f"the module has no struct {struct_name}; {_suggest(str(struct_name), list(structs))}"
            )
        if excess := excess_of(type_):
            raise ArgumentError(f"{struct_name} cannot be made: it is {excess}")
        return new_struct(loaded, self, type_, members, struct_name)

    def close(self) -> None:
        """Waits for submitted calls, runs ky_fini and unloads the module."""
        session = self._ky_loaded.session
        if self._ky_owns_target and session.modules in ([], [self._ky_loaded]):
            session.close()
        else:
            session.unload(self._ky_loaded)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getitem__(self, name: str) -> Kernel:
        return self._ky_kernels[name]

    def __contains__(self, name: str) -> bool:
        return name in self._ky_kernels

    def __iter__(self) -> Iterator[str]:
        return iter(self._ky_kernels)

    def _ky_missing(self, name: str) -> Kernel:
        try:
            kernel = self._ky_kernels[name]
        except KeyError as error:
            raise AttributeError(error.args[0]) from None
        self._ky_attributes[name] = kernel
        return kernel

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Kernel: ...

    def __dir__(self) -> list[str]:
        return [*_OWN_ATTRIBUTES, *self._ky_kernels]

    def _ipython_key_completions_(self) -> list[str]:
        return list(self)

    def _repr_html_(self) -> str:
        from kernyard.runtime.notebook import as_html

        interface = self._ky_loaded.interface
        signatures = filter(None, map(interface.signature, interface.names))
        rows = ((x.name, f"cannot be called: {x.problem}" if x.problem else x.text) for x in signatures)
        return as_html(repr(self)[1:-1], "", ("kernel", "prototype"), rows, len(interface.names))

    def __reduce__(self) -> tuple[Any, ...]:
        from kernyard.runtime.pickling import reduce_module

        return reduce_module(self, self._ky_loaded, self._ky_owns_target)

    def __repr__(self) -> str:
        loaded = self._ky_loaded
        return f"<Module {loaded.image.request.label} on {loaded.session.settings.spec}>"
