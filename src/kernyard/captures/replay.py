"""The one replayer: runs stored launches of any runtime through a Backend, and has them judged."""

from __future__ import annotations

import statistics
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

from kernyard.build.request import LOAD_OPTIONS, Files, identifiers
from kernyard.build.survey import survey
from kernyard.captures.opened import OpenTargets
from kernyard.captures.originals import Originals, device_of, load_own, signature_in
from kernyard.captures.programs import Company, has_thread_locals
from kernyard.captures.stored import C, StoredLaunch
from kernyard.errors import ArgumentError, BuildError, CaptureError, Error, KernelError, LoadError, listed
from kernyard.runtime.access import backend_of, image_of, load_image
from kernyard.runtime.backend import FLOAT_MODE
from kernyard.runtime.forked import calling, run_forked
from kernyard.runtime.handles import Handle
from kernyard.runtime.kernel import checked_timeout
from kernyard.runtime.module import Module
from kernyard.runtime.target import Target
from kernyard.runtime.walking import mapped
from kernyard.targets.registry import isolated_spec, language_of, place_of, traits_of
from kernyard.verdicts import replacements
from kernyard.verdicts.comparison import DEFAULT_TOLERANCE, Tolerance
from kernyard.verdicts.fitting import pair_parameters
from kernyard.verdicts.judge import Answer, Case, JudgedKernel, judge
from kernyard.verdicts.poison import poison
from kernyard.verdicts.replacements import Replacement, make_replacement
from kernyard.verdicts.second_look import ANOTHER_ANSWER, SETUP_HINT, judge_launch
from kernyard.verdicts.verdict import Reason, Verdict, verdict_of_error
from kernyard.verdicts.work_sizes import sizes_for

_THREAD_LOCALS = "its program has thread-local variables, of which the sandbox sets up 4 KiB for one thread"


@dataclass(frozen=True)
class ReplaySettings:
    target: str | Target | None = None  # None for the language's default, which survives a crash
    replacement: Replacement | None = None
    tolerance: Tolerance = DEFAULT_TOLERANCE
    connect_options: Mapping[str, Any] = field(default_factory=dict)
    is_trusted: bool = False  # whether the capture's sources are built without confinement
    repeat: int = 1  # how many runs a launch is timed over
    setup: tuple[str, ...] = ()  # the entries to call first, in each module that has them


def make_settings(
    target: str | Target | None,
    replacement: Files | None,
    tolerance: Tolerance,
    is_trusted: bool,
    options: Mapping[str, Any],
    repeat: int = 1,
    setup: str | Iterable[str] | None = None,
) -> ReplaySettings:
    """`options` are those of both `connect` and `Target.load`."""
    for_load = {name: value for name, value in options.items() if name in LOAD_OPTIONS}
    for_connect = {name: value for name, value in options.items() if name not in for_load}
    if for_load and replacement is None:
        raise ArgumentError(f"{', '.join(for_load)} would be for a replacement, but none is given")
    if isinstance(repeat, bool) or not hasattr(repeat, "__index__") or repeat < 1:
        raise ArgumentError(f"repeat is {repeat!r}, but must be a positive integer")
    made = None if replacement is None else make_replacement(replacement, for_load)
    return ReplaySettings(
        target, made, tolerance, for_connect, is_trusted, repeat, identifiers(setup, "setup")
    )


class LeftOut(NamedTuple):
    """Why a launch was not replayed."""

    error: Error
    is_misfit: bool = False  # the replacement may be meant for other kernels of the capture
    has_its_name: bool = False  # though it has a kernel of this one's name
    is_for_other_entry: bool = False  # of a routine of BLAS


class _LeftOutError(Exception):
    def __init__(self, left_out: LeftOut) -> None:
        self.left_out = left_out


def replay_all(
    settings: ReplaySettings, launches: Sequence[StoredLaunch], numbers: Iterable[int]
) -> Generator[tuple[StoredLaunch, Verdict | LeftOut], None, None]:
    """Those of the launches, in order. A crash or a time-out is a verdict, on any target.

    Where kernels run in this process, a forked copy of it replays them, and another goes on after a crash.
    """
    target, waiting = settings.target, deque(numbers)
    company = Company(map(launches.__getitem__, waiting), settings.setup)
    if target is None or not traits_of(target).in_this_process:
        with Replayer(settings, company) as replayer:
            yield from ((launch, replayer.replay(launch)) for launch in map(launches.__getitem__, waiting))
        return
    if isinstance(target, Target) and backend_of(target).is_exclusive:  # no copy of this process can use it
        options = {"timeout": target.timeout, **settings.connect_options}
        settings = replace(settings, target=target.spec, connect_options=options)

    def outcomes(rest: list[int]) -> Iterator[Verdict | LeftOut]:
        with Replayer(settings, company) as replayer:
            yield from (_without_handles(replayer.replay(launches[number])) for number in rest)

    while waiting:
        try:
            with closing(run_forked(outcomes(list(waiting)))) as items:
                for item in items:
                    yield launches[waiting.popleft()], item
        except KernelError as error:
            if not waiting:  # as in ky_fini
                raise
            yield launches[waiting.popleft()], verdict_of_error(error)


