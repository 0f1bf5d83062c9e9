"""The opencl target, beyond what it shares with the others in tests/conformance."""

import json
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.opencl import open_device

import kernyard as ky

pytestmark = pytest.mark.xdist_group("opencl")

KERNELS = b"""
#include <kernyard.h>
typedef float real;
typedef float4 real4;
typedef struct { char tag; real4 shift; int repeat[2]; } settings;
constant float4 ones = (float4)(1, 1, 1, 1);
constant sampler_t nearest = CLK_NORMALIZED_COORDS_FALSE | CLK_FILTER_NEAREST;
real twice(real x) { return 2 * x; }

kernel void scale(global real *x, real by) { x[get_global_id(0)] *= by; }

__kernel __attribute__((reqd_work_group_size(4, 1, 1)))
void sums(__constant int *x, __local int *scratch, __global int *restrict total) {
    scratch[get_local_id(0)] = x[get_global_id(0)];
    barrier(CLK_LOCAL_MEM_FENCE);
    if (get_local_id(0) == 0) total[get_group_id(0)] = scratch[0] + scratch[1] + scratch[2] + scratch[3];
}

kernel void ids(global int *out) { out[get_global_id(1) * 4 + get_global_id(0)] = get_local_size(0); }

kernel void move(int n, KY_SIZE(n) KY_OUT global real4 *out, float3 by, settings s) {
    out[get_global_id(0)] = (float4)(by, s.tag) + s.shift * s.repeat[1] + ones;
}

kernel void copy(global const int *from, global int *to) {
    to[get_global_id(0)] = from[get_global_id(0)] + 1;
}
kernel void is_null(global const int *x, KY_OUT global int *answer) { *answer = x == 0; }
kernel void say(int n) { printf("said %d\\n", n); }
kernel void wild(global int *x, long far) { x[0] = 1, x[far] = 1; }
kernel void spin(global volatile int *x) { while (x[0] == 0) x[1]++; }
kernel void picture(read_only image2d_t image, sampler_t sampler) {}
"""


@pytest.fixture(scope="module")
def target():
    with open_device() as opened:
        yield opened


@pytest.fixture(scope="module")
def mod(target):
    return target.load(KERNELS)


def test_a_plain_kernel_takes_arrays_and_buffers_with_typedefs_resolved(mod, target):
    x = np.arange(4, dtype=np.float32)
    resident = target.array(x)
    scale = mod.scale.options(global_size=3)
    scale(x, 2)
    assert scale.measure(by=3, x=resident).seconds > 0
    assert (x.tolist(), resident.numpy().tolist()) == ([0, 2, 4, 3], [0, 3, 6, 3])
    assert scale.prototype == "__kernel void scale(__global real *x, real by)"
    with pytest.raises(ky.ArgumentError, match="must have float32"):
        scale(np.zeros(3), 2)
    assert "twice" not in mod


def test_local_memory_is_passed_as_its_size_in_bytes(mod):
    x, total = np.arange(8, dtype=np.int32), np.zeros(2, np.int32)
    x.flags.writeable = False
    sums = mod.sums.options(global_size=8, local_size=4)
    sums(x, 16, total)
    assert total.tolist() == [6, 22]
    for size, message in [(0, "scratch is 0"), (1 << 30, "local memory")]:
        with pytest.raises(ky.ArgumentError, match=message):
            sums(x, size, total)


def test_work_sizes_and_offsets_have_up_to_three_dimensions(mod):
    out = np.zeros((3, 4), np.int32)
    mod.ids.options(global_size=(2, 2), local_size=[2, 1], global_offset=(1, 1))(out)
    mod.ids.options(global_size=(0, 2))(out)
    assert out.tolist() == [[0, 0, 0, 0], [0, 2, 2, 0], [0, 2, 2, 0]]


