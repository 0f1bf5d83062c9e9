"""Kernel: an exported function. Its common calls never leave C; see native/runtime/caller.c.

So the binder in Python, which is slow to import, is imported only by the calls that need it.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING, Any, Literal, Self, overload

import numpy as np

from kernyard import _native
from kernyard._native import RawLaunch
from kernyard.errors import ArgumentError, KernelError, TargetError
from kernyard.runtime import hooks, libraries
from kernyard.runtime.backend import FLOAT_MODE, Cost
from kernyard.runtime.copying import CopiedAsItself
from kernyard.runtime.handles import Handle, hold_all
from kernyard.runtime.lifetime import Lifetime
from kernyard.runtime.loaded import CLOSED, LoadedModule
from kernyard.runtime.plan import make_plan
from kernyard.runtime.scalars import shown
from kernyard.runtime.tensors import imported_torch, in_this_grad_mode, untraced
from kernyard.signature.model import Scalar, Signature, Type, Void
from kernyard.signature.rules import keywords_of, may_be_omitted

if TYPE_CHECKING:
    from concurrent.futures import Future

    from kernyard.runtime.binder import Binding
    from kernyard.runtime.module import Module


def checked_timeout(timeout: object) -> float | None:
    if timeout is None:
        return None
    if isinstance(timeout, bool) or not isinstance(timeout, int | float) or not timeout > 0:
        raise ArgumentError(f"timeout is {shown(timeout)}, but must be a positive number of seconds, or None")
    return None if timeout == math.inf else float(min(timeout, 1e9))


class Kernel(_native.Caller, CopiedAsItself):
    """An exported function of a Module. Call it as in C, or by keyword.

    A call returns the C result, followed by the KY_OUT arguments that were left out.
    """

    __module__ = "kernyard"

    def __init__(
        self, module: Module, loaded: LoadedModule, signature: Signature, options: Mapping[str, Any]
    ) -> None:
        self._module, self._loaded, self._signature, self._options = module, loaded, signature, options
        self._timeout = options.get("timeout", loaded.session.settings.timeout) or 0.0
        self._keeps_gil = not options.get("release_gil", True)
        # Any other result may point to memory that the next launch changes.
        has_plain_result = isinstance(signature.result, Void | Scalar)
        self._may_pipeline = has_plain_result and loaded.session.backend.has_pipeline
        self._operators: dict[object, object] = {}  # by their backward
        is_graph = signature.name in loaded.interface.graphs and signature == loaded.interface.signature(
            signature.name
        )
        self._graph = loaded.interface.graphs[signature.name] if is_graph else ""  # of a model's function
        self.__name__ = self.__qualname__ = signature.name
        self.__doc__ = _documentation(signature)
        number = loaded.interface.export_numbers.get(signature.name, 0)
        plan = None if options.get(FLOAT_MODE) is not None else make_plan(signature, loaded.interface)
        self._prepare(loaded, signature.name, number, self._timeout, self._keeps_gil, options, plan)

    @property
    def name(self) -> str:
        return self._signature.name

    @property
    def prototype(self) -> str:
        """The C declaration."""
        return self._signature.text

    @property
    def module(self) -> Module:
        return self._module

    @overload
    def options(self, *, outputs: Literal["numpy"] = ..., **options: Any) -> Self: ...
    @overload
    def options(self, *, outputs: Literal["like"], **options: Any) -> Kernel: ...
    def options(self, **options: Any) -> Kernel:
        """The same kernel with other per-call options.

        `timeout` is in seconds, or None for no limit. `release_gil=False` makes a tiny kernel
        cheaper to call, and holds up other Python threads while it runs. With `outputs="like"`,
        allocated outputs are of the first array argument's library.
        """
        known = {"outputs", "timeout", "release_gil", *self._loaded.session.backend.launch_options}
        for name in options.keys() - known:
            raise ArgumentError(f"options has no {name} on this target; it has {', '.join(sorted(known))}")
        if "timeout" in options:
            options["timeout"] = checked_timeout(options["timeout"])
        if not isinstance(release_gil := options.get("release_gil"), int | np.bool_ | None):
            raise ArgumentError(f"release_gil is {shown(release_gil)}, but must be True or False")
        if (mode := options.get(FLOAT_MODE)) is not None and (type(mode) is not int or not 0 <= mode < 16):
            raise ArgumentError(f"{FLOAT_MODE} is {shown(mode)}, but must be an integer from 0 to 15")
        options = {**self._options, **options}
        if not isinstance(outputs := options.get("outputs", "numpy"), str) or outputs not in (
            "numpy",
            "like",
        ):
            raise ArgumentError(f"outputs is {shown(outputs)}, but must be 'numpy' or 'like'")
        kind = _LikeKernel if outputs == "like" else Kernel
        return kind(self._module, self._loaded, self._signature, options)

    def torch_op(self, backward: Callable[..., Any] | None = None) -> Any:
        """A `torch.library` operator that is called like the kernel, and that torch.compile can trace.

        `backward` is a kernel or a function that gives the gradients; see docs/pytorch.md.
        """
        from kernyard.runtime.operators import make_operator  # imports PyTorch

        if not callable(backward) and backward is not None:
            raise ArgumentError(f"backward is {shown(backward)}, but must be a kernel or a function")
        if backward not in self._operators:
            gradients = backward._by_keyword() if isinstance(backward, Kernel) else backward
            self._operators[backward] = make_operator(
                self._by_keyword(), gradients, (self.torch_op, (backward,))
            )
        return self._operators[backward]

    def _by_keyword(self) -> Any:
        from kernyard.runtime.schemas import Schema

        pairs = self._signature.by_label.items()
        signature = replace(self._signature, parameters=tuple(replace(p, name=label) for label, p in pairs))
        return Schema(Kernel(self._module, self._loaded, signature, self._options), signature)

    @untraced
    def measure(self, /, *args: Any, **kwargs: Any) -> Cost:
        """Calls the kernel once, and returns its result with what the kernel alone cost."""
        with self._loaded.session:
            return self._bind_job(args, kwargs, is_measured=True)()

    def submit(self, /, *args: Any, **kwargs: Any) -> Future[Any]:
        """Checks the arguments and queues the call, behind all others of this target.

        Its arrays are borrowed until the future is done.
        """
        loaded = self._loaded
        session = loaded.session
        lifetime, port = loaded.lifetime, loaded.port
        if session.is_cut or session.backend.is_down or not (port or loaded.is_open):
            with session:  # restarts it, or says that it is closed
                lifetime, port = loaded.lifetime, loaded.port
        if self._may_pipeline and port and not hooks.active and (launch := self._bind(*args, **kwargs)):
            return session.queue.submit((self, launch, lifetime, port), launch.size)
        job = in_this_grad_mode(self._bind_job(args, kwargs, is_measured=False, is_for_later=True))

        def run() -> Any:
            if lifetime.is_alive:
                with session:
                    if lifetime.is_alive:
                        return job().result
            raise self._not_run(lifetime)

        return session.queue.submit(run)

    def _not_run(self, lifetime: Lifetime) -> TargetError:
        if lifetime.fate == CLOSED:
            return TargetError(f"{self.name} was not run: its module was closed")
        return TargetError(f"{self.name} was not run: its place in the queue {lifetime.fate}")

    @untraced
    def _call(self, /, *args: Any, **kwargs: Any) -> Any:
        with self._loaded.session:
            return self._bind_job(args, kwargs, is_measured=False)().result

    @untraced
    def _bind_job(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], is_measured: bool, is_for_later: bool = False
    ) -> Callable[[], Cost]:
        """Binds a call. What it returns must be run inside the session."""
        self._loaded.instance  # noqa: B018  (raises if the module is closed)
        interceptors = hooks.active
        if self._graph:
            from kernyard.runtime import models

            args, kwargs = models.flattened(models.read_graph(self._graph), self._signature, args, kwargs)
        is_plain = not interceptors and not (self._graph and is_measured)
        if is_plain and (plain := self._bind(*args, **kwargs)) is not None:
            plain.is_measured = is_measured
            return partial(self._run, plain, plain.objects, partial(self._collect, plain))
        from kernyard.runtime.binder import Binding
        from kernyard.runtime.tensor_binding import TensorBinding

        bind = partial(
            TensorBinding if imported_torch() else Binding, self._loaded, self._signature, args, kwargs
        )
        binding = bind()
        if is_for_later and binding.has_copies:  # they would miss what earlier launches write
            return lambda: self._run_binding(bind(), is_measured, interceptors)
        return partial(self._run_binding, binding, is_measured, interceptors)

    def _run_binding(
        self, binding: Binding, is_measured: bool, interceptors: Sequence[hooks.Interceptor]
    ) -> Cost:
        launch = binding.launch
        launch.timeout, launch.keeps_gil = self._timeout, self._keeps_gil
        launch.is_measured, launch.options = is_measured, binding.options(self._options)
        job: Callable[[], Cost] = partial(self._run, launch, binding.marshal.holders, binding.finish)
        if self._graph and (in_steps := self._in_steps(binding, job, interceptors)):
            job, interceptors = in_steps, ()
        for interceptor in reversed(interceptors):
            job = partial(interceptor, self, binding, job)
        try:
            with self._loaded.lifetime.hold():  # an interceptor may read the result after the launch
                return job()
        finally:
            binding.marshal.holders.clear()  # a traceback must not keep callbacks lent

    def _in_steps(
        self, binding: Binding, run_whole: Callable[[], Cost], interceptors: Sequence[hooks.Interceptor]
    ) -> Callable[[], Cost] | None:
        """For a model's function, if its operators can be launched one by one. Hooks then see only those."""
        from kernyard.runtime import models
        from kernyard.runtime.binder import Binding

        loaded, graph, is_measured = self._loaded, models.read_graph(self._graph), binding.launch.is_measured
        if not (interceptors or is_measured) or (operators := models.operators_of(graph, loaded)) is None:
            return None

        @cache
        def kernel_of(signature: Signature) -> Kernel:
            return Kernel(self._module, loaded, signature, self._options)

        def operate(signature: Signature, values: Sequence[Any], is_watched: bool) -> Cost:
            bound = Binding(loaded, signature, values, {})
            return kernel_of(signature)._run_binding(bound, is_measured, interceptors if is_watched else ())

        def run() -> Cost:
            whole = None if interceptors else run_whole()
            with hold_all(loaded.lifetime, binding.marshal.holders):
                costs = models.Stepper(graph, loaded, self._signature, binding).run(
                    operators, operate, not whole
                )
                return models.with_profile(whole or Cost(binding.finish()), costs if is_measured else None)

        return run

    def _run(self, launch: RawLaunch, holders: Sequence[object], finish: Callable[[], Any]) -> Cost:
        with hold_all(self._loaded.lifetime, holders):
            cost = self._launch(launch, holders)
            return replace(cost, result=finish()) if cost else Cost(finish())

    @untraced
    def _launch(self, launch: RawLaunch, holders: Sequence[object]) -> Cost | None:
        """Inside the gate, with the lifetimes held. C calls it too, where there is no Port."""
        session = self._loaded.session
        try:
            session.free_dropped()
            cost = session.run(self._loaded.instance.launch, launch)
        except BaseException as error:
            self._review(launch, error, holders)
        self._review(launch, None, holders)
        return cost

    def _review(self, launch: RawLaunch, error: BaseException | None, holders: Sequence[object]) -> None:
        """Sees to what a launch left behind, then raises `error` if there is one."""
        session = self._loaded.session
        if error is not None:
            session.notice(error)
            if self._graph and type(error) is KernelError and "out of memory" in str(error):
                from kernyard.runtime.models import describe_needs, read_graph

                error = KernelError(f"{error}; {describe_needs(read_graph(self._graph))}; raise memory=")
        try:
            if not session.backend.is_down and any(
                isinstance(each, Handle) and each._ky_is_struct for each in holders
            ):
                from kernyard.runtime.structs import review_structs

                review_structs(launch, holders, self._signature.labels)
        finally:
            if error is not None:
                try:
                    raise error
                finally:
                    del error  # or the traceback would hold itself, and with it the arguments

    @untraced
    def _read(self, launch: RawLaunch, type_: Type, data: bytes, old: Any = None) -> Any:
        """A value that a launch has left, and that C cannot convert. It takes the place of `old`."""
        from kernyard.runtime.changes import Changes
        from kernyard.runtime.decode import ValueReader

        reader = ValueReader(self._loaded, launch.objects, launch)
        return Changes(reader, np.frombuffer(data, np.uint8), b"", {}).applied(type_, 0, old)

    @property
    def __signature__(self) -> inspect.Signature:
        keywords = keywords_of(self._signature)
        last_unnamed = max((i for i, name in enumerate(keywords) if name is None), default=-1)
        parameters = [
            inspect.Parameter(
                (name or label).replace("$", "_"),
                inspect.Parameter.POSITIONAL_ONLY
                if i <= last_unnamed
                else inspect.Parameter.POSITIONAL_OR_KEYWORD,
                default=... if may_be_omitted(self._signature, i) else inspect.Parameter.empty,
            )
            for i, (name, label) in enumerate(zip(keywords, self._signature.labels, strict=True))
            if not self._signature.parameters[i].is_length
        ]
        return inspect.Signature(parameters, __validate_parameters__=False)  # C may put `n` first

    def __reduce__(self) -> tuple[Any, ...]:
        return _kernel_of, (self._module, self.name, dict(self._options))

    def _repr_html_(self) -> str:
        from kernyard.runtime.notebook import as_html

        return as_html(f"Kernel {self.name} on {self._loaded.session.settings.spec}", str(self.__doc__))

    def __repr__(self) -> str:
        return f"<Kernel {self._signature.text} on {self._loaded.session.settings.spec}>"