def _without_handles(outcome: Verdict | LeftOut) -> Verdict | LeftOut:
    """A Pointer cannot leave its process."""
    if not isinstance(outcome, Verdict) or not outcome.cost:
        return outcome
    result = mapped(outcome.cost.result, lambda _, value: None if isinstance(value, Handle) else value)
    return replace(outcome, cost=replace(outcome.cost, result=result))


class Replayer(OpenTargets):
    """Launches of one module share one load of it, so its state builds up as it did."""

    def __init__(self, settings: ReplaySettings, company: Company) -> None:
        super().__init__()
        self._settings = settings
        self._originals = self.enter_context(
            Originals(settings.is_trusted, settings.connect_options.get("timeout"), company, settings.setup)
        )

    def replay(self, launch: StoredLaunch) -> Verdict | LeftOut:
        """What the kernel or its build does wrong is a Verdict. Raises CaptureError for damage."""
        outcome = self._outcome(launch)
        if (
            isinstance(outcome, LeftOut)
            or launch.error
            or outcome.reason in (Reason.CORRECT, Reason.DOES_NOT_BUILD)
        ):
            return outcome
        if "is_swapped" in launch.details:  # so its outputs are not the original's
            return outcome
        if self._settings.replacement and ANOTHER_ANSWER not in outcome.message:
            return outcome
        return replace(outcome, message=f"{outcome.message}\n{self._why_not_itself(launch)}")

    def _why_not_itself(self, launch: StoredLaunch) -> str:
        parts = ["the original fails its own replay"]
        if not self._settings.replacement:
            with suppress(Error):  # it may have crashed as it was loaded
                if absent := image_of(self._own(launch, self._target(launch), False)).details.get("absent"):
                    parts.append(f"its program supplied {listed(absent, 4)}, which no capture holds")
        with suppress(Error):
            if "address" in launch.details and has_thread_locals(self._originals.request(launch).define):
                parts.append(_THREAD_LOCALS)
        parts += [SETUP_HINT] * (launch.language == C)
        return "; ".join(parts)

    def _outcome(self, launch: StoredLaunch) -> Verdict | LeftOut:
        try:
            kernel = self._kernel(launch)
            case = launch.case(kernel.own if launch.is_of_driver else None)
            poison(case.signature, case.arguments, 0, case.expected)
            try:
                answer = self._run(kernel, case)
            except (ArgumentError, CaptureError) as error:  # such as an integer that is out of range
                return LeftOut(error)
        except _LeftOutError as error:
            return error.left_out
        except (BuildError, LoadError, KernelError) as error:
            return verdict_of_error(error)
        verdict = self._timed(launch, case, self._judge(launch, case, answer))
        if verdict.reason is Reason.UNVERIFIED:
            return replace(
                verdict, message=f"{verdict.message}; when captured, {str(launch.error).splitlines()[0]}"
            )
        target = kernel.module.target
        if verdict.differences and FLOAT_MODE in launch.options.keys() - backend_of(target).launch_options:
            note = f"the program rounded in another way than {target.spec} can"
            return replace(verdict, message=f"{verdict.message}; {note}")
        return verdict

    def _run(self, kernel: JudgedKernel, case: Case) -> Answer:
        """With the work sizes that the user gave in place of those that were captured."""
        given, names = self._settings.connect_options, traits_of(kernel.module.target).work_sizes
        formulas = {name: given[name] for name in names if given.get(name) is not None}
        case = case.with_options(sizes_for(formulas, case.arguments.values))
        with calling(kernel.own.name, kernel.timeout):
            return kernel.run(case, is_measured=True)

    def _timed(self, launch: StoredLaunch, case: Case, verdict: Verdict) -> Verdict:
        """On another load of the module, so that the runs change no state that a later launch needs."""
        cost = verdict.cost
        if self._settings.repeat == 1 or not cost or cost.seconds is None or cost.instructions is not None:
            return verdict
        times = []
        try:
            kernel = self._kernel(launch, is_for_timing=True)
            for _ in range(self._settings.repeat):
                times.append(self._run(kernel, case).cost.seconds or 0.0)
        except Error as error:
            failure = verdict_of_error(error)
            return (
                replace(failure, message=f"after {len(times):,} timed runs: {failure.message}")
                if verdict.ok
                else verdict
            )
        return replace(verdict, cost=replace(cost, seconds=statistics.median(times)), times=tuple(times))

    def _judge(self, launch: StoredLaunch, case: Case, answer: Answer) -> Verdict:
        tolerance = self._settings.tolerance
        if case.slack is not None and tolerance == DEFAULT_TOLERANCE:  # as a check measured it
            return judge(case, answer, tolerance)
        original = self._originals.runner(launch)
        return judge_launch(replace(case, slack=None), answer, tolerance, original, launch.unchanged)

    def _timeout(self, launch: StoredLaunch, target: Target) -> float | None:
        """The user's; else the one that the launch ran into; else the target's default."""
        is_given = "timeout" in self._settings.connect_options or target.timeout != traits_of(target).timeout
        given = target.timeout if is_given else None
        return given or checked_timeout(launch.options.get("timeout")) or target.timeout

    def _target(self, launch: StoredLaunch) -> Target:
        """By default one for the language of the code, and there a device like the one that ran it."""
        chosen, replacement = self._settings.target, self._settings.replacement
        language: str | None = launch.language
        if replacement:  # text has no suffix, and is taken to be in the language of the target
            is_text = all(isinstance(file, bytes) for file in replacement.files)
            claimed = self.once(("language", language), partial(language_of, replacement.files, language))
            language = None if is_text and claimed == C else claimed
        usual = language if language and not launch.is_of_driver else launch.language
        spec = chosen or self.once(("spec", usual), lambda: isolated_spec(usual))
        traits, name = traits_of(spec), spec if isinstance(spec, str) else spec.spec
        is_bound = launch.is_of_driver and traits.language != launch.language
        if is_bound or language not in (None, traits.language):
            wanted = launch.language if is_bound else language
            code = replacement.request().label if replacement and not is_bound else launch.kernel
            error = ArgumentError(f"{code} runs on {place_of(str(wanted))}, not on {name}")
            raise _LeftOutError(LeftOut(error, is_misfit=replacement is not None))
        if isinstance(spec, Target):
            return spec
        return self.target(spec, {**self._settings.connect_options, **({} if chosen else device_of(launch))})

    def _kernel(self, launch: StoredLaunch, is_for_timing: bool = False) -> JudgedKernel:
        if not self._settings.replacement:  # with one, it may turn out not to be chosen
            _require_complete(launch)
        target, replacement = self._target(launch), self._settings.replacement
        module = (
            self._replacing(launch, target, replacement, is_for_timing)
            if replacement
            else self._own(launch, target, is_for_timing)
        )
        for name in set(self._settings.setup).difference(image_of(module).interface.setup):
            self.once(("setup", name), partial(self._require_entry, name, launch))
        limit = self._timeout(launch, target)
        kernel = self.once((module, launch.signature, limit), partial(self._choose, launch, module, limit))
        _require_complete(launch)
        return kernel

    def _require_entry(self, name: str, launch: StoredLaunch) -> None:
        """A module may lack an entry of `setup`, as long as some code of the replay has it."""
        for each in self._originals.company.firsts:
            with suppress(CaptureError, BuildError, LoadError):
                if each.language == C and name in survey(self._originals.request(each)).interface.setup:
                    return
        whose = "the replacement nor " * bool(self._settings.replacement)
        raise ArgumentError(
            f"setup: {name} is {'neither' if whose else 'not'} in {whose}the code of {launch.kernel}"
        )

    def _choose(self, launch: StoredLaunch, module: Module, timeout: float | None) -> JudgedKernel:
        image, replacement = image_of(module), self._settings.replacement
        asked = replacement.name if replacement else None
        if not replacement:
            signature_in(module, launch.kernel)
        try:
            own = replacements.choose_overload(image, asked, launch.signature)
            pair_parameters(launch.signature, own, is_same_code=not replacement)
        except ArgumentError as error:
            if replacement and (other := replacements.other_entry_for(image, asked, launch.kernel)):
                error = ArgumentError(f"{replacements.FOR_OTHER_ENTRY} {other}\n{error}")
                raise _LeftOutError(LeftOut(error, is_misfit=True, is_for_other_entry=True)) from None
            is_named = replacements.has_own_name(image, launch.kernel)
            raise _LeftOutError(LeftOut(error, replacement is not None, is_named)) from None
        return JudgedKernel(module, own, timeout, not replacement)

    def _own(self, launch: StoredLaunch, target: Target, is_for_timing: bool) -> Module:
        def load() -> Module:
            try:
                request = self._originals.request(launch)
            except CaptureError as error:
                raise _LeftOutError(LeftOut(error)) from None
            return load_own(target, request)

        return self.module((target, self._originals.company.key(launch), is_for_timing), load)

    def _replacing(
        self, launch: StoredLaunch, target: Target, replacement: Replacement, is_for_timing: bool
    ) -> Module:
        def build() -> Any:
            request, units = replacement.request(), launch.units_request(self._settings.is_trusted)
            request = units.around(request) if units else replace(request, setup=self._settings.setup)
            asked, names = replacement.name, [launch.kernel]
            return replacements.build_for_judging(backend_of(target), request, asked, names, launch.signature)

        code = launch.code_key if launch.is_of_driver else None
        image = self.once((target, launch.kernel, launch.prototype, code), build)
        imports = replacement.options.get("imports") or {}
        key = target, image.identity, code, is_for_timing
        return self.module(key, partial(load_image, target, image, imports))


def _require_complete(launch: StoredLaunch) -> None:
    if why := listed(launch.incomplete, 5, "; "):
        error = CaptureError(f"{launch.label} is incomplete, so it cannot be replayed: {why}")
        raise _LeftOutError(LeftOut(error))
