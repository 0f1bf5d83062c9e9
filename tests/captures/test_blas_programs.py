"""Programs that call BLAS and LAPACK, captured, replayed and swapped with no --signature."""

import ctypes.util
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support.compiling import Project
from support.system import missing, require_program

import kernyard as ky

SOURCES = Path(__file__).parent / "sources"
NETLIB = f"/usr/lib/{os.uname().machine}-linux-gnu"
SECRET = b"PRIVATE!"


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    """On Netlib's libraries, whose CBLAS entries call the Fortran ones."""
    if not os.path.exists(f"{NETLIB}/lapack/liblapack.so") or not ctypes.util.find_library("blas"):
        missing("needs Netlib's LAPACK; install the packages libblas-dev and liblapack-dev")
    made = Project(tmp_path_factory.mktemp("blas"))
    folders = [f"-{x}{NETLIB}/{name}" for name in ("blas", "lapack") for x in ("L", "Wl,-rpath,")]
    made.run("cc", "-w", SOURCES / "blas_program.c", *folders, "-llapack", "-lblas", "-pthread", "-o", "main")
    return made.directory / "main"


@pytest.fixture
def run(hooked, program):
    return lambda *words, scene: hooked(*words, program=[program, scene], signature=None)


def swap(run, kernel, scene, *words):
    return run("swap", "-k", kernel, "--with", SOURCES / "blas_mine.c", "--verify", *words, scene=scene)


def stored(folder):
    return b"".join(x.read_bytes() for name in ("launches", "arrays") for x in Path(folder, name).iterdir())


def counts(report):
    return {x["name"]: x["calls"] for x in report["kernels"]}


def test_a_routine_that_is_entered_through_cblas_is_one_launch(run):
    done, report = run("trace", "-k", "dgemm", "-k", "ddot", scene="entries")
    assert (done.status, counts(report)) == (0, {"cblas_dgemm": 1, "dgemm_": 2, "cblas_ddot": 1})
    assert counts(run("trace", "-k", "dgemm_", scene="entries")[1]) == {"dgemm_": 3}


def test_a_replacement_goes_to_the_entry_that_it_fits(run, kernyard):
    done, report = swap(run, "dgemm", "entries")
    assert (done.status, report["replaced"], report["first_difference"]) == (0, 2, None)
    assert report["notices"] == [
        "cblas_dgemm is left alone: the replacement is for that routine's other entry, dgemm_"
    ]
    assert swap(run, "cblas_dgemm", "entries")[0].status != 0
    run("capture", "-k", "dgemm", "-o", "cap", scene="entries")
    done = kernyard("replay", "cap", "-k", "dgemm", "--with", SOURCES / "blas_mine.c")
    assert (
        done.status == 0
        and "2 of 2 replays were correct" in done.out
        and "cblas_dgemm is left out" in done.err
    )


IN_FORTRAN = """subroutine daxpy(n, a, x, incx, y, incy)
  double precision a, x(incx, *), y(incy, *)
  y(1, :n) = y(1, :n) {} a * x(1, :n)
end"""


@pytest.mark.parametrize(("sign", "status"), [("+", 0), ("-", 1)])
def test_a_replacement_may_be_in_fortran_with_debug_information(run, tmp_path, sign, status):
    require_program("gfortran", "gfortran")
    (tmp_path / "mine.f90").write_text(IN_FORTRAN.format(sign))
    subprocess.run("gfortran -g -shared -fPIC mine.f90 -o mine.so".split(), cwd=tmp_path, check=True)
    done, report = run("swap", "-k", "daxpy", "--with", tmp_path / "mine.so", "--verify", scene="gaps")
    assert (done.status, report["replaced"], bool(report["first_difference"])) == (status, 1, bool(status))


@pytest.fixture(scope="module")
def gaps(program, tmp_path_factory):
    folder = tmp_path_factory.mktemp("gaps") / "cap"
    subprocess.run(
        [sys.executable, "-m", "kernyard", "capture", "-o", folder, "--", program, "gaps"], check=True
    )
    return folder


def test_what_a_routine_does_not_read_is_never_stored(gaps, kernyard):
    launches = ky.read_capture(gaps)
    assert [
        x.kernel for x in launches
    ] == "dgemm_ dgemm_ dgemm_ cblas_dtrmv cblas_dgbmv daxpy_ dcopy_".split()
    assert (
        SECRET not in stored(gaps) and len(stored(gaps)) < 100_000 and not any(x.incomplete for x in launches)
    )
    assert launches[0].inputs["a"].tolist() == [1, 2, 0, 0, 5, 6] and launches[0].inputs["transa_length"] == 1
    assert launches[1].inputs["a"] is None and launches[-1].inputs["x"].size == 1 + (1 << 20)
    assert "transa='N' transb='t' m=2 n=2 k=2 alpha=1.0 a=float64[6] lda=4" in kernyard("inspect", gaps).out
    assert [x["ok"] for x in kernyard("replay", gaps, "--json").json["replays"]] == [True] * len(launches)


