"""Replay and --verify accept what rounding explains, also where a sum cancels, and nothing else."""

import os
import sys

import numpy as np
import pytest
from support.opencl import open_device

import kernyard as ky

DOT = """float dot(int n, const float x[n], const float y[n]) {
    %s sum = 0;
    for (int i = 0; i < n; i++) sum += (%s)x[i] * y[i];
    return %s;
}"""
PLAIN, EXACT = DOT % ("float", "float", "sum"), DOT % ("double", "double", "sum")
SHORT = EXACT.replace("i = 0", "i = 1")
# In each launch the last term cancels all others, so that only rounding is left.
MAIN = """#include <stdlib.h>
float dot(int, const float *, const float *);
void start(void) __attribute__((weak));
int main(int, char **words) {
    float x[100], y[100];
    if (start) start();
    for (int launch = 0; launch < atoi(words[1]); launch++) {
        double sum = 0;
        for (int i = 0; i < 99; i++) x[i] = drand48() - 0.5, y[i] = drand48() - 0.5, sum += x[i] * y[i];
        x[99] = -sum, y[99] = 1;
        dot(100, x, y);
    }
}""".replace("int, char", "int count, char")
SIGNATURE = "float dot(int n, const float x[n], const float y[n]);"


def cancelling():
    x, y = np.random.default_rng(0).normal(size=(2, 100)).astype(np.float32)
    x[-1], y[-1] = -np.dot(x[:-1], y[:-1]), 1
    return {"x": x, "y": y}


@pytest.fixture
def swap(hooked, project):
    def run(original, replacement, launches, *words):
        project.compile("libdot.so", original)
        project.run("cc", project.write("main.c", MAIN), "./libdot.so", "-o", "main")
        project.write("mine.c", replacement)
        words = "-k", "dot", "--with", "mine.c", "--verify", *words
        return hooked("swap", *words, program=["./main", str(launches)], signature=SIGNATURE)

    return run


def test_a_more_exact_sum_is_verified(swap):
    done, report = swap(PLAIN, EXACT, 80)
    assert (done.status, report["kernels"][0]["verified"], report["notices"]) == (0, 80, [])


def test_a_dropped_term_is_found_and_the_rest_are_counted(swap):
    done, report = swap(PLAIN, SHORT, 200)
    assert (done.status, report["kernels"][0]["verified"], report["kernels"][0]["differing"]) == (1, 200, 200)
    assert report["first_difference"]["id"] == 0 and "fixed" not in report["first_difference"]["message"]


def test_a_given_tolerance_is_not_widened(swap):
    assert swap(PLAIN, EXACT, 3, "--atol", "1e-12")[1]["kernels"][0]["differing"] == 3


@pytest.mark.parametrize(
    ("state", "result", "why"),
    [
        ("static float by; void start(void) { by = 1; }", "by * sum + (by - 1)", "another answer on its own"),
        ("static int calls;", "sum + calls++", "in two ways"),
        ("static int *on; void start(void) { static int one = 1; on = &one; }", "*on * sum", "SIGSEGV"),
    ],
)
def test_an_original_that_cannot_be_tried_gets_a_fixed_tolerance(swap, state, result, why):
    done, report = swap(state + DOT % ("float", "float", result), SHORT, 1)
    message = report["first_difference"]["message"]
    assert done.status == 1 and "the tolerance was a fixed one" in message and why in message


def test_nothing_of_the_programs_data_is_left(swap, tmp_path, monkeypatch):
    os.mkdir(folder := tmp_path / "temporary")
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr("tempfile.tempdir", None)
    assert swap(PLAIN, EXACT, 2)[0].status == 0 and not os.listdir(folder)


def test_replay_and_swap_in_python_look_again(tmp_path):
    dot = ky.load(PLAIN.encode()).dot
    with ky.capture(tmp_path / "capture"):
        dot(**cancelling())
    [launch] = ky.read_capture(tmp_path / "capture")
    assert launch.replay(None, EXACT.encode()).ok
    assert not launch.replay(None, EXACT.encode(), atol=0).ok and not launch.replay(None, SHORT.encode()).ok
    with ky.swap(dot, EXACT.encode(), verify=True) as swapped:
        dot(**cancelling())
    assert swapped.verified == 1
    with pytest.raises(ky.KernelError, match="not correct"), ky.swap(dot, SHORT.encode(), verify=True):
        dot(**cancelling())


def test_a_large_column_does_not_excuse_a_small_one_in_a_replay(tmp_path):
    source = "void k(int n, const float x[n], float y[n][2]) { while (n--) y[n][0] = 1e5f, y[n][1] = %s; }"
    with ky.capture(tmp_path / "capture"):
        ky.load((source % "x[n]").encode()).k(x=np.ones(50, "f"), y=np.zeros((50, 2), "f"))
    verdict = ky.read_capture(tmp_path / "capture")[0].replay(None, (source % "x[n] * 1.01f").encode())
    assert verdict.differences["y"].count == 50


def test_replay_says_when_its_tolerance_was_fixed(tmp_path):
    module = ky.load(("float by;" + DOT % ("float", "float", "by * sum + 2 * by")).encode())
    module.globals["by"] = 1
    with ky.capture(tmp_path / "capture"):
        module.dot(**cancelling())
    verdict = ky.read_capture(tmp_path / "capture")[0].replay(None, SHORT.encode())
    assert not verdict.ok and "the tolerance was a fixed one" in verdict.message


