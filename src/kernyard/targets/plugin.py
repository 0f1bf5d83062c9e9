"""All that a package needs to add a kind of target. These names are public; see docs/plugins.md."""

from __future__ import annotations

from typing import Any

from kernyard._native import RawLaunch
from kernyard.build.image import Image
from kernyard.build.request import Request
from kernyard.build.shared import MAIN
from kernyard.errors import ArgumentError
from kernyard.runtime.backend import (
    Allocation,
    Backend,
    Capabilities,
    Cost,
    Importer,
    Instance,
    Settings,
    Traits,
)
from kernyard.signature.rules import READS, WRITES
from kernyard.targets.registry import Offer, prepare

__all__ = [
    "READS",
    "WRITES",
    "Allocation",
    "Backend",
    "Capabilities",
    "Cost",
    "Image",
    "Importer",
    "Instance",
    "Offer",
    "RawLaunch",
    "Request",
    "Settings",
    "Traits",
    "backend_for",
    "library_of",
]


def backend_for(spec: str, settings: Settings, **options: Any) -> Backend:
    """Another target's backend, for a plug-in to build with or to pass work on to. The caller closes it."""
    provider, inner = prepare(spec, settings.timeout, settings.threads, settings.memory, options)
    backend = provider.open_backend(inner, **options)
    if not backend.is_exclusive:
        backend.close()
        raise ArgumentError(f"{spec} serves several threads at once, so a plug-in cannot build on it")
    return backend


def library_of(image: Image) -> str:
    """The path of the shared library, for an image that a sandbox's or a remote backend has built."""
    return image.path(MAIN)