@pytest.mark.parametrize(
    ("fault", "reason", "words"),
    [
        (0, "correct", "c matches"),
        (1, "wrote out of bounds", "wrote c[2], which lies in a gap"),
        (2, "wrong", "c[0] is nan"),  # reads c though beta is zero
        (3, "wrong", "c[0] is nan"),  # reads a gap
        (4, "changed an input", "a[0]"),  # which lies between the elements of c
    ],
)
def test_gaps_are_poisoned_on_our_own_copy(run, gaps, sandbox, fault, reason, words):
    launches = ky.read_capture(gaps)[:3]
    verdicts = [x.replay(sandbox, SOURCES / "blas_mine.c", define={"FAULT": fault}) for x in launches]
    verdict = next((x for x in verdicts if not x.ok), verdicts[0])
    assert verdict.reason == reason and words in verdict.message
    done, report = swap(run, "dgemm", "gaps", f"-DFAULT={fault}")
    assert (done.status, report["replaced"]) == (bool(fault), 3)
    assert "intact" in done.out
    assert not fault or report["first_difference"]["reason"] == reason


def test_a_check_and_an_export_know_the_gaps(gaps, tmp_path):
    source = (SOURCES / "blas_mine.c").read_bytes()
    candidates = [b"#define FAULT %d\n" % fault + source for fault in (0, 1, 2)]
    verdicts = ky.check(candidates, against=gaps, kernel="dgemm", rank=False, jobs=1, seed=1)
    assert [x.reason for x in verdicts] == ["correct", "wrote out of bounds", "wrong"]
    ky.read_capture(gaps)[0].export(tmp_path / "out")
    assert "c matches" in subprocess.check_output(["make", "-sC", tmp_path / "out", "run"], text=True)


def test_another_thread_may_write_in_the_gaps(run, kernyard):
    done, report = swap(run, "dgemm", "threads")
    assert (done.status, report["replaced"], done.out) == (0, 200, "no count was lost\n")


def test_a_workspace_is_each_kernels_own(run, kernyard):
    """The replacement asks for less than the original needs, and scribbles on it."""
    done, report = swap(run, "dsyev", "workspace")
    assert (done.status, report["replaced"], done.out) == (0, 2, "1 3\n")
    assert swap(run, "dsyev", "workspace", "-DFAULT=5")[1]["first_difference"]["id"] == 0
    (traced,) = run("trace", "-k", "dsyev", scene="workspace")[1]["kernels"]
    sizes = {x["first_launch"]: x["sizes"] for x in traced["sizes"]}
    assert sizes == {0: {"n": 2, "workspace query": True}, 1: {"n": 2}}
    run("capture", "-k", "dsyev", "-o", "cap", scene="workspace")
    query, launch = ky.read_capture("cap")
    assert (query.inputs["a"], set(query.outputs), set(launch.outputs)) == (
        None,
        {"work", "info"},
        {"w", "info"},
    )
    assert SECRET not in stored("cap")
    assert (
        kernyard("replay", "cap").status
        == kernyard("replay", "cap", "--with", SOURCES / "blas_mine.c").status
        == 0
    )
    assert not query.replay("sandbox", SOURCES / "blas_mine.c", define={"FAULT": 5})


DIALECT = """typedef INT integer; typedef double _Complex pair;
double cblas_ddot SUFFIX(integer n, const double *x, integer dx, const double *y, integer dy) {
    double sum = 0;
    for (integer i = 0; i < n; i++) sum += x[(dx < 0 ? i + 1 - n : i) * dx] * y[i * dy];
    return sum;
}
void zdotu_(pair *dot, integer *n, pair *x, integer *dx, pair *y, integer *dy) {
    *dot = 0;
    for (integer i = 0; i < *n; i++) *dot += x[i * *dx] * y[i * *dy];
}
double sasum_(integer *n, float *x, integer *dx) { return *n < 1 ? 0 : x[0] + x[*dx]; }
"""
DIALECT_MAIN = """int main(void) {
    double x[] = {1, 2, 3, 4};
    double _Complex dot;
    integer two = 2, one = 1;
    zdotu_(&dot, &two, (void *)x, &one, (void *)x, &one);
    return cblas_ddot SUFFIX(3, x, -1, x, 1) != 10 || sasum_(&two, (float[]){1, 2}, &one) != 3;
}"""