DEVICE_DOT = """kernel void total(int n, global const float *x, global float *out) {
    float sum = 0;
    for (int i = %s) sum += x[i];
    *out = sum;
}"""
DEVICE_PROGRAM = f"""
import numpy as np, pyopencl as cl
context = cl.Context(cl.get_platforms()[0].get_devices()[:1])
queue, x = cl.CommandQueue(context), np.random.default_rng(0).normal(size=100).astype("f")
x[-1] = -x[:-1].sum()
arrays = [cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=each) for each in (x, x[:1])]
program = cl.Program(context, {DEVICE_DOT % "0; i < n; i++"!r}).build()
program.total(queue, (1,), None, np.int32(100), *arrays).wait()
"""


@pytest.mark.xdist_group("opencl")
@pytest.mark.parametrize(("loop", "status"), [("n - 1; i >= 0; i--", 0), ("1; i < n; i++", 1)])
def test_a_devices_launch_is_looked_at_again(hooked, project, monkeypatch, loop, status):
    open_device().close()
    monkeypatch.setenv("PYOPENCL_NO_CACHE", "1")
    project.write("mine.cl", DEVICE_DOT % loop)
    program = [sys.executable, "-c", DEVICE_PROGRAM]
    done, report = hooked("swap", "--with", "mine.cl", "--verify", program=program, signature=None)
    assert (done.status, report["kernels"][0]["verified"], report["notices"]) == (status, 1, [])


def test_a_small_update_that_is_left_undone_is_found(hooked, project):
    step = "void step(int n, float y[n]) { %s }"
    project.compile("libstep.so", step % "while (n--) y[n] -= 1e-4f * y[n];")
    main = "void step(int, float *); int main(void) { step(2, (float[]){1, 2}); }"
    project.run("cc", project.write("main.c", main), "./libstep.so", "-o", "main")
    words = "-k", "step", "--with", project.write("mine.c", step % "return;"), "--verify"
    done, report = hooked("swap", *words, program=["./main"], signature="void step(int n, float y[n]);")
    assert done.status == 1, done.err
    assert report["first_difference"]["reason"] == "left output unwritten"


NUMPYS_DOTS = """
import numpy as np
random = np.random.default_rng(0)
for n in random.integers(2, 2000, 20_000):
    np.dot(*random.standard_normal((2, n), np.float32))
"""
SDOT = """float sdot(long n, const float *x, long incx, const float *y, long incy) {
    double sum = 0;
    for (long i = %d; i < n; i++) sum += (double)x[i * incx] * y[i * incy];
    return sum;
}"""


@pytest.mark.parametrize("first", [0, 1])
def test_numpys_own_sdot_against_one_in_double(hooked, project, first):
    words = (
        "-k",
        "sdot",
        "--with",
        project.write("mine.c", SDOT % first),
        "--verify",
        "--launches",
        "1-",
    )  # NumPy tests the first
    done, report = hooked("swap", *words, program=[sys.executable, "-c", NUMPYS_DOTS], signature=None)
    [counts] = report["kernels"]
    assert counts["verified"] == counts["replaced"] >= 20_000 and not report["notices"]
    assert (done.status, counts["differing"] > 19_000) == (1, True) if first else done.status == 0


def test_a_wrong_zero_in_an_output_is_not_taken_for_one_that_was_left(hooked, project):
    ones = "void ones(int n, float *y) { while (n--) y[n] = %s; }"
    project.compile("libones.so", ones % "1")
    main = "void ones(int, float *); int main(void) { ones(2, (float[]){7, 7}); }"
    project.run("cc", project.write("main.c", main), "./libones.so", "-o", "main")
    words = "-k", "ones", "--with", project.write("mine.c", ones % "n"), "--verify"
    declared = "#include <kernyard.h>\nvoid ones(int n, KY_OUT float y[n]);"
    _, report = hooked("swap", *words, program=["./main"], signature=declared)
    assert report["first_difference"]["reason"] == "wrong"


POINT = "typedef struct { float x, y; } point;\n"
NEAREST = """int nearest(int n, const point p[n]) {
    int best = 0;
    for (int i = 1; i < n; i++)
        if (p[i].x * p[i].x + p[i].y * p[i].y %s p[best].x * p[best].x + p[best].y * p[best].y) best = i;
    return best;
}"""


@pytest.mark.parametrize(("test", "status"), [("<=", 0), (">", 1)])
def test_floats_within_structs_may_decide_an_integer_as_in_a_replay(hooked, kernyard, project, test, status):
    project.compile("libnearest.so", POINT + NEAREST % "<")
    declared = POINT + "int nearest(int n, const point p[n]);"
    main = declared + "int main(void) { nearest(3, (point[]){{3, 4}, {0, 5}, {9, 9}}); }"
    project.run("cc", project.write("main.c", main), "./libnearest.so", "-o", "main")
    mine = project.write("mine.c", POINT + NEAREST % test)
    program = {"program": ["./main"], "signature": declared}
    hooked("capture", "-k", "nearest", "-o", "capture", **program)
    assert kernyard("replay", "capture", "--with", mine).status == status
    assert hooked("swap", "-k", "nearest", "--with", mine, "--verify", **program)[0].status == status
