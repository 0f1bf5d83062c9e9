"""Trace, capture and replay on programs that others wrote, with their program caches cold and warm."""

import re
import sys
from ctypes.util import find_library
from pathlib import Path

import numpy as np
import pytest
from support.opencl import open_device, run_bare, run_under
from support.system import missing, require_program

import kernyard as ky
from kernyard.build import cache

pytestmark = pytest.mark.xdist_group("opencl-programs")

PROGRAMS = Path(__file__).parent / "programs"


@pytest.fixture(scope="module")
def device():
    with open_device() as target:
        yield target


def traced(command, **options):
    report = run_under("trace", command, **options)
    assert report.status == 0
    kernels = [x for x in report.kernels if x.runtime == "opencl"]
    assert all(x.timed == x.launches and x.nanoseconds for x in kernels)
    return {x.name: x.launches for x in kernels}, report.output


def captured(command, directory, device, *matching):
    report = run_under("capture", command, *matching, capture=str(directory))
    assert (report.status, report.notices) == (0, [])
    launches = [x for x in ky.read_capture(directory) if x.kind == "opencl"]
    for launch in launches:
        verdict = launch.replay(device)
        assert verdict.ok, verdict.message
        assert verdict.comparisons
    return launches, report.output


def kind_of_code(launch, directory):
    (path,) = launch.extract(directory)
    return Path(path).suffix


def test_clblasts_gemm_from_source_and_from_its_cache(tmp_path, device):
    if not find_library("clblast"):
        missing("needs CLBlast; install the package libclblast-dev")
    command = [sys.executable, PROGRAMS / "gemm.py"]
    bare = run_bare(command)
    assert [line.split()[0] for line in bare.splitlines()] == ["True", "True"]
    counts, output = traced(command, kernel="Xgemm*")
    assert (list(counts.values()), output) == ([2], bare)
    (cold, warm), output = captured(command, tmp_path / "capture", device, "Xgemm*")
    assert output == bare
    assert [kind_of_code(x, tmp_path) for x in (cold, warm)] == [".cl", ".clbin"]
    a, b = cold.inputs["agm"].reshape(24, 16), cold.inputs["bgm"].reshape(16, 20)
    np.testing.assert_allclose(cold.outputs["cgm"].reshape(24, 20), a @ b, atol=1e-4)

    source = tmp_path / f"{cold.kernel}.cl"
    report = run_under("swap", command, cold.kernel, replacement=source, verify=True)
    assert (report.output, report.errors, report.kernels[0].verified, report.first_wrong) == (
        bare,
        [],
        2,
        None,
    )


def test_pyopencls_own_kernels_from_source_and_from_its_cache(tmp_path, device, monkeypatch):
    monkeypatch.setenv("KERNYARD_CACHE", cache.root())  # only pyopencl's and the driver's are to be cold
    command = [sys.executable, PROGRAMS / "arrays.py"]
    with monkeypatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        cold, cold_output = captured(command, tmp_path / "cold", device)
        warm, warm_output = captured(command, tmp_path / "warm", device)
        counts, traced_output = traced(command)
        assert cold_output == warm_output == traced_output == run_bare(command)
    assert sorted(x.kernel for x in cold) == sorted(x.kernel for x in warm) == sorted(counts)
    assert len(counts) >= 3
    assert {kind_of_code(x, tmp_path / "code") for x in cold} == {".cl"}
    assert {kind_of_code(x, tmp_path / "code") for x in warm} == {".clbin"}


def test_clpeak_with_the_drivers_cache_cold_and_warm(tmp_path, device, monkeypatch):
    monkeypatch.setenv("POCL_CACHE_DIR", str(tmp_path / "cache"))
    command = [require_program("clpeak", "clpeak"), "-p", "0", "-d", "0", "--kernel-latency"]
    outputs = []
    for name in ("cold", "warm"):
        launches, output = captured(command, tmp_path / name, device, "global_*", "0,100")
        assert [x.id for x in launches] == [0, 100]
        outputs.append(output)
    counts, output = traced(command, kernel="global_*")
    assert list(counts.values()) == [20002]
    # Its one result is a time.
    (report,) = {re.sub(r"[\d.]+ us", "TIME", text) for text in (*outputs, output, run_bare(command))}
    assert "Kernel launch latency : TIME" in report
