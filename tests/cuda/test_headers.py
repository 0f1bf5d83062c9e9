"""What our CUDA headers declare does what CUDA's manuals say. Each row is one expression of headers.cu."""

from pathlib import Path

import numpy as np
import pytest
from ml_dtypes import bfloat16, finfo, float8_e4m3fn, float8_e5m2
from numpy.testing import assert_allclose, assert_array_equal

import kernyard as ky

LANE = np.arange(32)
X = np.float32([0.25, -0.25, 1.25, 2.5, -1.5, *np.random.default_rng(1).uniform(-4, 4, 27)])


@pytest.fixture(scope="module")
def mod(cuda):
    return cuda.load(Path(__file__).with_name("kernels") / "headers.cu")


def check(kernel, arguments, dtype, rows, tolerance=0):
    out = np.zeros((len(rows), 32), dtype)
    kernel.options(grid=1, block=32)(*arguments, out)
    for number, (got, expected) in enumerate(zip(out, rows, strict=True)):
        assert_allclose(got, np.asarray(expected, float), rtol=tolerance, err_msg=f"row {number}")


def test_maths_lives_with_the_standard_library(mod):
    x = X.astype(float)
    rows = [np.exp(x), np.exp(x), np.log(abs(x)), np.sqrt(LANE), x**3, np.fmod(x, 0.75)]
    rows += [
        np.trunc(2 * x + np.sign(x) / 2),
        np.rint(2 * x),
        abs(x),
        np.maximum(x - 1, 0),
        np.maximum(x, 0.5),
    ]
    rows += [np.minimum(x, 0.5), LANE, 1, x.clip(0, 1), x * np.pi]
    check(mod.maths, [X], np.float64, rows, 5e-7)


def test_each_rounding_is_the_one_in_the_name(mod):
    above = np.nextafter(X, np.float32(9))
    rows = [np.floor(X), np.ceil(X), np.rint(X), np.trunc(X).clip(0), X, above, 0, above]
    check(mod.rounding, [X], np.float64, rows)


def test_bits(mod):
    words = np.uint32([0, 1 << 31, 5, *np.random.default_rng(2).integers(0, 1 << 32, 29)])
    each, x = words.tolist(), words.astype(np.int64)
    rows = [
        np.bitwise_count(words),
        [32 - w.bit_length() for w in each],
        [(w & -w).bit_length() for w in each],
    ]
    rows += [[int(f"{w:032b}"[::-1], 2) for w in each], words.byteswap(), [w * w >> 32 for w in each]]
    rows += [words << 8 | words >> 24, (words.view(np.int32) + np.int64(2**31 - 1)) >> 1, abs(x - 1000) + 1]
    saturated = (words.view(np.int8) - np.int64(100)).clip(-128).astype(np.int8).view(np.uint32)
    greater = np.uint16((words.view(np.uint16) > 0x8000) * 0xFFFF).view(np.uint32)
    rows += [(x & 0xFFFFFF) * 3, x ^ 0x80808080, saturated, greater]
    check(mod.bits, [words], np.int64, [*rows, words.astype(np.int8)])


@pytest.mark.parametrize(("name", "dtype"), [("__half", np.float16), ("__nv_bfloat16", bfloat16)])
def test_floats_of_16_bits_round_each_result(mod, name, dtype):
    x = np.float32([np.inf, -np.inf, *X[2:]])
    a, b = x.astype(dtype), dtype(0.3)
    fused = (a.astype(float) ** 2 + float(b)).astype(dtype)
    rows = [a, a * b, -a / b, a + b, fused, np.maximum(a, b), a < b, np.isinf(x) * np.sign(x)]
    rows += [np.trunc(abs(a.astype(float)).clip(0, 99)), a[LANE ^ 1]]
    check(mod[f"narrow<{name}>"], [x], np.float32, rows)


def test_halves_round_in_each_direction(mod):
    x = np.float32([7e4, -7e4, 1e-9, -1e-9, *X[:28]])
    halves = np.unique(np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(float))
    down, up = halves[halves.searchsorted(x, "right") - 1], halves[halves.searchsorted(x)]
    with np.errstate(over="ignore"):
        whole = np.floor(x.astype(np.float16).astype(float)).clip(-32768, 32767)
    check(mod.directed, [x], np.float32, [down, up, np.where(x > 0, down, up), whole])


