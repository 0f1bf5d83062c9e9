"""Holds the inputs of a check, so that large ones are in memory only while they are used."""

from __future__ import annotations

import copy
import os
import pickle
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from kernyard.build import cache
from kernyard.errors import TargetError
from kernyard.verdicts.judge import Case

HELD_BYTES = 16 << 20  # of the launches that stay in memory


class Shelved(NamedTuple):
    """What is known of a case without reading it."""

    size: str
    family: str
    nbytes: int
    kept: Case | int  # or its offset in the file


class _File:
    """It has no name, so nothing is left of it. Other processes of this machine open it through /proc."""

    def __init__(self) -> None:
        with cache.work_directory() as folder:
            descriptor, _ = tempfile.mkstemp(dir=folder)
        weakref.finalize(self, os.close, descriptor)
        self.path = f"/proc/{os.getpid()}/fd/{descriptor}"


class Shelf(Sequence[Case]):
    """Past HELD_BYTES it uses a file, unless it may be sent to other machines."""

    def __init__(self, is_for_this_machine: bool) -> None:
        self.entries: list[Shelved] = []
        self._room: float = HELD_BYTES if is_for_this_machine else float("inf")
        self._file: _File | None = None
        self._is_bare = False

    def add(self, case: Case) -> int:
        """Returns its number."""
        nbytes = case.arguments.nbytes
        kept: Case | int = case
        if nbytes <= self._room:
            self._room -= nbytes
        else:
            try:
                self._file = self._file or _File()
                with open(self._file.path, "ab") as file:
                    kept = file.tell()
                    pickle.dump(case, file, 5)
            except OSError as error:
                raise TargetError(f"cannot keep the inputs in {cache.root()}: {error.strerror}") from None
        self.entries.append(Shelved(case.size, case.family, nbytes, kept))
        return len(self.entries) - 1

    def select(self, numbers: Iterable[int], is_bare: bool = False) -> Shelf:
        """Some of its cases, in another order; if `is_bare`, with nothing around their arrays."""
        chosen = copy.copy(self)
        chosen.entries, chosen._is_bare = [self.entries[number] for number in numbers], is_bare
        return chosen

    def __len__(self) -> int:
        return len(self.entries)

    def __iter__(self) -> Iterator[Case]:
        """Sequence's own would hold each case until the next is read."""
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, number: int) -> Case:  # type: ignore[override]
        if not isinstance(case := self.entries[number].kept, Case):
            assert self._file is not None
            with open(self._file.path, "rb") as file:
                file.seek(case)
                case = pickle.load(file)
        return case.bare() if self._is_bare else case
