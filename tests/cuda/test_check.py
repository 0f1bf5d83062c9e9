"""Capture, replay, swap, check and tune of CUDA kernels, on cuda:sim."""

import numpy as np
import pytest
from support.command import kernyard  # noqa: F401

import kernyard as ky

pytestmark = pytest.mark.xdist_group("cuda-check")

REFERENCE = """#include <kernyard.h>
void twice(int n, const float x[n], KY_OUT float y[n]) { while (n--) y[n] = 2 * x[n]; }
"""
KERNELS = """#include <kernyard.h>
#ifndef EACH
#define EACH 1
#endif
#define ARRAYS(n) KY_SIZE(n) const float *x, KY_SIZE(n) KY_OUT float *y
#define INDEX int i = blockIdx.x * blockDim.x + threadIdx.x

__global__ void twice(int n, ARRAYS(n)) {
    INDEX;
    for (int j = i * EACH; j < n && j < (i + 1) * EACH; j++) y[j] = 2 * x[j];
}
__global__ void renamed(int count, ARRAYS(count)) { INDEX; if (i < count) y[i] = x[i] + x[i]; }
__global__ void wrong(int n, ARRAYS(n)) { INDEX; if (i < n) y[i] = 3 * x[i]; }
__global__ void unguarded(int n, ARRAYS(n)) { INDEX; y[i] = 2 * x[i < n ? i : 0]; }
__global__ void peeking(int n, ARRAYS(n)) { INDEX; if (i < n) y[i] = 2 * x[i] + 0 * x[i + 1]; }
__global__ void racy(int n, ARRAYS(n)) {
    __shared__ float cells[64];
    INDEX;
    cells[63 - threadIdx.x] = i < n ? x[i] : 0, cells[threadIdx.x] = i < n ? x[i] : 0;
    if (i < n) y[i] = 2 * ((volatile float *)cells)[threadIdx.x];
}
void launcher(int n, ARRAYS(n)) { renamed<<<(n + 127) / 128, 128>>>(n, x, y); }
"""
SIZES = {"grid": "(n + 63) / 64", "block": 64}
X = np.arange(70, dtype=np.float32)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cuda")
    (folder / "k.cu").write_text(KERNELS)
    (folder / "ref.c").write_text(REFERENCE)
    return folder


@pytest.fixture(autouse=True)
def _in_folder(folder, monkeypatch):
    monkeypatch.chdir(folder)


@pytest.fixture(scope="module")
def mod(folder):
    with ky.load(folder / "k.cu", "cuda:sim", **SIZES) as module:
        yield module


def test_a_capture_has_only_the_programs_launches_and_replays_with_any_replacement(mod, tmp_path):
    with ky.capture(tmp_path):
        mod.twice(x=X)
        mod.launcher(x=X)
    kernel, host_function = ky.read_capture(tmp_path)
    assert (kernel.kind, kernel.options, host_function.options) == ("cuda", {"grid": [2], "block": [64]}, {})
    assert host_function.replay().ok and kernel.replay(replacement="ref.c").ok
    verdicts = [
        kernel.replay(mod.target, f"k.cu:{name}") for name in ("renamed", "launcher", "wrong", "unguarded")
    ]
    assert [each.reason for each in verdicts] == ["correct", "correct", "wrong", "wrote out of bounds"]
    assert "block (1, 0, 0), thread (6, 0, 0)" in verdicts[3].message and "k.cu:14" in verdicts[3].message
    assert kernel.replay(mod.target, "k.cu:unguarded", grid="n / 10", block=10).ok
    with pytest.raises(ky.ArgumentError, match="runs on a CUDA device, not on sandbox"):
        kernel.replay("sandbox")


def test_a_launch_in_c_is_replayed_by_a_cuda_kernel(kernyard, tmp_path):  # noqa: F811
    with ky.capture(tmp_path):
        ky.load("ref.c").twice(x=X)
    done = kernyard("replay", tmp_path, "--with", "k.cu:renamed", "--grid", SIZES["grid"], "--block", "64")
    assert done.status == 0 and "instructions" in done.out