def test_the_host_converts_them_as_numpy_does(mod):
    rng = np.random.default_rng(3)
    ties = rng.integers(0, 1 << 20, 3000, np.uint32) << 12
    x = np.concatenate([ties, rng.integers(0, 1 << 32, 3000, np.uint32)]).view(np.float32)
    x = np.float32([0, -0.0, np.inf, -np.inf, 65519.9, 65520, 2**-25, *x[~np.isnan(x)]])
    bits, back = np.zeros((2, x.size), np.uint16), np.zeros((2, x.size), np.float32)
    mod.narrow_on_host(x.size, x, bits, back)
    with np.errstate(over="ignore"):
        expected = x.astype(np.float16), x.astype(bfloat16)
    assert_array_equal(bits, [each.view(np.uint16) for each in expected])
    assert_array_equal(back, [each.astype(np.float32) for each in expected])


@pytest.mark.parametrize(("name", "dtype"), [("e4m3", float8_e4m3fn), ("e5m2", float8_e5m2)])
@pytest.mark.filterwarnings("ignore:.* encountered in:RuntimeWarning")
def test_floats_of_8_bits_convert_as_ml_dtypes_does(cuda, name, dtype):
    module = cuda.load(Path(__file__).with_name("kernels") / "float8.cu")
    every, widened = np.arange(256, dtype=np.uint8), np.zeros((2, 256), np.float32)
    module.widen.options(grid=1, block=256)(every, every, *widened)
    values = every.view(dtype).astype(np.float32)
    assert_array_equal(widened[int(name == "e5m2")], values)

    ties, most = (values[:-1] + values[1:]) / 2, float(finfo(dtype).max)
    beyond = most * np.float32([1.01, 1.03, 1.04, 1.07, 1.08, -1.08, -1e9, np.inf, 1e-40])
    x = np.concatenate([values, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), beyond])
    x = np.stack([np.roll(x, lane) for lane in range(4)], axis=1)
    (narrow,) = (module[each] for each in module if each.startswith(f"narrow<__nv_fp8_{name}"))
    results = narrow.options(grid=len(x), block=1)(x=x)
    wanted = x.clip(-most, most), x[:, 0], x[:, 1].astype(np.float16).astype(np.float32).clip(-most, most)
    for got, numbers in zip(results, wanted, strict=True):
        is_nan = np.isnan(expected := numbers.astype(dtype))
        assert_array_equal(np.isnan(got.view(dtype)), is_nan)
        assert_array_equal(got[~is_nan], expected.view(np.uint8)[~is_nan])


def test_lanes(mod):
    rows = [
        LANE // 8 * 8 + 3,
        np.where(LANE % 16 < 2, LANE, LANE - 2),
        1 << np.where(LANE < 27, LANE + 5, LANE),
    ]
    rows += [10**10 + (LANE ^ 6), 0x49249249, 1, 0, 15 << LANE // 4 * 4, 2**32 - 1, -1, 11, 0, 1]
    check(mod.lanes, [], np.int64, rows)


def test_cooperative_groups(mod):
    x = np.random.default_rng(4).integers(-99, 99, 32, np.int32)
    tiles = (value := x[::-1]).reshape(4, 8)
    rows = [value, LANE // 8, tiles[:, 2].repeat(8), 7, tiles.max(1).repeat(8), tiles.cumsum(1).ravel()]
    rows += [tiles.cumsum(1).ravel() - value, LANE % 4, LANE // 3, [value[i % 3 :: 3].sum() for i in LANE]]
    check(mod.groups, [x], np.int64, [*rows, np.where(LANE % 3 == 2, 1023, 2047)])


def test_atomics(mod):
    arrays = [np.zeros(n, x) for n, x in ((6, np.int32), (1, np.uint64), (1, "f4"), (3, "f2"), (3, bfloat16))]
    mod.atomics.options(grid=1, block=32)(*arrays)
    sums = [32, 64, 96]
    assert [x.tolist() for x in arrays] == [[-496, -31, 0xFFFF, 3, 1, 9], [1 << 63], [2.5], sums, sums]


def test_printf_and_assert(capsys):
    with ky.connect("cuda:sim") as target:  # a GPU prints by itself, and is spoilt by a failed assertion
        talk = target.load(Path(__file__).with_name("kernels") / "headers.cu").talk.options(grid=1, block=32)
        talk(31)
        assert capsys.readouterr().out == "lane 5 of one warp has 0.25\n"
        with pytest.raises(ky.KernelCrash, match=r"threadIdx.x <= most") as caught:
            talk(30)
    assert "assert(" in Path(caught.value.file).read_text().splitlines()[caught.value.line - 1]
