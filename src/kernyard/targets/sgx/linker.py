"""Links an image as a signed enclave."""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from kernyard.build import cache
from kernyard.build.elf import read_elf
from kernyard.build.inputs import ENCLAVE_SECTION
from kernyard.build.shared import MAIN
from kernyard.build.toolchain import in_parallel
from kernyard.errors import LoadError
from kernyard.targets.sgx import signing
from kernyard.targets.sgx.options import EnclaveOptions
from kernyard.targets.sgx.sdk import Sdk
from kernyard.targets.sgx.signed import FORMAT, describe

if TYPE_CHECKING:
    from kernyard.build.parts import Parts

# Under native/. They need nothing of the SDK, so they can be tested without it.
TRUSTED = (
    "sgx/entry.c",
    "sgx/arguments.c",
    "sgx/exits.c",
    "core/core.c",
    "core/group.c",
    "build/services.c",
)
_WITH_SDK = ("sgx/sdk.c", "sgx/seal.c", "sgx/stdio.c")
_SHF_TLS = 0x400


@dataclass(frozen=True)
class EnclaveLinker:
    sdk: Sdk
    options: EnclaveOptions
    key: str
    entries_per_callback = 0

    @property
    def identity(self) -> object:
        return self.sdk.identity, self.options._replace(key=None), cache.digest(self.key)

    def link(self, parts: Parts, directory: str) -> Mapping[str, Any]:
        for binary in (*parts.binaries, *parts.libraries):
            if binary.is_shared:
                raise LoadError(
                    f"{os.path.basename(binary.path)} is a shared library, which an enclave cannot load; "
                    "give its sources, objects or archive"
                )
        unsigned, output = os.path.join(parts.work, "enclave.so"), os.path.join(directory, MAIN)
        libraries = [flag for flag in parts.library_flags if flag not in ("-lm", "-lc")]
        own = [*parts.binaries, *parts.libraries]
        is_bound = any(s.flags & _SHF_TLS for binary in own for elf in binary.members for s in elf.sections)
        parts.run_linker([
            *parts.toolchain.c, "-o", unsigned, *self._own_objects(parts, is_bound), *parts.static_inputs(),
            "-Wl,--undefined=ky_manifest", *self.sdk.enclave_flags(self.options.is_simulated, libraries),
        ])  # fmt: skip
        signing.sign(self.sdk, self.options, self.key, unsigned, output, is_bound)
        details = describe(read_elf(output))[1]
        objects = {f"object-{number}": each.path for number, each in enumerate(own) if details["seals"]}
        for name, path in objects.items():  # for same_code.py
            shutil.copyfile(path, os.path.join(directory, name))
        return {**details, "objects": list(objects)}

    def _own_objects(self, parts: Parts, is_bound: bool) -> list[str]:
        from kernyard.build.table import c_string
        from kernyard.targets.sgx.crossings import generate_crossings

        options, bridges = self.options, self.sdk.bridges()
        manifest = {
            "format": FORMAT,
            "debug": options.is_debug,
            "simulated": options.is_simulated,
            "size": options.size,
            # How many threads besides its workers can have a slot for good; 0 if none keeps one.
            "bound_callers": options.slots - (options.threads - 1) if is_bound else 0,
            "interface": parts.interface.data,
        }
        tables = generate_crossings(parts.interface, options.threads, options.seal_to == "signer")
        tables += f"const uint64_t ky_enclave_heap_bytes = {options.heap};\n"
        section = f'__attribute__((section("{ENCLAVE_SECTION}")))'
        tables += f"{section} const char ky_manifest[] = {c_string(json.dumps(manifest))};\n"
        sources = [os.path.join(cache.NATIVE, name) for name in (*TRUSTED, *_WITH_SDK)]
        sources += [os.path.join(bridges, "boundary_t.c"), cache.store(tables.encode(), ".c")]
        flags = ["-O2", "-g0", "-DKY_STATIC_CORE", "-I", bridges]
        return in_parallel(lambda source: parts.toolchain.compile_support(source, flags), sources)
