import random

import numpy as np
import pytest

import kernyard as ky
from kernyard.captures.matcher import make_matcher


def test_ids_and_ranges_in_any_order_choose_just_those_launches():
    generator = random.Random(0)
    for _ in range(200):
        starts = generator.sample(range(40), generator.randint(1, 6))
        ranges = [(start, start + generator.randrange(6)) for start in starts]
        wanted = {n for first, last in ranges for n in range(first, last + 1)}
        for launches in (", ".join(f"{first}-{last}" for first, last in ranges), np.array(list(wanted))):
            assert set(filter(make_matcher(None, launches).chooses, range(50))) == wanted


@pytest.mark.parametrize("launches", ["5-", range(5, 1 << 60)])
def test_a_range_may_be_endless(launches):
    assert list(map(make_matcher(None, launches).chooses, (4, 5, 1 << 59))) == [False, True, True]


@pytest.mark.parametrize("launches", ["", "1,,2", "9-5", "-3", "x", "1" * 30, -1, 1.5, True, [], ["1"]])
def test_bad_launches_are_refused(launches):
    with pytest.raises(ky.ArgumentError, match="launches"):
        make_matcher(None, launches)


def test_patterns_are_shell_globs_over_every_name_of_a_kernel():
    names = ["scipy_cblas_dgemm64_", "cblas_sgemm", "__tvm_ffi_gemm", "dgemm_kernel", "größe"]
    matched = {
        p: list(filter(make_matcher(p).matches, names)) for p in ("?gemm", "cblas_[!s]*", "gemm", "größe")
    }
    assert matched == {"?gemm": names[:2], "cblas_[!s]*": names[:1], "gemm": names[2:3], "größe": names[4:]}
