"""Replays launches of C functions, and of entries that TVM compiled."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NoReturn

from kernyard.build.request import Request
from kernyard.captures.code import request_of
from kernyard.captures.reader import Launch
from kernyard.captures.replay import ReplaySettings, UnrelatedLaunchError, fitting, judge
from kernyard.captures.store import expect, reading
from kernyard.errors import BuildError, CaptureError, KernelError, LoadError
from kernyard.intercept.opencl import is_opencl
from kernyard.runtime.backend import Cost
from kernyard.runtime.forked import calling
from kernyard.runtime.kernel import Kernel
from kernyard.runtime.module import Module
from kernyard.runtime.target import Target
from kernyard.targets.registry import connect
from kernyard.verdicts import replacements
from kernyard.verdicts.verdict import Verdict, verdict_of_error


def open_replayer(settings: ReplaySettings) -> CReplayer:
    return CReplayer(settings)


class CReplayer:
    """Launches of one module share one load of it, so its state builds up as it did."""

    def __init__(self, settings: ReplaySettings) -> None:
        self._settings = settings
        self._targets: dict[str, Target] = {}
        self._modules: dict[object, Module | BuildError | LoadError] = {}
        self._replacements = replacements.LoadedReplacements()

    def replay(self, launch: Launch) -> Verdict:
        arguments = launch.arguments()
        try:
            kernel = _with_options(self._kernel(launch), launch)
            with calling(kernel.name, kernel._timeout or None):
                cost = _call(launch, kernel, list(arguments.values()))
        except (BuildError, LoadError, KernelError) as error:
            return verdict_of_error(error)
        return judge(launch, arguments, cost, self._settings.tolerance, has_result=launch.result is not None)

    def _target(self, launch: Launch) -> Target:
        chosen, options = self._settings.target, dict(self._settings.connect_options)
        if isinstance(chosen, Target):
            return chosen
        spec = chosen or ("opencl" if launch.device.startswith("opencl") else "sandbox")
        if spec.startswith("opencl"):
            options.setdefault("isolate", True)
        if spec not in self._targets:
            self._targets[spec] = connect(spec, **options)
        return self._targets[spec]

    def _kernel(self, launch: Launch) -> Kernel:
        target, replacement = self._target(launch), self._settings.replacement
        is_opencl_code = is_opencl(replacement) if replacement else launch.device.startswith("opencl")
        if is_opencl_code and not target.spec.startswith("opencl"):
            raise UnrelatedLaunchError(f"OpenCL C runs on an OpenCL device, not on {target.spec}")
        if not replacement and not is_opencl_code and target.spec.startswith("opencl"):
            raise UnrelatedLaunchError(f"{launch.kernel} is a C function, which {target.spec} cannot run")
        if replacement is None:
            is_built = "build" in launch._details
            key = (target, launch._files, repr(launch._details["build"]) if is_built else launch.kernel)
            module = self._module(key, lambda: _load_own(target, request_of(launch)))
            if launch.kernel not in module:
                raise LoadError(f"the captured code has no kernel {launch.kernel}")
            return module[launch.kernel]
        originals = {launch.kernel: launch._signature} if launch._signature else {}
        module = self._module(
            (target, launch.prototype), lambda: self._replacements.load(target, replacement, originals)
        )
        image = module._ky_loaded.image
        with fitting(launch, replacement, image.interface.names):
            signature = replacements.choose_replacement(image, replacement.name, launch.kernel)
            if launch._signature is not None:
                replacements.require_match(launch._signature, signature)
        return module[signature.name]

    def _module(self, key: object, load: Callable[[], Module]) -> Module:
        if key not in self._modules:
            try:
                self._modules[key] = load()
            except (BuildError, LoadError) as error:
                self._modules[key] = error
        if isinstance(found := self._modules[key], Exception):
            raise found.with_traceback(None)
        return found

    def close(self) -> None:
        for module in self._modules.values():
            if isinstance(module, Module):
                module.close()
        for target in self._targets.values():
            target.close()


def _load_own(target: Target, request: Request) -> Module:
    def missing(*_: object) -> NoReturn:
        raise CaptureError("the kernel calls a Python import, which no capture holds; give a replacement")

    try:
        image = target._build(request)
    except BuildError:  # the flags may be for another processor than this target's
        portable = tuple(flag for flag in request.flags if not flag.startswith("-m"))
        if portable == request.flags:
            raise
        image = target._build(replace(request, flags=portable))
    return target._load_image(image, dict.fromkeys(request.imports, missing))


def _with_options(kernel: Kernel, launch: Launch) -> Kernel:
    """Such as work sizes; and the time limit that it ran into, if the target has none."""
    target = kernel.module.target
    known = {*target._session.backend.launch_options, *(["timeout"] if target.timeout is None else [])}
    with reading(launch._file.path):
        options = expect(launch._details.get("options", {}), dict, "options")
    return kernel.options(**{name: value for name, value in options.items() if name in known})


def _call(launch: Launch, kernel: Kernel, values: list[Any]) -> Cost:
    signature = kernel._signature
    if launch.kind == "c" and len(values) == len(signature.parameters):
        return kernel.measure(*replacements.fit_arguments(values, signature))
    places = replacements.match_tensors(values, signature, launch.prototype)
    in_order = next((i for i, place in enumerate(places) if i != place), len(places))
    named = {
        signature.labels[place]: value
        for place, value in zip(places[in_order:], values[in_order:], strict=True)
    }
    return kernel.measure(*values[:in_order], **named)
