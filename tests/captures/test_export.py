"""`export`: a launch as a C program that needs nothing of kernyard."""

import shutil
import subprocess
import sys

import numpy as np
import pytest
from support.system import require_program
from support.tvm import tvm_module

import kernyard as ky

SOURCE = """#include <kernyard.h>
#include <string.h>
#include "a dir/step$.h"
typedef struct { short id; float parts[2]; } item;
struct state {
    const char *name;
    int n;
    KY_SIZE(n) float *taps;
    unsigned mode : 3, count : 9;
    struct { double sum; int seen[2]; } inner;
};
static int started;
void ky_init(void) { started = 1; }
int main(void) { return 7; }
static void body(int64_t begin, int64_t end, void *taps) {
    while (begin < end) ((float *)taps)[begin++] /= STEP;
}
const char *all(struct state *s, item by_value, const char *text, int n, const float from[n], float to[n],
                item items[2], double m[2][3], float *rows[2], KY_OUT int some[n], float *none) {
    ky_parallel_for(s->n, body, s->taps);
    s->count += strlen(s->name) + strlen(text) + started + !none;
    s->inner.sum += by_value.parts[1], s->inner.seen[1]++;
    for (int i = 0; i < n; i++) to[i] = from[i] + SHIFT;
    items[1].parts[1] += by_value.id, m[1][0] = m[0][2], rows[1][0] = rows[0][1], some[0] = 5;
    return "done";
}
float total(int n, const float x[n]) {
    float sum = 0;
    for (int i = 0; i < n; i++) sum += x[i];
    return sum + 0 * *(volatile const float *)&x[n];
}
"""


def make(directory, *words):
    command = ["make", "-s", "-C", directory, "run", *words]
    return subprocess.run(command, capture_output=True, text=True, env={"PATH": "/usr/bin:/bin"})


