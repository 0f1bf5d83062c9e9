"""ky.capture and ky.swap. tests/conformance has what is run on every target."""

import os
import shutil
import signal
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from support.tvm import tvm_module

import kernyard as ky
from kernyard import _native

KERNELS = Path(__file__).parents[1] / "conformance/kernels"


@pytest.fixture(scope="module")
def mod():
    return ky.load([KERNELS / "values.c", KERNELS / "pointers.c"])


def floats(*values):
    return np.array(values, np.float32)


def test_every_kind_of_argument_replays(mod, tmp_path):
    grid, line = np.arange(6, dtype=np.float32).reshape(2, 3), np.zeros(6, np.int32)
    body = {
        "tag": "x",
        "at": {"x": 1, "y": 2},
        "mass": 3,
        "cells": [[1, 2, 3], [4, 5, 6]],
        "id": 7,
        "shade": "RED",
    }
    matrix = {"rows": 2, "columns": 3, "data": grid.copy()}
    with ky.capture(tmp_path):
        product = mod.matmul(a=grid, b=grid.T)
        mod.saxpy(6, 2, grid.T, np.zeros(12, np.float32)[::2])
        mod.cascade(5, line[:5], line[1:])
        mod.extremes(x=floats(3, 1, 2))
        mod.mixed(-1, float("inf"), 2**63, 0.1, True, 5)
        mod.text_length("må\udcff")
        mod.is_null(0, None)
        mod.is_null(x=floats())
        mod.heavier(body, 1.5)
        mod.move(body, {"x": 1, "y": 1})
        mod.origin()
        mod.bits_of({"real": 1.0})
        mod.swap_axes(points=np.array([(1, 2)], [("x", "f4"), ("y", "f4")]))
        mod.tally(mod.new("counter", total=4), 3)
        mod.set_bytes(np.zeros(3, ml_dtypes.bfloat16), 6)
        mod.set_bytes(np.zeros(2, "M8[s]"), 16)
        mod.add_rows(2, 3, [grid[0], grid[1]], [floats(0, 0, 0), floats(0, 0, 0)])
        mod.scale_matrix(matrix, 2)
        mod.sum_pair({"left": matrix, "right": matrix, "label": "ab"})
        mod.sum_list({"value": 1, "next": {"value": 2, "next": None}})
        mod.weekday(1)
    capture = ky.read_capture(tmp_path)
    launches = {launch.kernel: launch for launch in capture}
    assert [(x.kernel, str(v)) for x in capture if not (v := x.replay(mod.target)).ok] == []
    assert len(capture) == 21 and capture.notices == []
    assert launches["matmul"].inputs["k"] == 3 and (launches["matmul"].outputs["c"] == product).all()
    assert launches["saxpy"].inputs["x"].flags.f_contiguous and list(launches["saxpy"].outputs) == ["y"]
    assert launches["cascade"].overlaps == [("from", "to")]
    assert (launches["tally"].result, launches["tally"].outputs["c"]["total"]) == (7, 7)
    assert launches["scale_matrix"].outputs["m"]["data"][1, 2] == 10
    assert (launches["weekday"].result, launches["weekday"].process) == ("måndag", os.getpid())


def test_what_cannot_be_captured_is_said_and_the_call_works(mod, tmp_path):
    account = mod.account_open(5)
    with pytest.warns(RuntimeWarning, match="incompletely"), ky.capture(tmp_path):
        assert (mod.account_add(account, 1), mod.sum_curve(lambda x: 1, 2)) == (6, 2)
    pointer, callback = ky.read_capture(tmp_path)
    assert pointer.incomplete == ("a is a Pointer, whose extent is not known",)
    assert callback.incomplete == ("f is a function", "it called back into Python")


def test_the_sources_are_those_that_were_loaded(project, tmp_path):
    project.write("é src/include/step.h", "#define STEP 2")
    source = project.write("é src/code/k.c", '#include "step.h"\nint next(int x) { return x + STEP + MORE; }')
    mod = ky.load(source, include=[source.parents[1] / "include"], define={"MORE": 10}, flags=["-O1"])
    shutil.rmtree(tmp_path / "é src")
    with ky.capture(tmp_path / "cap"):
        mod.next(1), mod.next(2)
    first, second = ky.read_capture(tmp_path / "cap")
    assert (second.result, second.replay("host").cost.result, len(os.listdir(tmp_path / "cap/files"))) == (
        14,
        14,
        2,
    )
    assert sorted(map(os.path.basename, first.extract(tmp_path / "out"))) == ["k.c", "step.h"]


