import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support.opencl import require_device
from support.tvm import tvm_module

import kernyard as ky

ATTRIBUTES = (
    "kernel id process thread sequence device kind prototype inputs outputs overlaps result error seconds "
    "incomplete"
).split()
DESCRIBE = f"""import pickle
capture = ky.read_capture("capture")
launches = [{{name: getattr(launch, name) for name in {ATTRIBUTES}}} for launch in capture]
for number, launch in enumerate(capture):
    launch.extract(f"../extracted/{{number}}")
pickle.dump((launches, capture.command, capture.notices), open("../described", "wb"))"""


def files_in(directory):
    return {p.relative_to(directory): p.read_bytes() for p in Path(directory).rglob("*") if p.is_file()}


def opened(release, kernyard):
    """The capture, alone in another directory. All that the release reads in it is read the same way."""
    release.python(DESCRIBE)
    os.chdir("..")
    shutil.move(release.directory / "capture", "capture")
    shutil.rmtree(release.directory)
    launches, command, notices = pickle.loads(Path("described").read_bytes())
    capture = ky.read_capture("capture")
    assert (len(capture), capture.command, capture.notices) == (len(launches), command, notices)
    for number, (launch, expected) in enumerate(zip(capture, launches, strict=True)):
        np.testing.assert_equal({name: getattr(launch, name) for name in ATTRIBUTES}, expected)
        launch.extract(f"again/{number}")
    assert files_in("again") == files_in("extracted") != {}
    assert kernyard("inspect", "capture").status == 0
    return capture


def build_program():
    flags = ["-O1", "-g", "-DBIAS=100", "-I", ky.get_include()]
    subprocess.run(["cc", *flags, "-shared", "-fPIC", "filter.c", "-o", "libfilter.so"], check=True)
    subprocess.run(["cc", *flags, "program.c", "./libfilter.so", "-o", "program"], check=True)


def test_own_launches_with_structs(release, kernyard):
    release.python("""
module = ky.load("filter.c", "sandbox", define={"BIAS": 100}, flags=["-O1"])
state = {"taps": 2, "weights": np.float32([1, 2]), "energy": 0.5}
shared = np.arange(8.0)
with ky.capture("capture"):
    module.apply(state, {"gain": 2, "shift": [0, 10]}, "A", x=np.float32([1, 2, 3]))
    module.add(a=shared[2:].reshape(2, 3), b=shared[:6].reshape(2, 3))
""")
    apply, add = opened(release, kernyard)
    assert (apply.result, apply.outputs["y"].tolist()) == (65, [112, 118, 116])
    assert (apply.inputs["state"]["energy"], apply.outputs["state"]["energy"]) == (0.5, 346.5)
    assert add.outputs["b"].tolist() == [[2, 4, 6], [8, 10, 12]]
    assert kernyard("replay", "capture", "--on", "host,sandbox").status == 0
    wrong = b"void add(int m, int n, const double *a, double *b) { b[0] += a[0]; }"
    assert add.replay("sandbox", wrong).differences["b"].count == 5


def test_a_hooked_c_function(release, kernyard):
    build_program()
    release.kernyard("capture", "--signature", "filter.h", "-o", "capture", "--", "./program")
    apply, store = opened(release, kernyard)
    assert (apply.result, apply.outputs["y"].tolist()) == (65, [112, 118, 116])
    assert store.outputs["x"].tolist() == [1, 1, 3]
    assert kernyard("replay", "capture").status == 0


def test_a_launch_that_never_returned(release, kernyard):
    build_program()
    words = ["--signature", "filter.h", "-k", "store", "-o", "capture", "--", "./program", "crash"]
    release.kernyard("capture", *words, status=None)
    (store,) = opened(release, kernyard)
    assert (store.inputs["at"], store.inputs["x"].tolist()) == (-1, [1, 2, 3])
    assert store.replay("sandbox").reason == ky.Reason.CRASHED


def test_a_hooked_entry_of_tvm(release, kernyard):
    script = """import sys, numpy as np, tvm_ffi
memory = np.arange(80, dtype=np.float32)
x, y = memory[-memory.ctypes.data % 64 // 4 :][:64].reshape(2, 4, 8)
x[:] = 3
tvm_ffi.load_module(sys.argv[1]).scale(x, 2.0, 1, y)"""
    program = [sys.executable, "-c", script, tvm_module(".so")]
    release.kernyard("capture", "-k", "scale", "-o", "capture", "--", *program)
    (scale,) = opened(release, kernyard)
    assert (scale.kind, scale.outputs["y"].tolist()) == ("tvm", [[7] * 8] * 4)
    assert kernyard("replay", "capture").status == 0


def test_own_launches_of_tvm(release, kernyard):
    release.python(f"""
module = ky.load({str(tvm_module())!r})
with ky.capture("capture"):
    module.scale(np.full((2, 3), 3, "f"), 2.0, 1, np.zeros((2, 3), "f"))
""")
    (scale,) = opened(release, kernyard)
    assert scale.outputs["y"].tolist() == [[7] * 3] * 2
    assert kernyard("replay", "capture").status == 0


@pytest.fixture
def wrong_halve(tmp_path):
    require_device()
    text = Path(__file__).with_name("sources").joinpath("halve.cl").read_text()
    (path := tmp_path / "wrong.cl").write_text(text.replace("/ 2", "/ 4"))
    return path


def test_a_launch_of_the_opencl_target(release, kernyard, wrong_halve):
    release.python("""
halve = ky.load("halve.cl", "opencl").halve.options(global_size=8, local_size=4)
with ky.capture("capture"):
    halve(np.arange(8, dtype="f"), np.zeros(8, "f"), 10, 16)
""")
    (halve,) = opened(release, kernyard)
    assert halve.outputs["y"].tolist() == [10 + i / 2 for i in range(8)]
    assert kernyard("replay", "capture").status == 0
    assert kernyard("replay", "capture", "--with", wrong_halve).status == 1


def test_launches_that_the_opencl_layer_saw(release, kernyard, wrong_halve):
    release.kernyard("capture", "-k", "[hl]*", "-o", "capture", "--", sys.executable, "halves.py")
    halve, look_up = opened(release, kernyard)
    assert (halve.kind, halve.outputs["y"].tolist()) == ("opencl", [10 + i / 2 for i in range(8)])
    assert look_up.outputs["y"].tolist() == list(range(8, 16))
    assert kernyard("replay", "capture").status == 0
    assert kernyard("replay", "capture", "-k", "halve", "--with", wrong_halve).status == 1