@pytest.mark.parametrize(
    ("integer", "suffix", "flag"), [("long", "", "-g0"), ("long", "", "-g"), ("int", "64_", "-g0")]
)
def test_the_library_tells_its_dialect_whatever_its_names_say(hooked, project, integer, suffix, flag):
    text = DIALECT.replace("INT", integer).replace(" SUFFIX", suffix)
    library = project.compile("libdialect.so", text, flag)
    declared = "".join(f"{x.partition(' {')[0]};\n" for x in text.splitlines() if x[0] not in " }")
    main = project.write("main.c", declared + DIALECT_MAIN.replace(" SUFFIX", suffix))
    project.run("cc", main, library, "-o", "main")
    done, report = hooked("capture", "-o", "cap", program=[project.directory / "main"], signature=None)
    assert (done.status, report["notices"]) == (0, [])
    complex_dot, dot, total = ky.read_capture("cap")
    assert ("int64_t n" in dot.prototype) == (integer == "long")
    assert complex_dot.inputs["n"].dtype == np.dtype(integer[0])
    assert (dot.result, complex_dot.outputs["dot"][0], total.result) == (10, -10 + 28j, 3)


CHOOSY = """#include <stdlib.h>
static int by;
__attribute__((constructor)) static void choose(void) { by = getenv("MKL_CBWR") ? 2 : 1; }
void cblas_dscal(int n, double a, double *x, int dx) { while (n-- > 0) x[n * dx] *= a * by; }"""


def test_a_replay_and_an_export_have_the_variables_that_choose_a_librarys_code(hooked, kernyard, project):
    main = "void cblas_dscal(int, double, double *, int); int main() { cblas_dscal(1, 3, &(double){1}, 1); }"
    project.run("cc", project.write("main.c", main), project.compile("libchoosy.so", CHOOSY), "-o", "main")
    program = ["env", "MKL_CBWR=AVX2", f"MKL_KEY={SECRET.decode()}", project.directory / "main"]
    hooked("capture", "-k", "dscal", "-o", "cap", program=program, signature=None)
    assert ky.read_capture("cap")[0].outputs["x"] == 6 and SECRET not in stored("cap")
    assert kernyard("replay", "cap", "--on", "sandbox,host").status == 0
    ky.read_capture("cap")[0].export("out")
    assert "x matches" in subprocess.check_output(["make", "-sC", "out", "run"], text=True)


def test_a_namesake_is_not_taken_for_blas(hooked, project):
    library = project.compile("libown.so", "void saxpy_(int *n, float *x) { x[0] = *n; }", "-g")
    main = project.write(
        "main.c", "void saxpy_(int *, float *); int main() { saxpy_(&(int){1}, &(float){0}); }"
    )
    project.run("cc", main, library, "-o", "main")
    done, _ = hooked(
        "capture", "-k", "saxpy", "-o", "cap", program=[project.directory / "main"], signature=None
    )
    assert done.status == 1 and "not that of BLAS; declare it with --signature" in done.err


SCRIPT = """import numpy as np, scipy.linalg as la
random = np.random.default_rng(0)
for dtype in ("f4", "f8", "c8", "c16"):
    a = (random.standard_normal((9, 12)) + (1j if "c" in dtype else 0)).astype(dtype)
    b = np.ones((12, 9), dtype)
    a[2:, 3:8] @ b[:5, 1:4], a.T @ b.T, np.asfortranarray(a) @ b
    a @ a.T, a @ b[:, 2], a[0, ::2].dot(b[::2, 0])
square = a @ a.conj().T
np.linalg.svd(a), np.linalg.solve(square, a), np.linalg.lstsq(a.T, b), np.linalg.eig(square)
la.eigh(square, subset_by_value=(0, 9)), la.cholesky(square), la.qr(a), la.lu_factor(np.zeros((3, 3)))
"""


def test_the_routines_of_numpy_and_scipy_replay(hooked, kernyard):
    names = "sgemm zgemm dgemm dsyrk cgemv ddot zdotu zgesdd zgesv zgelsd zgeev zheevr zpotrf"
    names += " zgeqrf zungqr dgetrf"
    kernels = [word for name in names.split() for word in ("-k", name)]
    done, report = hooked(
        "capture", *kernels, "-o", "cap", program=[sys.executable, "-c", SCRIPT], signature=None
    )
    assert (done.status, report["notices"]) == (0, [])
    view = next(launch for launch in ky.read_capture("cap") if "dgemm" in launch.kernel)
    assert (view.inputs["lda"], view.inputs["a"].size) == (12, 6 * 12 + 5)
    replays = kernyard("replay", "cap", "--json").json["replays"]
    assert [x["message"] for x in replays if not x["ok"]] == [] and len(replays) == report["captured"]
