"""Runs a launch's own code for the judge: beside the program, on a target that survives its crash."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn

from kernyard.build.request import Request
from kernyard.captures.code import built_portably, request_of
from kernyard.captures.opened import OpenTargets
from kernyard.captures.programs import Company
from kernyard.captures.stored import StoredLaunch
from kernyard.errors import CaptureError, LoadError
from kernyard.runtime.access import build_image, image_of, load_image
from kernyard.runtime.backend import is_muted
from kernyard.runtime.hooks import is_unwatched
from kernyard.runtime.module import Module
from kernyard.runtime.target import Target
from kernyard.signature.model import Signature
from kernyard.targets.registry import isolated_spec
from kernyard.verdicts.judge import Case, JudgedKernel, outputs_of
from kernyard.verdicts.second_look import RunOriginal

_FIRST_TIMEOUT = 600.0
_LEAST_TIMEOUT, _SLOWEST = 10.0, 20  # for later runs: in seconds, and in times the first


class Originals(OpenTargets):
    """It has targets of its own, since altered arguments may crash one and so lose its modules' state."""

    def __init__(
        self,
        is_trusted: bool,
        timeout: float | None = None,
        company: Company | None = None,
        setup: tuple[str, ...] = (),
    ) -> None:
        """`is_trusted` says whether captured sources are built without confinement."""
        super().__init__()
        self._is_trusted, self._timeout = is_trusted, timeout or _FIRST_TIMEOUT
        self.company, self._setup = company or Company(), setup

    def request(self, launch: StoredLaunch) -> Request:
        """What builds its code. Raises CaptureError."""
        return replace(own_request(launch, self._is_trusted, self.company), setup=self._setup)

    def runner(self, launch: StoredLaunch) -> RunOriginal:
        key, request = self.company.key(launch), partial(self.request, launch)
        run = self.runner_of(key, request, launch.kernel, launch.language, device_of(launch))

        def run_if_complete(case: Case) -> Mapping[str, Any]:
            if launch.incomplete:
                raise CaptureError(launch.incomplete[0])
            return run(case)

        return run_if_complete

    def runner_of(
        self,
        key: object,
        request: Callable[[], Request],
        kernel: str,
        language: str,
        options: Mapping[str, Any],
    ) -> RunOriginal:
        """For one launch. Its code is loaded once for each `key`, when it is first needed.

        Altered arguments may make it loop, so its first run sets a time limit for the others.
        """
        limited: list[JudgedKernel] = []

        def load() -> Module:
            return load_own(self.target(isolated_spec(language), options), request())

        def run(case: Case) -> Mapping[str, Any]:
            with ExitStack() as quiet:
                for variable in (is_muted, is_unwatched):
                    quiet.callback(variable.reset, variable.set(True))
                if limited:
                    return outputs_of(case, limited[0].run(case))
                module = self.module(key, load)
                own, start = signature_in(module, kernel), time.monotonic()
                answer = JudgedKernel(module, own, self._timeout, is_original=True).run(case)
                limit = min(max(_LEAST_TIMEOUT, _SLOWEST * (time.monotonic() - start)), self._timeout)
                limited.append(JudgedKernel(module, own, limit, is_original=True))
                return outputs_of(case, answer)

        return run


def device_of(launch: StoredLaunch) -> dict[str, Any]:
    """The options of `connect` that ask for a device like the one that ran it."""
    return {"prefer": launch.device} if launch.is_of_driver else {}


def signature_in(module: Module, kernel: str) -> Signature:
    if (signature := image_of(module).interface.signature(kernel)) is None:
        raise LoadError(f"the captured code has no kernel {kernel}")
    return signature


def own_request(launch: StoredLaunch, is_trusted: bool, company: Company | None = None) -> Request:
    """What builds the code that was captured. Raises CaptureError."""
    return launch.units_request(is_trusted) or request_of(launch, is_trusted, company)


def load_own(target: Target, request: Request) -> Module:
    def missing(*_: object) -> NoReturn:
        raise CaptureError("the kernel calls a Python import, which no capture holds; give a replacement")

    image = built_portably(partial(build_image, target), request)
    return load_image(target, image, dict.fromkeys(request.imports, missing))
