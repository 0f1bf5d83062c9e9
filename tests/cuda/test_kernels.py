"""Kernels as people write them match NumPy. The emulator looks for races meanwhile, and must find none."""

from functools import cache
from pathlib import Path

import numpy as np
import pytest
from ml_dtypes import bfloat16
from numpy.testing import assert_allclose, assert_array_equal


@pytest.fixture(scope="module")
def load(cuda):
    return cache(lambda name: cuda.load(Path(__file__).with_name("kernels") / f"{name}.cu"))


@pytest.fixture
def draw():
    rng = np.random.default_rng(5)

    def draw(*shape, dtype=np.float32):
        if np.issubdtype(dtype, np.integer):
            return rng.integers(-100, 100, shape).astype(dtype)
        return rng.standard_normal(shape).astype(dtype)

    return draw


def close(got, expected, tolerance=2e-5):
    assert_allclose(np.asarray(got, np.float64), expected, rtol=tolerance, atol=tolerance)


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True), dtype=np.float64)
    return powers / powers.sum(-1, keepdims=True)


def test_saxpy(load, draw):
    x, y = draw(2, 1000)
    expected = 3 * x + y
    load("arrays").saxpy.options(grid=3, block=96)(a=3, x=x, y=y)
    close(y, expected)


def test_vectors_of_four(load, draw):
    a, b = draw(2, 70, 4)
    assert_array_equal(load("arrays").add_by_fours.options(grid=2, block=64)(a=a, b=b), a + b)


def test_vectors_of_three_bytes(load, draw):
    pixels = draw(50, 3, dtype=np.uint8)
    assert_array_equal(
        load("arrays").gray.options(grid=1, block=64)(pixels=pixels), pixels @ [77, 150, 29] >> 8
    )


def test_transpose(load, draw):
    a = draw(21, 40)
    assert_array_equal(load("arrays").transpose.options(grid=(3, 2), block=(16, 16))(a=a), a.T)


def test_convolution_with_constant_and_dynamic_shared_memory(load, draw):
    smooth = load("arrays").smooth.options(grid=4, block=64, shared_bytes=68 * 4)
    close(smooth(x=(x := draw(200))), np.convolve(x, [1, 4, 6, 4, 1], "same"))


def test_stencil_in_three_dimensions(load, draw):
    u, v = draw(9, 9, 9, dtype=np.float64), np.zeros((9, 9, 9))
    load("arrays").laplace.options(grid=(2, 3, 5), block=(8, 4, 2))(u=u, v=v)
    around = sum(np.roll(u, by, axis) for by in (1, -1) for axis in range(3))
    close(v, np.pad((around - 6 * u)[1:-1, 1:-1, 1:-1], 1), 1e-13)


def test_reduction_by_a_tree(load, draw):
    x, total = draw(1000), np.zeros(1, np.float32)
    load("arrays").sum_by_tree.options(grid=8, block=128)(x=x, total=total)
    close(total, x.sum(dtype=np.float64), 1e-4)


def test_reduction_by_cooperative_groups(load, draw):
    (x, y), total = draw(2, 777, dtype=np.float64), np.zeros(1)
    load("arrays").dot_by_tiles.options(grid=(2, 2), block=64)(x=x, y=y, total=total)
    close(total, x @ y, 1e-12)


def test_reduction_by_shuffles(load, draw):
    a = draw(5, 100)
    assert_array_equal(load("arrays").argmax_rows.options(grid=5, block=32)(a=a), a.argmax(1))


def test_reduction_across_blocks(load, draw):
    kernel, x = load("arrays").sum_in_one_pass.options(grid=20, block=32), draw(630, dtype=np.int32)
    assert kernel(x=x, parts=np.zeros(20, np.int32), done=np.zeros(1, np.uint32)) == x.sum()


def test_scan(load, draw):
    x = draw(3, 256, dtype=np.int32)
    assert_array_equal(load("arrays").scan_rows.options(grid=3, block=128)(x=x), x.cumsum(1) - x)


def test_histogram(load, draw):
    data, counts = draw(5000, dtype=np.uint8), np.zeros(256, np.uint32)
    load("arrays").histogram.options(grid=4, block=96)(bytes=data, counts=counts)
    assert_array_equal(counts, np.bincount(data, minlength=256))


def test_compaction(load, draw):
    x, kept, count = draw(300, dtype=np.int32), np.zeros(300, np.int32), np.zeros(1, np.int32)
    load("arrays").keep_positive.options(grid=5, block=64)(x=x, kept=kept, count=count)
    assert sorted(kept[: count[0]]) == sorted(x[x > 0])


def test_sort(load, draw):
    expected = np.sort(rows := draw(3, 128))
    load("arrays").bitonic_sort.options(grid=3, block=128)(rows=rows)
    assert_array_equal(rows, expected)


def test_sparse_matrix(load, draw):
    a, x = draw(13, 40) * (draw(13, 40) > 0.7), draw(40)
    starts, columns = np.int32([0, *np.count_nonzero(a, 1).cumsum()]), a.nonzero()[1].astype(np.int32)
    close(
        load("arrays").sparse_times_vector.options(grid=1, block=64)(13, starts, columns, a[a != 0], x), a @ x
    )


