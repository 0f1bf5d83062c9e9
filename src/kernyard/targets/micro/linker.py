"""Links bare-metal images.

Where an image will lie is known only when it is loaded. So it holds the objects that it is made
of, and program.py links them again for each address. MAIN is such a link, for NOMINAL_ORIGIN.
Its details are those `objects`, the `sizes` of its code, constants and variables, and its `alignment`.
"""

from __future__ import annotations

import io
import os
import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from kernyard.errors import BuildError, LoadError
from kernyard.targets.micro.cpus import Cpu, toolchain_for
from kernyard.targets.micro.program import ENTRY, link_command, read_program

if TYPE_CHECKING:
    from kernyard.build.elf import Elf
    from kernyard.build.parts import Parts

MAIN = "module.elf"
NOMINAL_ORIGIN = 0x20000000

_UNDEFINED = re.compile(r"undefined (?:hidden |protected )?symbol: (\S+)")
_ARMV6_M = (11, 12)  # values of Tag_CPU_arch
_RISCV_FLOAT_ABI = 6  # a mask of e_flags


class SoftFloatError(LoadError):
    """A prebuilt object passes floats in integer registers, so the whole image must."""


@dataclass(frozen=True)
class DeviceLinker:
    cpu: Cpu
    entries_per_callback: int = 8

    @property
    def identity(self) -> object:
        return self, toolchain_for(self.cpu).identity

    def link(self, parts: Parts, directory: str) -> Mapping[str, Any]:
        from kernyard.targets.micro.libc import DeviceLibc

        self._check(parts)
        library, toolchain = DeviceLibc(self.cpu), toolchain_for(self.cpu)
        # An object can name files to link, so the linker is confined and watched as the compiler was.
        toolchain = replace(parts.toolchain, c=toolchain.c, is_zig=True, flags=toolchain.flags)
        objects = [path for path in parts.static_inputs() if not path.startswith("-")]
        objects += library.always(has_libgcc=not parts.toolchain.is_zig)
        if not parts.toolchain.is_zig:  # its own arithmetic, so that counts are those of its firmware
            query = [*parts.toolchain.c, *self.cpu.gcc_flags, "-print-libgcc-file-name"]
            objects += filter(os.path.isfile, [os.fsdecode(parts.toolchain.run(query)).strip()])
        output = os.path.join(directory, MAIN)
        while True:  # only the linker knows what is still needed once unused code is dropped
            command = link_command(toolchain, ENTRY, {"ky_origin": NOMINAL_ORIGIN, "ky_page": 1}, objects)
            try:
                toolchain.run([*command, "-o", output])
                break
            except BuildError as error:
                if not (missing := set(_UNDEFINED.findall(str(error)))):
                    raise
            if not (added := [path for path in library.providers(missing) if path not in objects]):
                raise _undefined(parts, missing)
            objects += added

        names = [f"{number}{os.path.splitext(path)[1]}" for number, path in enumerate(objects)]
        for name, path in zip(names, objects, strict=True):
            shutil.copyfile(path, os.path.join(directory, name))
        program = read_program(output)
        sizes = {part.access: part.size for part in program.parts}
        return {"objects": names, "sizes": sizes, "alignment": program.alignment}

    def _check(self, parts: Parts) -> None:
        for flag in parts.library_flags:
            if flag not in ("-lm", "-lc", "-lgcc"):
                raise LoadError(f"libraries: there is no lib{flag[2:]}.a for {self.cpu.name}; give its path")
        has_machine_flags = any(flag.startswith("-m") for flag in parts.request.flags)
        for binary in (*parts.binaries, *parts.libraries):
            if binary.is_shared:
                raise LoadError(
                    f"{binary.path} is a shared library; a bare-metal target takes .o and .a files"
                )
            if has_machine_flags or not binary.path.startswith(parts.work):
                for member in binary.members:
                    self._check_prebuilt(member)

    def _check_prebuilt(self, member: Elf) -> None:
        """The linker would join these silently, and floats would arrive in the wrong registers."""
        advice = f"build it with {' '.join(self.cpu.gcc_flags)}"
        if self.cpu.machine == "riscv32" and member.flags & _RISCV_FLOAT_ABI:
            raise LoadError(f"{member.name} needs an FPU, which {self.cpu.name} lacks; {advice}")
        tags = _arm_attributes(member) if self.cpu.machine == "arm" else {}
        is_arm_only = tags.get("TAG_CPU_ARCH_PROFILE") != ord("M") and tags.get("TAG_ARM_ISA_USE")
        is_too_new = self.cpu.name == "cortex-m0" and tags.get("TAG_CPU_ARCH", _ARMV6_M[0]) not in _ARMV6_M
        if is_arm_only or is_too_new:
            raise LoadError(f"{member.name} is built for another Arm core than {self.cpu.name}; {advice}")
        passes_in_fpu = tags.get("TAG_ABI_VFP_ARGS") == 1
        if passes_in_fpu and not self.cpu.has_hard_float:
            raise LoadError(
                f"{member.name} is built with -mfloat-abi=hard, but the CPU or another file is not; {advice}"
            )
        if (
            self.cpu.has_hard_float
            and tags.get("TAG_ABI_FP_NUMBER_MODEL")
            and not tags.get("TAG_ABI_VFP_ARGS")
        ):
            raise SoftFloatError(f"{member.name} is not built with -mfloat-abi=hard; {advice}")


def _arm_attributes(member: Elf) -> dict[str, Any]:
    from elftools.elf.elffile import ELFFile  # slow to import

    try:
        section: Any = ELFFile(io.BytesIO(member.data)).get_section_by_name(".ARM.attributes")
        return {
            attribute.tag: attribute.value
            for vendor in (section.iter_subsections("aeabi") if section else ())
            for scope in vendor.iter_subsubsections()
            for attribute in scope.iter_attributes()
        }
    except Exception:  # pyelftools raises all kinds on a tag that it does not know
        return {}


def _undefined(parts: Parts, names: set[str]) -> LoadError:
    return LoadError(
        f"{parts.request.label}: undefined symbol: {', '.join(sorted(names))}; add the file that defines it, "
        "or give a Python function in imports=. Bare metal has no operating system and no C++ runtime"
    )
