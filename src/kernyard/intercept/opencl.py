"""Puts the OpenCL layer, native/intercept/opencl, into a program."""

from __future__ import annotations

import os
from typing import get_args

from kernyard.build import cache
from kernyard.build.request import make_request
from kernyard.captures.replay import Replacement
from kernyard.errors import ArgumentError
from kernyard.intercept.library import RUN_SOURCES, build_library
from kernyard.intercept.program import Hooks, Plan

SUFFIXES = (".cl", ".clbin", ".spv", ".ptx")
PENDING_VARIABLE = "KERNYARD_OPENCL_PENDING_BYTES"
_DEFAULT_PENDING_BYTES = 512 << 20


def build_layer() -> str:
    folder = os.path.join(cache.NATIVE, "intercept", "opencl")
    sources = sorted(os.path.join(folder, name) for name in os.listdir(folder) if name.endswith(".c"))
    return build_library("opencl-layer", [*RUN_SOURCES, *sources])


def is_opencl(replacement: Replacement) -> bool:
    return any(
        not isinstance(file, bytes) and os.fspath(file).endswith(SUFFIXES) for file in replacement.files
    )


def prepare(plan: Plan) -> Hooks | None:
    if plan.replacement is not None and not is_opencl(plan.replacement):
        return None
    bound = os.environ.get(PENDING_VARIABLE) or str(_DEFAULT_PENDING_BYTES)
    if not (bound.isascii() and bound.isdigit() and len(bound) < 19):
        raise ArgumentError(f"{PENDING_VARIABLE} is {bound!r}, but must be a number of bytes")
    settings = {"opencl_pending_bytes": bound}
    if plan.replacement is not None:
        settings.update(_replacement_settings(plan.replacement))
    return Hooks({"OPENCL_LAYERS": build_layer()}, settings)


def _replacement_settings(replacement: Replacement) -> dict[str, str]:
    """It is built inside the program, for only that knows its devices and options."""
    from kernyard.build.units import UnitKind
    from kernyard.targets.opencl.images import read_unit

    request = make_request(replacement.files, **replacement.options)
    unit = read_unit(request)
    return {
        "opencl_label": request.label,
        "opencl_code": cache.store(unit.code),
        "opencl_size": str(len(unit.code)),
        "opencl_kind": str(get_args(UnitKind).index(unit.kind)),  # as ky_cl_unit_kind
        "opencl_options": unit.options,
        **({"opencl_name": replacement.name} if replacement.name else {}),
    }
