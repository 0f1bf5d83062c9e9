"""The layer declares OpenCL's interface itself. Khronos's headers are the judge of that."""

import re
import subprocess
from pathlib import Path

from support.opencl import require_header

from kernyard.build import cache
from kernyard.intercept.opencl import build_layer

NATIVE = Path(cache.NATIVE) / "intercept" / "opencl"
HEADERS = """
#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl_layer.h>
#include <stddef.h>
#include "api.h"
#define X(place, result, name, ...) \\
    _Static_assert(offsetof(cl_icd_dispatch, cl##name) == place * sizeof(void *), #name); \\
    void check_##name(cl_icd_dispatch *table) { cl.name = table->cl##name; }
KY_CL_FUNCTIONS(X)
_Static_assert(sizeof(cl_icd_dispatch) >= KY_CL_TABLE_LENGTH * sizeof(void *), "length");
"""


def test_every_function_constant_and_struct_is_as_in_the_headers():
    require_header("CL/cl_layer.h", "ocl-icd-opencl-dev")
    text = (NATIVE / "api.h").read_text()
    constants = re.findall(r"^    (CL_\w+) = (.*),$", text, re.MULTILINE)
    structs = re.findall(r"typedef struct (cl_\w+) (\{.*?\})", text, re.DOTALL)
    assert (len(constants) > 50, len(structs)) == (True, 2)
    checks = [f'_Static_assert({name} == ({value}), "{name}");' for name, value in constants]
    for name, body in structs:
        checks.append(f"struct own_{name} {body};")
        for member in re.findall(r"(\w+)[,;]", body):
            checks.append(
                f'_Static_assert(offsetof({name}, {member}) == offsetof(struct own_{name}, {member}), "");'
            )
    command = ["cc", "-fsyntax-only", "-Werror=incompatible-pointer-types", "-I", NATIVE, "-x", "c", "-"]
    subprocess.run(command, input="\n".join([HEADERS, *checks]), text=True, check=True)


def test_the_layer_builds_without_warnings_or_opencls_headers(monkeypatch):
    monkeypatch.setenv("KERNYARD_WERROR", "1")
    assert Path(build_layer()).is_file()
    listed = subprocess.run(["cc", "-M", *NATIVE.glob("*.c")], capture_output=True, text=True, check=True)
    assert "api.h" in listed.stdout
    assert "/CL/" not in listed.stdout
