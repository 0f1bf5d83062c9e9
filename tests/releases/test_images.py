import json
import os
import subprocess
import zipfile

import numpy as np
import pytest
from support.opencl import require_device

import kernyard as ky


@pytest.fixture(autouse=True)
def _a_later_version(monkeypatch):
    monkeypatch.setattr(ky, "__version__", "99.0")


@pytest.mark.parametrize("target", ["host", "sandbox", "exec:env", "bare:host", "cortex-m4", "rv32imac"])
def test_an_image_has_every_service(release, target, capsys):
    release.kernyard("build", "services.c", "--import", "offset", "--on", target, "-o", "image")
    os.remove("services.c")
    with ky.load("image", target, imports={"offset": lambda: 10}) as module:
        ran, y = module.roots(x=np.float32([1, 4, 9]))
        assert (ran, y.tolist(), module.globals["calls"]) == (1, [11, 12, 13], 101)
        assert module.twice(lambda x: 3 * x, 2) == 18
        with pytest.raises(ky.KernelError, match="4 is too many"):
            module.roots(x=np.ones(4, "f"))
    assert capsys.readouterr().out == "call 101\n"


def test_an_image_has_its_libraries_and_structs(release):
    command = ["cc", "-g", "-DBIAS=100", "-I", ky.get_include(), "-shared", "-fPIC", "filter.c"]
    subprocess.run([*command, "-o", "libfilter.so"], check=True)
    release.kernyard("build", "libfilter.so", "--signature", "filter.h", "-o", "image")
    os.remove("libfilter.so")
    with ky.load("image", "sandbox") as module:
        state = {"taps": 2, "weights": np.float32([1, 2]), "energy": 0.5}
        result, y = module.apply(state, {"gain": 2, "shift": [0, 10]}, "A", x=np.float32([1, 2, 3]))
    assert (result, y.tolist(), state["energy"]) == (65, [112, 118, 116], 346.5)


def test_an_image_for_opencl(release):
    require_device()
    release.kernyard("build", "halve.cl", "--on", "opencl", "-o", "image")
    os.remove("halve.cl")
    with ky.load("image", "opencl") as module:
        module.halve.options(global_size=4)(np.float32([2, 4, 6, 8]), y := np.zeros(4, "f"), 10, 16)
    assert y.tolist() == [11, 12, 13, 14]


def test_an_image_of_a_later_format_says_to_upgrade(release, kernyard):
    assert kernyard("build", "filter.c", "-DBIAS=0", "-o", "image").status == 0
    with zipfile.ZipFile("image", "a") as archive:
        label = json.loads(archive.comment)
        archive.comment = json.dumps({**label, "format": label["format"] + 1}).encode()
    with pytest.raises(ky.LoadError, match=r"format \d+, from kernyard 99.0.*upgrade kernyard"):
        ky.load("image")
