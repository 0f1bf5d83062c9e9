"""The built-in signatures, held against what OpenBLAS really touches."""

import ctypes.util
import itertools
import sys

import numpy as np
import pytest
from support.system import missing

import kernyard as ky
from kernyard.intercept.declared import _HEADER, cblas_signatures
from kernyard.runtime.scalars import dtype_of
from kernyard.signature import extent as extents
from kernyard.signature.model import PointerType

ROUTINES = {
    x.name: x
    for x in cblas_signatures(lambda symbol: symbol.startswith("cblas") and "64" not in symbol).values()
}
CHOICES = {
    "order": (101, 102),
    **dict.fromkeys(("trans", "transa", "transb"), (111, 112)),
    "side": (141, 142),
    "uplo": (121, 122),
    "incx": (2, -3),
}
SIZES = {"m": 3, "n": 4, "k": 5, "incy": -2, "lda": 7, "ldb": 8, "ldc": 9, "diag": 131}
SLACK = 100


@pytest.fixture(scope="module")
def openblas():
    if not ctypes.util.find_library("openblas"):
        missing("needs OpenBLAS; install the package libopenblas-dev")
    return ky.load(
        [], signatures=_HEADER, define={"INT": "int"}, libraries=["openblas"], exports=list(ROUTINES)
    )


def call(kernel, signature, numbers, changed=None):
    """Each array is followed by NaNs. Returns the result and the arrays, and the lengths of those."""
    random, arguments, lengths = np.random.default_rng(0), {}, {}
    for parameter in signature.parameters:
        name, type_ = parameter.name, parameter.type
        if not isinstance(type_, PointerType):
            arguments[name] = numbers.get(name, 0.75)
            continue
        lengths[name] = length = extents.evaluate(parameter.extents[0], numbers.__getitem__)
        arguments[name] = array = np.full(length + SLACK, np.nan, dtype_of(type_.to))
        array[:length] = random.uniform(1, 2, length)
        if name == changed:
            array[length - 1] = 9
    result = kernel(*arguments.values())
    return result, {name: arguments[name] for name in lengths}, lengths


@pytest.mark.parametrize("name", ROUTINES)
def test_an_extent_ends_with_the_last_element_that_is_touched(openblas, name):
    signature = ROUTINES[name]
    varied = [label for label in signature.labels if label in CHOICES]
    for values in itertools.product(*(CHOICES[label] for label in varied)):
        numbers = {**SIZES, **dict(zip(varied, values, strict=True))}
        if name.endswith("herk") and numbers["trans"] == 112:
            numbers["trans"] = 113
        if name.endswith("nrm2"):  # older versions do nothing for a negative step
            numbers["incx"] = abs(numbers["incx"])
        result, arrays, lengths = call(openblas[name], signature, numbers)
        assert np.isfinite(result or 0), numbers
        for label, length in lengths.items():
            assert np.isfinite(arrays[label][:length]).all() and np.isnan(arrays[label][length:]).all(), (
                numbers
            )
            if all(lengths.values()) and signature.parameters[signature.labels.index(label)].type.const:
                other, after, _ = call(openblas[name], signature, numbers, changed=label)
                is_same = all(
                    np.array_equal(after[x], arrays[x], equal_nan=True) for x in arrays if x != label
                )
                assert other != result or not is_same or "amax" in name, (label, numbers)


SCRIPT = """import numpy as np
random = np.random.default_rng(0)
for dtype in ("f4", "f8", "c8", "c16"):
    a = (random.standard_normal((9, 12)) + (1j if "c" in dtype else 0)).astype(dtype)
    b = np.ones((12, 9), dtype)
    a[2:, 3:8] @ b[:5, 1:4], a.T @ b.T, np.asfortranarray(a) @ b
    a @ a.T, a @ b[:, 2], a[0, ::2].dot(b[::2, 0])
"""


def test_numpys_routines_replay_with_views_and_transposes(hooked, kernyard):
    done, report = hooked("capture", "-o", "cap", program=[sys.executable, "-c", SCRIPT], signature=None)
    assert (done.status, report["notices"]) == (0, [])
    names = {x["name"].removeprefix("scipy_cblas_").removesuffix("64_") for x in report["kernels"]}
    assert names >= {"sgemm", "zgemm", "dsyrk", "cgemv", "ddot", "zdotu_sub"}
    view = next(launch for launch in ky.read_capture("cap") if "dgemm" in launch.kernel)
    assert (view.inputs["lda"], view.inputs["a"].size) == (12, 6 * 12 + 5)
    replayed = kernyard("replay", "cap", "--json")
    assert [x["ok"] for x in replayed.json["replays"]] == [True] * report["captured"]
