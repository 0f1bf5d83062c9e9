"""Compiles the sources of a request. Where there are several, each goes through the cache by itself."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from kernyard.build import cache, declarations, sanitizing
from kernyard.build.declarations import Preprocessed
from kernyard.build.entries import cached
from kernyard.build.inputs import Binary, Source, read_binary
from kernyard.build.languages import BY_NAME, CXX_20
from kernyard.build.request import Request
from kernyard.build.toolchain import Toolchain, in_parallel, processor_for
from kernyard.build.watched import Watched
from kernyard.errors import BuildError

OBJECT = "object.o"
_TEXT, _NOTES = "preprocessed", "notes.json"


@dataclass(frozen=True)
class Compiled:
    source: Source  # with the language that it compiled in
    flags: tuple[str, ...]  # those that chose its dialect
    binary: Binary
    text: Preprocessed | None
    ending: str = ""  # the lines after its own, which point to functions that no other object could name
    picked: Mapping[str, str] = field(default_factory=dict)  # those functions' symbols, by name


def is_sources_fault(error: BuildError) -> bool:
    """As opposed to the machine's, or a limit that was reached."""
    return not isinstance(error, cache.MachineError) and re.search(r"\berror\b", str(error)) is not None


class SourceCompiler:
    """Of one build. `work` is its directory."""

    reads_prototypes = True  # so it starts on them while the compiler is busy

    def __init__(
        self, request: Request, toolchain: Toolchain, work: str, watched: Watched, count: int
    ) -> None:
        self._request, self._toolchain, self._work, self._watched = request, toolchain, work, watched
        self._is_cached = count > 1 and not request.is_disposable
        folders = {os.path.dirname(x) for x in request.files if isinstance(x, str) and request.confinement}
        options = replace(request, files=(), exports=None, signatures=None, declared=None)
        self._key = options, sorted(folders), processor_for(request.flags), toolchain.identity

    def step(self, key: object, make: Callable[[str, Toolchain], Any]) -> tuple[str, Any]:
        """The folder that `make` has filled, now or earlier, and what it returned, as from JSON."""
        if not self._is_cached:
            return (folder := mkdtemp(dir=self._work)), make(folder, self._toolchain)

        def make_noted(directory: str, watched: Watched) -> None:
            result = make(directory, replace(self._toolchain, watched=watched))
            Path(directory, _NOTES).write_text(json.dumps([result, watched.notes()]))

        folder = cached(("step", key, self._key), make_noted)
        result, notes = json.loads(Path(folder, _NOTES).read_bytes())
        self._watched.add_notes(notes)
        return folder, result

    def command(self, source: Source, flags: Sequence[str]) -> list[str]:
        """It lacks the input and the output."""
        request, toolchain = self._request, self._toolchain
        words = [*flags, *declarations.user_flags(request)]
        words += sanitizing.source_flags(toolchain) if request.is_sanitized else []
        if request.is_disposable and not request.keeps_object and toolchain.is_gcc:
            words.append(
                "-fno-var-tracking-assignments"
            )  # a tenth of its time, and of use only to a debugger
        words += BY_NAME[source.language].last_flags(request.expanded_flags(), toolchain.is_gcc)
        return toolchain.compile_command(source.language, words)

    def object_in(self, folder: str) -> Binary:
        """Linkers take what lies in the work directory for the build's own."""
        path = os.path.join(folder, OBJECT)
        if self._is_cached:
            (copy := Path(mkdtemp(dir=self._work), OBJECT)).write_bytes(Path(path).read_bytes())
            path = str(copy)
        return read_binary(path, self._toolchain.machine)

    def compile_all(self, sources: Sequence[Source]) -> list[Compiled]:
        return in_parallel(self._compile, sources)

    def _compile(self, source: Source) -> Compiled:
        texts: list[Preprocessed | None] = []  # if it was read just now

        def make(directory: str, toolchain: Toolchain) -> tuple[str, Sequence[str]]:
            errors = []
            for language, flags in self._attempts(source):
                try:
                    texts.append(self._try(replace(source, language=language), flags, directory, toolchain))
                    return language, flags
                except BuildError as error:
                    errors.append(
                        (language != source.language, CXX_20 not in flags or CXX_20 in str(error), error)
                    )
                    if not is_sources_fault(error):
                        if language == source.language or isinstance(error, cache.MachineError):
                            raise
                        break
            raise min(reversed(errors), key=lambda each: each[:2])[2]  # in its own language, and the newest

        self._watched.add(source.path)
        folder, (language, flags) = self.step((source, cache.digest(source.path)), make)
        source, text = replace(source, language=language), texts[-1] if texts else None
        if not texts and BY_NAME[language].is_preprocessed:
            text = self._preprocessed(
                source, flags, Path(folder, _TEXT).read_bytes().decode(errors="surrogateescape")
            )
        return Compiled(source, tuple(flags), self.object_in(folder), text)

    def _attempts(self, source: Source) -> list[tuple[str, tuple[str, ...]]]:
        flags, text = [*self._toolchain.cxx, *self._request.expanded_flags()], Path(source.path).read_bytes()
        attempts = [(source.language, each) for each in BY_NAME[source.language].dialects(flags, text)]
        return attempts + [("c++", max(BY_NAME["c++"].dialects(flags, text)))] * source.may_be_cxx

    def _with(self, flags: Sequence[str]) -> Request:
        return replace(self._request, flags=(*flags, *self._request.flags))

    def _preprocessed(self, source: Source, flags: Sequence[str], text: str) -> Preprocessed:
        return Preprocessed(source, text, self._toolchain, self._with(flags), True, self.step)

    def _try(
        self, source: Source, flags: Sequence[str], directory: str, toolchain: Toolchain
    ) -> Preprocessed | None:
        command, text = self.command(source, flags), None
        (watched := toolchain.watched or self._watched).add(source.path)
        if BY_NAME[source.language].is_preprocessed:
            text = self._preprocessed(
                source, flags, declarations.preprocess(source, toolchain, self._with(flags)).text
            )
            text.watch(watched)
            if self._is_cached:
                Path(directory, _TEXT).write_bytes(text.text.encode(errors="surrogateescape"))
        command = [*command, "-c", source.path, "-o", os.path.join(directory, OBJECT)]
        # A cached step's questions would differ from those of the next build, and a check has no idle core.
        if not (text and self.reads_prototypes) or self._is_cached or self._request.is_disposable:
            toolchain.run(command)
            return text
        with ThreadPoolExecutor(1) as pool:
            compiling = pool.submit(toolchain.run, command)
            text.read_ahead(lambda: not compiling.done(), self._work)
        compiling.result()
        return text