def test_a_struct_by_value(load, draw):
    bodies, field = draw(40, 4), {"origin": [1, 2, 3], "softening": 0.5}
    energy = load("arrays").potential.options(grid=2, block=32)(field=field, bodies=bodies)
    close(energy, bodies[:, 3] / np.sqrt(((bodies[:, :3] - [1, 2, 3]) ** 2).sum(1) + 0.5))


@pytest.mark.parametrize("name", ["naive", "tiled"])
def test_matmul(load, draw, name):
    a, b = draw(35, 50), draw(50, 20)
    close(load("matmuls")[name].options(grid=(2, 3), block=(16, 16))(a=a, b=b), a.astype(float) @ b)


def test_products_of_bytes(load, draw):
    a, x = draw(20, 6, 4, dtype=np.int8), draw(6, 4, dtype=np.int8)
    assert_array_equal(
        load("matmuls").by_dp4a.options(grid=1, block=20)(a=a, x=x), (a * x.astype(int)).sum((1, 2))
    )


@pytest.mark.parametrize(
    ("instance", "factor", "total", "tolerance"),
    [
        ("16, 16, 16, __half, __half, float", np.float16, np.float32, 1e-5),
        ("16, 16, 16, __half, __half, __half", np.float16, np.float16, 2e-2),
        ("32, 8, 16", bfloat16, np.float32, 1e-5),
        ("8, 32, 16, __half", np.float16, np.float32, 1e-5),
        ("8, 32, 16, signed char", np.int8, np.int32, 0),
        ("16, 16, 8", np.float32, np.float32, 3e-2),
    ],
)
def test_matmul_by_wmma(load, draw, instance, factor, total, tolerance):
    [name] = [name for name in load("matmuls") if name.startswith(f"by_wmma<{instance},")]
    (rows, columns), order = map(int, instance.split(",")[:2]), "C" if "row_major" in name else "F"
    a, b = (np.asarray(draw(*shape, dtype=factor), order=order) for shape in ((32, 48), (48, 64)))
    c = np.asarray(draw(32, 64, dtype=total), order=order)
    expected = a.astype(float) @ b.astype(float) + c
    load("matmuls")[name].options(grid=(64 // columns, 32 // rows), block=32)(32, 64, 48, a, b, c)
    close(c, expected, tolerance)


def test_matmul_by_mma_ldmatrix_and_asynchronous_copies(load, draw):
    a, b = draw(64, 80, dtype=np.float16), draw(48, 80, dtype=np.float16)
    close(load("matmuls").by_mma.options(grid=(3, 2), block=64)(a=a, b=b), a.astype(float) @ b.T)


def test_softmax(load, draw):
    x = 20 * draw(4, 300)
    close(load("layers").softmax.options(grid=4, block=128)(x=x), softmax(x))


def test_cross_entropy(load, draw):
    x, labels = draw(3, 50), np.array([0, 49, 7])
    loss = load("layers").cross_entropy.options(grid=3, block=64)(x=x, labels=labels)
    close(loss, -np.log(softmax(x)[range(3), labels]))


def test_layer_norm(load, draw):
    x, (weight, bias) = draw(4, 200) + 3, draw(2, 200)
    y = load("layers").layer_norm.options(grid=4, block=96)(x=x, weight=weight, bias=bias)
    close(y, (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5) * weight + bias)


def test_rms_norm_of_bfloat16(load, draw):
    wide = (x := draw(3, 100, dtype=bfloat16)).astype(float)
    y = load("layers").rms_norm.options(grid=3, block=64)(x=x)
    assert y.dtype == bfloat16
    close(y, wide / np.sqrt((wide**2).mean(1, keepdims=True)), 4e-3)


def test_gelu(load, draw):
    x = 3 * draw(100)
    expected = x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))
    close(load("layers").gelu.options(grid=2, block=64)(x=x), expected)


def test_pairs_of_halves(load, draw):
    x = draw(40, 2, dtype=np.float16)
    y = load("layers").scaled_relu.options(grid=1, block=64)(by=0.3, x=x)
    assert_array_equal(y, np.maximum(x * np.float16(0.3), 0), strict=True)


def test_rotary_embedding(load, draw):
    x = draw(9, 16, 2)
    expected = (x @ [1, 1j]) * np.exp(1j * np.outer(range(9), 2 ** (-13 * np.arange(16) / 16)))
    load("layers").rotate_pairs.options(grid=9, block=16)(x=x)
    close(x, np.stack([expected.real, expected.imag], -1))


def test_attention(load, draw):
    q, k, v = draw(3, 2, 70, 8)
    scores = np.where(np.tri(70), q @ k.swapaxes(1, 2) / np.sqrt(8), -np.inf)
    close(load("layers").attention.options(grid=(3, 2), block=32)(q=q, k=k, v=v), softmax(scores) @ v)
