"""Counterexamples: the inputs on which candidates fail, as the launches of one capture."""

from __future__ import annotations

import os
import warnings
import weakref
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from kernyard.build import cache
from kernyard.captures import store
from kernyard.captures.code import Code, store_code
from kernyard.captures.reader import Launch
from kernyard.captures.writing import record_for, record_like, write_case
from kernyard.checking.candidates import Bundle
from kernyard.checking.dispatch import run_one
from kernyard.checking.examine import CheckWarning, Job
from kernyard.checking.target import Setup, task_target
from kernyard.errors import CaptureError, Error
from kernyard.runtime.access import backend_of
from kernyard.targets.registry import traits_of
from kernyard.verdicts.judge import Case
from kernyard.verdicts.verdict import Verdict

_FACTS = {"holds": "failures of a check"}  # in the manifest of a capture that the next check may replace


class Folder:
    """A capture for failures. Without a path it is a temporary one, which lasts as long as this does."""

    def __init__(self, path: str | None, inputs: Sequence[str] = ()) -> None:
        if path is None:
            weakref.finalize(self, cache.remove, path := cache.make_work_directory())
        is_replaced = False
        with suppress(CaptureError):
            is_replaced = _FACTS.items() <= store.read_manifest(path).items()
        if store.is_capture(path) and not is_replaced:
            raise CaptureError(f"{path} holds a capture that no check wrote; choose another directory")
        self.path = store.create(path, _FACTS, is_replaced, inputs)
        store.close(self.path, _FACTS)  # each launch is whole once it is there


@dataclass
class Failures:
    """Writes each with the reference's code: that of its launch among the `captured`, or else `reference`."""

    folder: Folder | None
    job: Job
    captured: Mapping[str, Launch]  # by label
    reference: Bundle | None
    executor: Executor
    _code: Code | None = None  # of the reference, once it is stored
    _launches: dict[int, Launch] = field(default_factory=dict)  # by input, which candidates may share

    def add(self, verdict: Verdict) -> Verdict:
        """With its counterexample, if it has failed on one of these inputs."""
        if verdict.input is None or verdict.input >= len(self.job.cases):
            return verdict
        if verdict.input not in self._launches:
            try:
                self._launches[verdict.input] = self._write(self.job.cases[verdict.input])
            except (OSError, Error) as error:
                cause = getattr(error, "strerror", None) or error
                warnings.warn(f"a failing input could not be written: {cause}", CheckWarning, stacklevel=2)
                return verdict
        return replace(verdict, counterexample=self._launches[verdict.input])

    def _write(self, case: Case) -> Launch:
        folder = self.folder = self.folder or Folder(None)
        launch = Launch(write_case(folder.path, self._record(folder.path, case), case, len(self._launches)))
        weakref.finalize(launch, id, folder)  # which is so kept for as long as the launch is
        return launch

    def _record(self, directory: str, case: Case) -> Mapping[str, Any]:
        """What the launch's record starts as."""
        if self.captured:
            return record_like(directory, self.captured[case.size])
        code = self._code = self._code or self._store_code(directory)
        setup = self.job.setup.for_reference
        language = traits_of(setup.target).language
        return record_for(case.signature, language, setup.spec, code.files, code.details)

    def _store_code(self, directory: str) -> Code:
        if self.reference is None:
            return Code(details={"no_code": "the check's reference was a Python function"})
        code, files = run_one(self.executor, _gather_code, self.job.setup.for_reference, self.reference)
        for contents in files:
            store.store_file(directory, contents)
        return code  # type: ignore[no-any-return]


def _gather_code(setup: Setup, bundle: Bundle) -> tuple[Code, list[bytes]]:
    """A task: the reference as a capture holds it, and the contents of its files."""
    with task_target(setup) as opened, cache.work_directory() as scratch:
        os.mkdir(files := os.path.join(scratch, store.FILES))
        code = store_code(scratch, opened.build(bundle).image, backend_of(opened.target))
        return code, [path.read_bytes() for path in Path(files).iterdir()]
