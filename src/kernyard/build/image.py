"""An Image: a built module, as a directory in the cache."""

from __future__ import annotations

import json
import os
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from kernyard.build.interface import Interface
from kernyard.build.request import Request

if TYPE_CHECKING:
    from kernyard.build.parts import Parts

MANIFEST = "image.json"
_SEALED_BYTES = 1 << 16  # at each end of a file


@dataclass(frozen=True)
class Image:
    directory: str
    request: Request
    interface: Interface
    details: Mapping[str, Any]  # what the linker reported
    # By original path: a copy of each source and user's header, as it was when built.
    sources: Mapping[str, str]
    # By path: the SHA-256 of each file of the user's that the build read, and None for each that it
    # looked for in vain. The system's and the compiler's are left out.
    read: Mapping[str, str | None]

    @property
    def identity(self) -> str:
        """A hash of everything that went into it."""
        return os.path.basename(self.directory)

    def path(self, name: str) -> str:
        return os.path.join(self.directory, name)


class Linker(Protocol):
    """The part of a build that differs between kinds of target."""

    @property
    def identity(self) -> object:
        """All that the output depends on besides the parts. Its repr goes into the cache key."""

    @property
    def entries_per_callback(self) -> int:
        """How many Python callables of one function type can be passed at a time."""

    def link(self, parts: Parts, directory: str) -> Mapping[str, Any]:
        """Writes the image's files into `directory`, and returns its JSON-ready details.

        Files that it reads from outside the parts are added to `parts.watched`.
        """


def read_image(directory: str, request: Request) -> Image | None:
    """None if it is missing or damaged."""
    try:
        with open(os.path.join(directory, MANIFEST), "rb") as file:
            manifest = json.loads(file.read())
        for name, seal in manifest["seals"].items():
            if _seal(os.path.join(directory, name)) != seal:
                return None
        sources = {path: os.path.join(directory, name) for path, name in manifest["sources"].items()}
        interface = Interface(manifest["interface"])
        return Image(directory, request, interface, manifest["details"], sources, manifest.get("read", {}))
    except (OSError, ValueError, LookupError, TypeError):
        return None


def _seal(path: str) -> list[int]:
    """The size of a file and a checksum of its ends, which is where an interrupted write shows."""
    with open(path, "rb") as file:
        size = os.fstat(file.fileno()).st_size
        checksum = zlib.crc32(file.read(_SEALED_BYTES))
        file.seek(max(file.tell(), size - _SEALED_BYTES))
        return [size, zlib.crc32(file.read(), checksum)]


def write_manifest(
    directory: str,
    interface: Interface,
    details: Mapping[str, Any],
    sources: Mapping[str, str],
    read: Mapping[str, str | None],
) -> None:
    seals = {item.name: _seal(item.path) for item in os.scandir(directory) if item.is_file()}
    manifest = {
        "interface": interface.data,
        "details": details,
        "sources": sources,
        "read": read,
        "seals": seals,
    }
    with open(os.path.join(directory, MANIFEST), "w", encoding="ascii") as file:
        file.write(json.dumps(manifest))