class _LikeKernel(Kernel):
    """One with `outputs="like"`."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._may_pipeline = False  # there C makes the result
        self._keywords = list(filter(None, keywords_of(self._signature)))

    def _converter(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> libraries.Converter | None:
        by_keyword = (kwargs[name] for name in self._keywords if name in kwargs)
        try:
            return libraries.converter_for(
                libraries.first_array((*args, *by_keyword)), self._module.target.array
            )
        except ArgumentError as error:
            raise ArgumentError(f"{self.name}: {error}") from None

    @untraced
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        convert = self._converter(args, kwargs)
        return libraries.converted(super().__call__(*args, **kwargs), convert)

    def _bind_job(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], is_measured: bool, is_for_later: bool = False
    ) -> Callable[[], Cost]:
        convert = self._converter(args, kwargs)
        job = super()._bind_job(args, kwargs, is_measured, is_for_later)
        return lambda: replace(cost := job(), result=libraries.converted(cost.result, convert))


def _kernel_of(module: Module, name: str, options: Mapping[str, Any]) -> Kernel:
    return module[name].options(**options) if options else module[name]


def _documentation(signature: Signature) -> str:
    lines = [signature.text, ""]
    if signature.problem:
        return "\n".join([*lines, f"It cannot be called: {signature.problem}."])
    omitted = [
        (p.out, signature.labels[i])
        for i, p in enumerate(signature.parameters)
        if may_be_omitted(signature, i)
    ]
    if inferred := [label for is_output, label in omitted if not is_output]:
        lines.append(f"Inferred from the arrays if left out: {', '.join(inferred)}.")
    if outputs := [label for is_output, label in omitted if is_output]:
        after = "" if isinstance(signature.result, Void) else " after the result"
        lines.append(f"Allocated and returned{after} if left out: {', '.join(outputs)}.")
    return "\n".join(lines).strip()
