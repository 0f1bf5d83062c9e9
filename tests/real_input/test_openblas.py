"""cblas_dgemm from Debian's OpenBLAS, and from the one inside NumPy's wheel."""

import sysconfig
from pathlib import Path

import numpy as np
import pytest
from support.system import missing

import kernyard as ky

MULTIARCH = sysconfig.get_config_var("MULTIARCH")

DECLARATIONS = """
enum order { RowMajor = 101, ColMajor = 102 };
enum transpose { NoTrans = 111, Trans = 112 };
#define SPAN(rows, columns, ld) \\
    (order == RowMajor ? (rows - 1) * ld + columns : (columns - 1) * ld + rows)
void DGEMM(enum order order, enum transpose ta, enum transpose tb, INT m, INT n, INT k, double alpha,
           const double a[ta == NoTrans ? SPAN(m, k, lda) : SPAN(k, m, lda)], INT lda,
           const double b[tb == NoTrans ? SPAN(k, n, ldb) : SPAN(n, k, ldb)], INT ldb,
           double beta, double c[SPAN(m, n, ldc)], INT ldc);
"""


def debian_library():
    path = Path(f"/usr/lib/{MULTIARCH}/libopenblas.so")
    return path if path.exists() else missing("needs OpenBLAS; install the package libopenblas-dev")


def numpy_library():
    found = list((Path(np.__file__).parents[1] / "numpy.libs").glob("libscipy_openblas64_*.so"))
    return found[0] if found else missing("needs NumPy's own wheel, which has an OpenBLAS")


@pytest.fixture(scope="module", params=["debian", "numpy"])
def dgemm(request):
    if request.param == "debian":
        library, name, integer = debian_library(), "cblas_dgemm", "int"
    else:
        library, name, integer = numpy_library(), "scipy_cblas_dgemm64_", "int64_t"
    with ky.load(library, signatures=DECLARATIONS, define={"DGEMM": name, "INT": integer}) as module:
        yield module[name]


def matrices(order, *shapes):
    random = np.random.default_rng(0)
    return [np.asarray(random.random(shape), order=order) for shape in shapes]


def test_row_major(dgemm):
    a, b, c = matrices("C", (150, 170), (170, 130), (150, 130))
    expected = 2 * a @ b + 0.5 * c
    dgemm("RowMajor", "NoTrans", "NoTrans", 150, 130, 170, 2.0, a, 170, b, 130, 0.5, c, 130)
    np.testing.assert_allclose(c, expected)


def test_column_major(dgemm):
    a, b, c = matrices("F", (150, 170), (170, 130), (150, 130))
    dgemm(102, 111, 111, 150, 130, 170, 1.0, a, 150, b, 170, 0.0, c, 150)
    np.testing.assert_allclose(c, a @ b)


def test_a_transposed_corner_of_a_larger_matrix(dgemm):
    a, b, c = matrices("C", (9, 9), (4, 5), (3, 5))
    dgemm("RowMajor", "Trans", "NoTrans", m=3, n=5, k=4, alpha=1, a=a, lda=9, b=b, ldb=5, beta=0, c=c, ldc=5)
    np.testing.assert_allclose(c, a[:4, :3].T @ b)


def test_a_leading_dimension_that_reaches_past_the_array_is_refused(dgemm):
    a, b, c = matrices("F", (3, 4), (4, 5), (3, 5))
    with pytest.raises(ky.ArgumentError, match=r"a has 12 elements, but .*lda = 4.* needs 15"):
        dgemm(102, 111, 111, 3, 5, 4, 1.0, a, 4, b, 4, 0.0, c, 3)


def test_the_librarys_own_header_serves_as_signatures():
    debian_library()
    with ky.load([], libraries=["openblas"], signatures=f"/usr/include/{MULTIARCH}/cblas.h") as blas:
        a, b, c = matrices("C", (3, 4), (4, 5), (3, 5))
        blas.cblas_dgemm("CblasRowMajor", "CblasNoTrans", "CblasNoTrans", 3, 5, 4, 1, a, 4, b, 5, 0, c, 5)
        np.testing.assert_allclose(c, a @ b)
