"""`cuda:sim`: the same driver as on a GPU, given the emulator's library."""

from __future__ import annotations

from dataclasses import replace

from kernyard.errors import ArgumentError
from kernyard.runtime.backend import Backend, Settings
from kernyard.targets import cuda, sandbox
from kernyard.targets.registry import Offer

TRAITS = replace(cuda.TRAITS, isolating={}, timeout=60.0)


def open_backend(
    settings: Settings,
    *,
    races: bool = True,
    isolate: bool | None = None,
    grid: object = None,
    block: object = None,
    shared_bytes: object = None,
) -> Backend:
    """`races=False` does not look for races, reads of unwritten shared memory and missing waits.

    It is always isolated. It takes `isolate` so that a program can change between it and a GPU.
    """
    from kernyard.targets.accelerator.backend import needs_worker
    from kernyard.targets.cuda.backend import EmulatorBackend

    if not isinstance(races, bool):
        raise ArgumentError(f"races is {races!r}, but must be True or False")
    needs_worker(settings, isolate)  # only to check it
    return EmulatorBackend(settings, races, {"grid": grid, "block": block, "shared_bytes": shared_bytes})


def offers() -> list[Offer]:
    return [
        Offer(
            "cuda:sim", "an emulated sm_80 GPU, which finds overruns and races", sandbox.offers()[0].missing
        )
    ]