def test_a_binary_travels_with_its_libraries_unless_it_was_changed(built, tmp_path):
    copy = Path(shutil.copytree(built, tmp_path / "copy"))
    text = "void saxpy(int n, float a, const float x[n], float y[n]);"
    modules = [ky.load(copy / "libkernels.so", signatures=text) for _ in range(2)]
    with ky.capture(tmp_path / "cap"):
        modules[0].saxpy(a=2, x=floats(1), y=floats(1))
        shutil.rmtree(copy)
        modules[1].saxpy(a=2, x=floats(1), y=floats(1))
    kept, lost = ky.read_capture(tmp_path / "cap")
    assert kept.replay().ok
    with pytest.raises(ky.CaptureError, match="lacks the code"):
        lost.replay()


def test_a_crash_of_this_process_leaves_the_inputs(tmp_path, sandbox):
    script = f"""import numpy as np, kernyard as ky
with ky.capture({str(tmp_path)!r}):
    ky.load({str(KERNELS / "faults.c")!r}).write_then_trap(x=np.array([8, 9], np.int32))"""
    assert subprocess.run([sys.executable, "-c", script]).returncode in (-signal.SIGILL, -signal.SIGTRAP)
    (launch,) = ky.read_capture(tmp_path)
    assert launch.inputs["x"].tolist() == [8, 9] and launch.replay(sandbox).reason is ky.Reason.CRASHED


def test_a_launch_that_timed_out_times_out_again(tmp_path, sandbox):
    hang = sandbox.load(KERNELS / "faults.c").write_then_hang.options(timeout=0.05)
    with ky.capture(tmp_path), pytest.raises(ky.KernelTimeout):
        hang(x=np.zeros(2, np.int32))
    assert ky.read_capture(tmp_path)[0].replay().reason is ky.Reason.TIMED_OUT


def test_a_long_error_outgrows_the_header_without_harm(tmp_path):
    source = b"""#include <kernyard.h>
    #include <string.h>
    void f(int x[2]) { char s[999] = {0}; ky_error("%s", (char *)memset(s, 1, 998)); }"""
    with ky.capture(tmp_path), pytest.raises(ky.KernelError):
        ky.load(source).f(np.array([1, 2], np.int32))
    (launch,) = ky.read_capture(tmp_path)
    assert launch.inputs["x"].tolist() == [1, 2] and launch.error.endswith("\1" * 998)
    assert launch.replay("host").reason is ky.Reason.FAILED


@pytest.mark.parametrize("limit", [{"max_launches": 3}, {"max_bytes": 35_000}])
def test_a_limit_stops_the_capture_but_never_the_program(mod, tmp_path, limit, capsys):
    y = np.zeros(700, np.float32)
    with warnings.catch_warnings(action="error"), ky.capture(tmp_path, **limit) as recording:
        for _ in range(10):
            mod.saxpy(a=1, x=np.ones_like(y), y=y)
    assert y[0] == 10 and recording.count == len(ky.read_capture(tmp_path)) == 3
    assert next(iter(limit)) in ky.read_capture(tmp_path).notices[0] in capsys.readouterr().err


def test_a_capture_that_cannot_be_written_changes_no_result(mod, tmp_path):
    with pytest.warns(RuntimeWarning, match="could not be written"), ky.capture(tmp_path):
        shutil.rmtree(tmp_path / "launches")
        assert mod.subtract(1, 3) == mod.subtract(2, 4) == 2


def test_threads_share_one_count(mod, tmp_path):
    with ky.capture(tmp_path), ThreadPoolExecutor(4) as pool:
        list(pool.map(mod.subtract, range(100), range(0, 200, 2)))
    launches = list(ky.read_capture(tmp_path))
    assert sorted(x.id for x in launches) == sorted(x.result for x in launches) == list(range(100))


def test_when_nothing_matches_it_names_what_ran(mod, tmp_path):
    with (
        pytest.warns(RuntimeWarning, match="none was of subtact; there were subtract"),
        ky.capture(tmp_path, "subtact"),
    ):
        mod.subtract(1, 2)


def test_calls_return_to_the_path_in_c_afterwards(mod, tmp_path, monkeypatch):
    states = []
    monkeypatch.setattr(_native, "set_intercepting", states.append)
    with pytest.raises(ZeroDivisionError), ky.capture(tmp_path):
        raise ZeroDivisionError
    assert states == [True, False]


TRANSPOSING = b"""#include <stdint.h>
void matmul(int64_t m, uint8_t n, short k, const float *a, const float *b, float *c) {
    c[0] = a[1], c[1] = m + n + k;
}
long subtract(long in, long from) { return in * from; }"""