def test_bad_work_sizes_are_explained(mod):
    x = np.zeros(8, np.int32)
    for options, message in [
        ({}, r"options\(global_size="),
        ({"global_size": 1.5}, "global_size is 1.5"),
        ({"global_size": (1, 1, 1, 1)}, "one to three integers"),
        ({"global_size": -8}, "from 0 up"),
        ({"global_size": 8, "local_size": (4, 1)}, "has 1 dimensions"),
        ({"global_size": 8, "local_size": 2}, r"requires local_size=\(4, 1, 1\)"),
    ]:
        with pytest.raises(ky.ArgumentError, match=message):
            mod.sums.options(**options)(x, 16, x.copy())


def test_vectors_and_structs_are_passed_by_value(mod):
    settings = {"tag": 9, "shift": [1, 2, 3, 4], "repeat": [0, 10]}
    out = mod.move.options(global_size=2)(n=2, by=(0.5, 0, 0), s=settings)
    assert_array_equal(out, [[11.5, 21, 31, 50]] * 2)


def test_none_is_a_null_pointer(mod):
    is_null = mod.is_null.options(global_size=1)
    assert (is_null(None), is_null(np.zeros(1, np.int32))) == (1, 0)


def test_overlaps_become_one_buffer_or_are_refused(mod):
    x = np.zeros(2048, np.int32)
    copy = mod.copy.options(global_size=2)
    copy(x, x)
    copy(x, x[1024:])
    assert x[[0, 1, 2, 1024, 1025, 1026]].tolist() == [1, 1, 0, 2, 2, 0]
    with pytest.raises(ky.ArgumentError, match="to starts 4 bytes into"):
        copy(x, x[1:])


def test_a_kernel_of_images_says_why_it_cannot_be_called(mod):
    with pytest.raises(ky.ArgumentError, match="image is an image"):
        mod.picture(None, None)


def test_headers_macros_and_awkward_files_work_and_edits_are_seen(target, tmp_path):
    folder = tmp_path / "mes noyaux é"
    folder.mkdir()
    text = '\ufeff#include "step.h"\r\nkernel void put(global TYPE *x) { *x = STEP + MORE; }\r\n'
    (folder / "put.cl").write_bytes(text.encode())
    x = np.zeros(1, np.uint16)
    for step in (1, 2):
        (folder / "step.h").write_text(f"#define STEP {step}\n")
        mod = target.load(folder / "put.cl", define={"TYPE": "unsigned short"}, flags=["-DMORE=10"])
        mod.put.options(global_size=1)(x)
        assert x[0] == 10 + step


def test_a_program_binary_loads_and_takes_signatures(target, tmp_path):
    import pyopencl as cl

    context = cl.Context(cl.get_platforms()[0].get_devices()[:1])
    program = cl.Program(context, "kernel void fill(int n, global int *x) { x[get_global_id(0)] = n; }")
    (tmp_path / "fill.bin").write_bytes(program.build("-cl-kernel-arg-info").binaries[0])
    declared = "void fill(int n, KY_OUT int x[n]);"
    fill = target.load(tmp_path / "fill.bin", signatures=declared).fill
    assert fill.options(global_size=2)(2).tolist() == [2, 2]
    with pytest.raises(ky.BuildError, match="does not fit the kernel"):
        target.load(tmp_path / "fill.bin", signatures="void fill(int n);")


def test_what_cannot_be_loaded_is_explained(target, tmp_path):
    (tmp_path / "bad.cl").write_text("\nkernel void bad() { nothing = 1; }")
    (tmp_path / "plain.c").write_text("void f(void) {}")
    with pytest.raises(ky.BuildError, match=r"bad\.cl:2:\d+.*nothing"):
        target.load(tmp_path / "bad.cl")
    with pytest.raises(ky.LoadError, match="only the target opencl"):
        ky.load(tmp_path / "bad.cl")
    with pytest.raises(ky.LoadError, match="runs OpenCL C"):
        target.load(tmp_path / "plain.c")
    with pytest.raises((ky.LoadError, ky.BuildError)):
        target.load(b"\0 no program" * 20)
    with pytest.raises(ky.LoadError, match="has no kernel other"):
        target.load(b"kernel void one() {}", exports=["other"])
    for spec in ("opencl:99", "opencl:x"):
        with pytest.raises(ky.TargetError, match="there is no"):
            ky.connect(spec)