def test_a_swap_keeps_the_originals_sizes_unless_it_is_given_others(mod):
    with ky.swap(mod.wrong, "k.cu:renamed"):
        assert mod.wrong(x=X).tolist() == (2 * X).tolist()
    with ky.swap("twice", "k.cu:unguarded", verify=True, grid="n", block=1) as swap:
        mod.twice(x=X)
    assert swap.verified == 1
    with pytest.raises(ky.KernelError, match="not correct"), ky.swap("twice", "k.cu:wrong", verify=True):
        mod.twice(x=X)


def test_another_programs_launches_cannot_be_swapped_for_cuda(kernyard):  # noqa: F811
    done = kernyard("swap", "--kernel", "twice", "--with", "k.cu", "--", "true")
    assert done.status == 2 and "no hook sees" in done.err


def test_a_reference_in_c_grades_cuda_candidates_with_no_flag():
    names = ("renamed", "launcher", "wrong", "unguarded", "peeking", "racy")
    verdicts = ky.check([f"k.cu:{x}" for x in names], against="ref.c", sweep={"n": [70]}, jobs=1, **SIZES)
    reasons = ["correct", "correct", "wrong", "wrote out of bounds", "crashed", "crashed"]
    assert [each.reason for each in verdicts] == reasons
    assert "past the end of x" in verdicts[4].message and "race" in verdicts[5].message
    assert verdicts[0].standing.value == verdicts[0].cost.counters["instructions"]
    assert verdicts[0].cost.seconds is None


def test_work_that_host_code_does_is_not_ranked_as_free(kernyard, tmp_path):  # noqa: F811
    (tmp_path / "idle.cu").write_text("""#include <vector>
        __global__ void nothing() {}
        extern "C" void twice(int n, const float *x, float *y) {
            std::vector<float> here(n);
            nothing<<<1, 1>>>();
            cudaMemcpy(here.data(), x, 4 * n, cudaMemcpyDeviceToHost);
            for (float &each : here) each *= 2;
            cudaMemcpy(y, here.data(), 4 * n, cudaMemcpyHostToDevice);
        }""")
    done = kernyard("check", tmp_path / "idle.cu", "k.cu:launcher", "--against", "ref.c", "n=70", "--json")
    ranks = {each["name"][-7:]: each["standing"] for each in done.json["verdicts"] if each["ok"]}
    assert (ranks["idle.cu"], ranks["auncher"]["rank"]) == (None, 1)
    assert done.json["notes"][-1].startswith("not ranked, since host code")
    assert done.json["notes"][-1].endswith("idle.cu")


def test_a_reference_may_be_python_or_cuda_and_may_grade_c(mod):
    options = {"sweep": {"n": [70]}, "rank": False, **SIZES}
    declared = "void twice(int n, const float x[n], KY_OUT float y[n]);"
    pair = ["k.cu:renamed", "k.cu:wrong"]
    in_python = ky.check(pair, against=lambda n, x: 2 * x, signatures=declared, target=mod.target, **options)
    in_c = ky.check(
        ["ref.c", REFERENCE.replace("2 *", "3 *").encode()], against="k.cu:twice", jobs=1, **options
    )
    assert [each.ok for each in (*in_python, *in_c)] == [True, False] * 2


def test_tune_varies_the_sizes_with_the_macros_and_says_what_it_ranks_by(kernyard, tmp_path):  # noqa: F811
    sizes = ["--grid", "(n + 32 * EACH - 1) / (32 * EACH)", "--block", "32", "-j", "1", "-k", "twice"]
    words = ["tune", "k.cu", "--vary", "EACH=1,8", "--against", "k.cu", "n=256", "-o", tmp_path / "best.cu"]
    done = kernyard(*words, *sizes)
    assert done.status == 0 and "2 correct" in done.out and "instructions of a call" in done.out
    with ky.load(tmp_path / "best.cu", "cuda:sim", grid=sizes[1], block=32) as best:
        assert best.twice(x=X).tolist() == (2 * X).tolist()


def test_a_mistake_in_a_size_is_the_users_and_not_a_verdict():
    with pytest.raises(ky.ArgumentError, match="there is no size; it may use n"):
        ky.check("k.cu:twice", against="ref.c", arguments={"n": 4}, grid="size", block=1, jobs=1)