def test_a_swapped_call_keeps_its_inference_layout_and_results(mod):
    a = np.asfortranarray(np.arange(6, dtype=np.float32).reshape(2, 3))
    with ky.swap("*", TRANSPOSING) as swap:
        assert mod.matmul(a=a, b=a.T).tolist() == [[1, 7], [0, 0]]
        assert mod.subtract.measure(3, 4).result == 12
        with pytest.raises(ky.ArgumentError, match="n is 256, outside the range of uint8"):
            mod.matmul(a=a, b=np.zeros((3, 256), np.float32))
        with pytest.raises(ky.KernelError, match="its result is 4294967296, outside the range of int32"):
            mod.subtract(1 << 16, 1 << 16)
    assert (swap.count, mod.subtract(3, 4)) == (3, 1)


def test_a_replacement_that_does_not_fit_is_refused(mod, tmp_path):
    with (
        pytest.raises(ky.ArgumentError, match="has no kernel saxpy; it has matmul, subtract"),
        ky.swap(mod.saxpy, TRANSPOSING),
    ):
        pytest.fail("the block was entered")
    with pytest.raises(ky.LoadError, match="no such file"), ky.swap("saxpy", tmp_path / "missing.c"):
        pytest.fail("the block was entered")
    greedy = b"void f(int n, float a, const float x[2 * n], float *y) {}"
    with ky.swap("saxpy", greedy), pytest.raises(ky.ArgumentError, match="x has 1 elements, but needs 2"):
        mod.saxpy(1, 1, floats(1), floats(1))


def test_replay_tells_wrong_from_broken_and_from_changing_an_input(mod, tmp_path):
    with ky.capture(tmp_path):
        mod.saxpy(4, 1, floats(1, 2, 3, 4), floats(0, 0, 0, 0))
    (launch,) = ky.read_capture(tmp_path)

    def replay(body, **options):
        return launch.replay(
            "host", b"void f(int n, float a, float x[2][2], float *y) { %s }" % body, **options
        )

    copying = b"for (int i = 0; i < n; i++) y[i] = x[i / 2][i % 2]"
    assert replay(copying + b"; x[1][1] = 0;").reason is ky.Reason.CHANGED_INPUT
    assert replay(b"oops").reason is ky.Reason.DOES_NOT_BUILD
    wrong = replay(copying + b" + i / 3;").differences["y"]
    assert (wrong.count, wrong.largest_error, wrong.first_index) == (1, 1, (3,))
    assert replay(copying + b" + i / 3;", atol=1).ok


def test_a_swapped_launch_is_captured_with_the_replacements_result(mod, tmp_path):
    with ky.swap("subtract", TRANSPOSING), ky.capture(tmp_path):
        mod.subtract(3, 4)
    (launch,) = ky.read_capture(tmp_path)
    assert str(launch.replay("host")) == "wrong: return is 1, expected 12"


def test_a_module_of_tvm_is_captured_with_its_results(tmp_path):
    mod = ky.load(tvm_module())
    with ky.capture(tmp_path):
        mod.scale(np.ones((2, 3), np.float32), 2, 1, np.zeros((2, 3), np.float32))
        mod.choose(False, 1, 2.5)
    scale, choose = ky.read_capture(tmp_path)
    assert (scale.outputs["y"].sum(), choose.result) == (18, 2.5)
    assert scale.replay("host").ok and choose.replay("host").ok


PLUG_IN = """from kernyard.targets import plugin
TRAITS = plugin.Traits(language="mine")
def open_backend(settings): return plugin.backend_for("sandbox", settings)
"""
ON_PLUG_IN = """import kernyard as ky
with ky.connect("mine") as target, ky.capture("capture"):
    target.load(b"int twice(int x) { return 2 * x; }").twice(4)
print(ky.read_capture("capture")[0].replay().reason)
"""


def test_a_launch_in_a_plug_ins_language_is_replayed_where_that_is_installed(tmp_path):
    (tmp_path / "mine.py").write_text(PLUG_IN)
    (listing := tmp_path / "mine-1.dist-info").mkdir()
    (listing / "entry_points.txt").write_text("[kernyard.targets]\nmine = mine\n")
    assert subprocess.check_output([sys.executable, "-c", ON_PLUG_IN], cwd=tmp_path, text=True) == "correct\n"
    with pytest.raises(ky.CaptureError, match=r"of the kind 'mine'.*install the plug-in"):
        ky.read_capture(tmp_path / "capture")[0].replay()


def test_a_launch_that_there_is_no_memory_to_capture_still_runs_and_says_so(tmp_path):
    class Greedy(dict):
        def items(self):
            raise MemoryError

    first = ky.load(b"typedef struct { int x; } box; int first(box b) { return b.x; }").first
    with pytest.warns(RuntimeWarning, match="could not be captured: out of memory"), ky.capture(tmp_path):
        assert first(Greedy(x=3)) == 3