@pytest.fixture(scope="module")
def capture(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    (folder / "a dir").mkdir()
    (folder / "a dir/step$.h").write_text("#define STEP 3")
    (folder / "it's.c").write_text(SOURCE)
    module, line = ky.load(folder / "it's.c", define={"SHIFT": 'sizeof "$(x) #\'"'}), np.arange(6, dtype="f")
    state = {"name": "é*/", "n": 40, "taps": np.ones(40, "f"), "mode": 5, "count": 300}
    state["inner"] = {"sum": 1.5, "seen": np.int32([1, 2])}
    items = np.zeros(2, np.dtype([("id", "i2"), ("parts", "f", 2)], align=True))
    rows, matrix = [np.float32([1, 2]), np.float32([3])], np.arange(6.0).reshape(2, 3)
    with ky.capture(folder / "capture"):
        arrays = line[:5], line[1:], items, matrix, rows, np.arange(5, dtype="i"), None
        module.all.options(float_mode=1)(state, {"id": 3, "parts": [1, 2]}, "a\\\n", 5, *arrays)
        module.total(x=np.ones(25, "f")[:24])
    shutil.rmtree(folder / "a dir")
    return ky.read_capture(folder / "capture")


def test_structs_strings_overlaps_and_rounding_come_along(capture, tmp_path):
    capture[0].export(tmp_path / "first")
    done = make(moved := (tmp_path / "first").rename(tmp_path / "moved here"))
    assert done.returncode == 0, done.stdout + done.stderr
    for output in ("return", "s.count", "s.inner.seen", "items.parts", "rows[1]", "some"):
        assert f"{output} matches" in done.stdout
    assert "s.taps matches (largest error 0)" in done.stdout

    (moved / "code/it's.c").write_text(SOURCE.replace("m[0][2]", "9").replace("some[0] = 5", "0"))
    done = make(moved, "RUNS=3")
    assert done.returncode and "the quickest of 3 runs" in done.stdout
    assert "m: 1 of 6 elements differ, by up to 7; m[1, 0] is 9, expected 2" in done.stdout
    assert "some: 5 of 5 elements differ" in done.stdout


def test_valgrind_finds_a_read_past_the_end(capture, tmp_path, kernyard):
    require_program("valgrind", "valgrind")
    assert kernyard("export", capture.path, "-k", "total", "-o", tmp_path, "--json").json["kernel"] == "total"
    done = make(tmp_path, "RUN=valgrind -q --error-exitcode=9")
    assert done.returncode and done.stderr.count("Invalid read") == 1
    assert "total (it's.c:" in done.stderr and "0 bytes after a block of size 96" in done.stderr


def test_a_function_of_a_library_comes_with_those_that_it_needs(hooked, kernyard, tmp_path):
    hooked("capture", "-o", "cap", program="shapes")
    for kernel, output in (("halve", "points.y"), ("on_stack", "return.b")):
        assert kernyard("export", "cap", "-k", kernel, "-o", kernel).status == 0
        done = make(kernel)
        assert done.returncode == 0 and f"{output} matches" in done.stdout, done.stdout + done.stderr
    assert {x.name for x in (tmp_path / "halve/lib").iterdir()} == {"libkernels.so", "libhelper.so"}


def test_a_library_that_is_needed_by_its_path_comes_along(hooked, kernyard, project):
    project.compile("libinner.so", "int inner(int x) { return x + 1; }")
    project.compile("libouter.so", "int inner(int); int outer(int x) { return inner(x); }", "./libinner.so")
    main = project.write("main.c", "int outer(int); int main(void) { return outer(-1); }")
    project.run("cc", main, "./libouter.so", "-Wl,-rpath-link,.", "-o", "main")
    hooked("capture", "-o", "cap", program=["./main"], signature="int outer(int x);")
    assert kernyard("export", "cap", "-o", "out").status == 0
    (project.directory / "libinner.so").unlink()
    project.run("make", "-C", "out", "run")


def test_a_library_that_is_needed_by_two_names_comes_along(hooked, kernyard, project):
    """As conda's OpenBLAS is, by those of BLAS and of LAPACK."""
    both = "static int n; int first(void) { return ++n; } int second(void) { return n *= 10; }"
    project.compile("libone.so", "int first(void) { return 0; }")
    project.compile("libanother.so", "int second(void) { return 0; }")
    source = "int first(void), second(void); int outer(void) { return first(), second(); }"
    project.compile("libouter.so", source, "-L.", "-lone", "-lanother", "-Wl,-rpath,$ORIGIN")
    project.compile("libboth.so", both, "-Wl,-soname,libboth.so")
    for name in ("libone.so", "libanother.so"):
        (project.directory / name).unlink()
        (project.directory / name).symlink_to("libboth.so")
    main = project.write("main.c", "int outer(void); int main(void) { return outer() != 10; }")
    project.run("cc", main, "./libouter.so", "-o", "main")
    assert hooked("capture", "-o", "cap", program=["./main"], signature="int outer(void);")[0].status == 0
    (project.directory / "libboth.so").unlink()
    assert (done := kernyard("replay", "cap")).status == 0, done.out
    assert kernyard("export", "cap", "-o", "out").status == 0
    project.run("make", "-C", "out", "run")


def test_an_entry_of_tvm_needs_no_tvm(hooked, tmp_path):
    script = "import sys, numpy as np, tvm_ffi; x = np.ones(4096, 'f'); x = x[-x.ctypes.data % 64 // 4:]\n"
    script += "tvm_ffi.load_module(sys.argv[1]).scale(x[:16].reshape(2, 8), 2.0, 1, x[16:32].reshape(2, 8))"
    hooked(
        "capture",
        "-k",
        "scale",
        "-o",
        "cap",
        program=[sys.executable, "-c", script, tvm_module(".so")],
        signature=None,
    )
    with ky.capture("own"):
        ky.load(tvm_module()).choose(True, 2.5, 1)
    for name, line in (("cap", "y matches"), ("own", "return matches")):
        ky.read_capture(name)[0].export(f"{name}.out")
        done = make(f"{name}.out")
        assert done.returncode == 0 and line in done.stdout, done.stderr


def test_it_takes_one_launch_and_replaces_nothing(capture, kernyard, tmp_path):
    done = kernyard("export", capture.path, "-o", tmp_path / "out")
    assert done.status == 2 and "2 match" in done.err and "launch 0 of total" in done.err
    assert kernyard("export", capture.path, "-k", "other", "-o", tmp_path / "out").status == 1
    (tmp_path / "Makefile").write_text("mine")
    with pytest.raises(ky.ArgumentError, match="is not empty"):
        capture[1].export(tmp_path)
    assert [x.read_text() for x in tmp_path.iterdir()] == ["mine"]


PAIRS = """#include <kernyard.h>
typedef struct { int a, b[2], c; } pair;
void fill(int n, KY_OUT pair p[n]) { while (n--) p[n].a = p[n].c = n + 1; }
"""


def test_the_hooks_count_what_was_left_by_member_as_capture_does(project, hooked):
    inner = "struct { short x[2], y; } in[3];"
    text = PAIRS.replace("int a, b[2], c;", f"int a, b[2], c; {inner}").replace(
        "= n +", "= p[n].in[1].x[0] = n +"
    )
    project.compile("libk.so", text, f"-I{ky.get_include()}")
    main = "void fill(int, void *); int room[64]; int main(void) { fill(3, room); }"
    project.run("cc", project.write("main.c", main), "./libk.so", "-o", "main")
    hooked("capture", "-k", "fill", "-o", "hooked", program=["./main"], signature=project.write("k.h", text))
    with ky.capture("own"):
        ky.load(text.encode()).fill(3)
    left = {"p": 0, "p.a": 0, "p.b": 6, "p.c": 0, "p.in.x": 15, "p.in.y": 9}
    assert [ky.read_capture(name)[0].unchanged() for name in ("hooked", "own")] == [left, left]


def test_a_member_may_be_left_only_if_the_original_leaves_it(tmp_path):
    (source := tmp_path / "fill.c").write_text(PAIRS)
    with ky.capture(tmp_path / "capture"):
        ky.load(source).fill(3)
    [launch], lazy = ky.read_capture(tmp_path / "capture"), PAIRS.replace("= p[n].c ", "")
    assert launch.replay().ok
    verdict = launch.replay(None, lazy.encode())
    assert (verdict.reason, list(verdict.differences)) == ("left output unwritten", ["p.c"])
    launch.export(program := tmp_path / "program")
    assert subprocess.run(["make", "-sC", program, "run"], capture_output=True).returncode == 0
    next(program.rglob("fill.c")).write_text(lazy)
    done = subprocess.run(["make", "-sC", program, "run"], capture_output=True, text=True)
    assert done.returncode and "p.c: 3 of 3 elements differ" in done.stdout