def test_an_isolated_target_survives_a_crash_and_a_hang(capsys):
    with open_device(timeout=60, global_size=1) as target:
        mod, x = target.load(KERNELS), np.zeros(2, np.int32)
        lost = target.array(x)
        with pytest.raises(ky.KernelCrash, match="wild"):
            mod.wild(x, 1 << 44)
        with pytest.raises(ky.KernelTimeout, match="spin ran past"):
            mod.spin.options(timeout=0.3)(x)
        with pytest.raises(ky.KernelCrash, match="wild wrote past the end of x"):
            mod.wild(x, 2)
        mod.say(7)
        assert (capsys.readouterr().out, x.tolist(), target.generation) == ("said 7\n", [0, 0], 2)
        with pytest.raises(ky.TargetError, match="lost"):
            lost.numpy()


def test_the_command_line_lists_devices_and_runs_kernels(target, tmp_path):
    def kernyard(*words):
        command = [sys.executable, "-m", "kernyard", *words, "--json"]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    assert '"opencl:0"' in kernyard("targets")
    (tmp_path / "scale.cl").write_text("kernel void scale(global float *x) { x[get_global_id(0)] *= 2; }")
    report = kernyard("run", str(tmp_path / "scale.cl"), "x=1,2,3", "--on", "opencl", "--global-size", "2")
    assert json.loads(report)["runs"][0]["outputs"]["x"]["values"] == [2, 4, 3]


def test_the_targets_own_launches_are_captured_swapped_and_replayed(tmp_path):
    (tmp_path / "step.h").write_text("#define STEP 1\n")
    text = "kernel void bump(global int *x, local int *room) { x[get_global_id(0)] += %s; }"
    (tmp_path / "bump.cl").write_text('#include "step.h"\n' + text % "STEP")
    x = np.zeros(4, np.int32)
    with open_device(global_size=3) as target:
        bump = target.load(tmp_path / "bump.cl").bump
        with ky.capture(tmp_path / "capture"):
            bump(x, 4)
            bump.options(global_size=1, global_offset=3)(target.array(x), 4)
        with ky.swap("bump", (text % 10).encode(), launches=1):
            bump(x, 4)
            bump.options(global_size=1)(x, 4)
    assert x.tolist() == [12, 2, 2, 0]
    (tmp_path / "step.h").unlink()
    first, second = ky.read_capture(tmp_path / "capture")
    assert second.outputs["x"].tolist() == [1, 1, 1, 1]
    assert first.replay().ok
    with open_device() as target:
        assert second.replay(target).ok
        assert second.replay(target, (text % 2).encode()).differences["x"].first_index == (3,)


ADD = """#include <kernyard.h>
kernel void add(int n, KY_SIZE(n) global const float *x, KY_SIZE(n) KY_OUT global float *y) {
    size_t i = get_global_id(0);
    %s;
}"""
FAULTS = {
    "y[i] = 1 + x[i]": "correct",
    "if (i) y[i] = x[i] + 1": "left output unwritten",
    "y[i] = x[i] + 1, ((global float *)x)[i] = 0": "changed an input",
    "y[i] = x[i] + 1, y[i + n] = 0": "wrote out of bounds",
}


def test_replay_and_check_judge_its_launches_as_any_others(target, tmp_path):
    add = target.load((ADD % "y[i] = x[i] + 1").encode()).add.options(global_size=4)
    with ky.capture(tmp_path):
        add(x=np.float32([1, 2, 3, 4]))
    (launch,), sources = ky.read_capture(tmp_path), [(ADD % body).encode() for body in FAULTS]
    assert launch.kind == "opencl"
    assert [launch.replay(target, source).reason for source in sources] == list(FAULTS.values())
    with open_device(isolate=True) as isolated:
        with pytest.raises(ky.ArgumentError, match=r"cannot confine.*--trusted"):
            ky.check(sources, against=tmp_path, target=isolated)
        verdicts = ky.check(sources[:2], against=tmp_path, target=isolated, trusted=True, rank=False)
    assert [verdict.reason for verdict in verdicts] == list(FAULTS.values())[:2]
