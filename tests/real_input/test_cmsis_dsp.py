"""Arm's CMSIS-DSP, from its unchanged sources."""

import numpy as np
import pytest
from support.downloads import cmsisdsp_options

import kernyard as ky

TAPS, BLOCK = 29, 32


@pytest.fixture(scope="module")
def dsp():
    filters = [f"FilteringFunctions/arm_fir_{name}.c" for name in ("f32", "init_f32", "q15", "init_q15")]
    matrices = [f"MatrixFunctions/arm_mat_{name}.c" for name in ("mult_f32", "init_f32")]
    options = cmsisdsp_options(*filters, *matrices)
    options["define"]["ARM_MATH_MATRIX_CHECK"] = None
    with ky.load(**options) as module:
        yield module


def make_filter(dsp, kind, taps):
    """Only the struct is kept: it must keep its two Buffers alive."""
    instance = dsp.new(f"arm_fir_instance_{kind}")
    state = dsp.target.empty(len(taps) + BLOCK, taps.dtype)
    dsp[f"arm_fir_init_{kind}"](instance, len(taps), dsp.target.array(taps[::-1]), state, BLOCK)
    return instance


def test_two_fir_filters_keep_their_own_state_across_calls(dsp):
    random = np.random.default_rng(0)
    taps, signals = random.standard_normal((2, TAPS), np.float32), random.random((2, 10, BLOCK), np.float32)
    filters, filtered = [make_filter(dsp, "f32", each) for each in taps], np.empty_like(signals)
    for block in range(10):
        for which in range(2):
            dsp.arm_fir_f32(filters[which], signals[which, block], filtered[which, block], BLOCK)
    for which in range(2):
        expected = np.convolve(signals[which].ravel(), taps[which])[: 10 * BLOCK]
        np.testing.assert_allclose(filtered[which].ravel(), expected, atol=1e-5)
    assert filters[0].numTaps == TAPS


def test_the_fixed_point_fir_filter_is_exact(dsp):
    random = np.random.default_rng(1)
    taps, signal = (
        random.integers(-900, 900, 30, np.int16),
        random.integers(-30000, 30000, (4, BLOCK), np.int16),
    )
    instance, filtered = make_filter(dsp, "q15", taps), np.empty_like(signal)
    for source, destination in zip(signal, filtered, strict=True):
        dsp.arm_fir_q15(S=instance, pSrc=source, pDst=destination, blockSize=BLOCK)
    expected = np.convolve(signal.ravel().astype(np.int64), taps)[: signal.size] >> 15
    assert filtered.ravel().tolist() == expected.tolist()


def test_a_filter_may_not_keep_a_borrowed_array(dsp):
    taps, state = np.ones(TAPS, np.float32), np.zeros(TAPS + BLOCK, np.float32)
    with pytest.raises(ky.Error, match="Buffer"):
        dsp.arm_fir_init_f32(dsp.new("arm_fir_instance_f32"), TAPS, taps, state, BLOCK)


def matrix(array):
    return {"numRows": array.shape[0], "numCols": array.shape[1], "pData": array}


def test_matrices_as_dicts_multiply_as_in_numpy(dsp):
    random = np.random.default_rng(2)
    a, b, c = (random.random(shape, np.float32) for shape in [(7, 13), (13, 5), (7, 5)])
    assert dsp.arm_mat_mult_f32(matrix(a), matrix(b), matrix(c)) == 0
    np.testing.assert_allclose(c, a @ b, rtol=1e-5)
    assert dsp.arm_mat_mult_f32(matrix(a), matrix(a), matrix(c)) == -3  # ARM_MATH_SIZE_MISMATCH


def test_matrices_that_stay_on_the_target_multiply_as_in_numpy(dsp):
    a = np.random.default_rng(3).random((6, 6), np.float32)
    source, product = dsp.new("arm_matrix_instance_f32"), dsp.target.empty((6, 6), np.float32)
    dsp.arm_mat_init_f32(source, 6, 6, dsp.target.array(a))
    dsp.arm_mat_mult_f32(source, source, dsp.new("arm_matrix_instance_f32", **matrix(product)))
    np.testing.assert_allclose(product.numpy(), a @ a, rtol=1e-5)
