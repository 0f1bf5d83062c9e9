"""Host functions that launch with <<<>>> are kernels, whose arrays are on the device."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import kernyard as ky

SOURCE = Path(__file__).with_name("kernels") / "launchers.cu"
X = np.arange(40, dtype=np.float32)


@pytest.fixture
def mod(cuda):
    with cuda.load(SOURCE) as module:
        yield module


@pytest.fixture(scope="module")
def emulated():
    with ky.connect("cuda:sim") as target:
        yield target.load(SOURCE)


def test_only_host_functions_that_use_the_device_are_offered(mod):
    assert {"solve", "set_factor", "main", "scale", "add_pairs<1>"} <= set(mod)
    assert not {"only_on_the_host", "launch_scale"} & set(mod)


def test_host_functions_share_the_variables_of_the_device(mod):
    mod.set_factor(3)
    mod.solve(X, y := np.zeros_like(X), 40)
    assert_array_equal(y, 3 * X)
    mod.globals["factor"] = 5
    mod.solve(X, on_device := mod.target.array(y), 40)
    assert_array_equal(on_device.numpy(), 5 * X)
    assert mod.count_launches() == mod.globals["launches"] == 2


def test_memory_streams_and_events(mod):
    assert mod.sum_in_steps(x=X) == X.sum()


def test_a_function_for_arrays_of_the_host_copies_them_on_the_device(mod):
    assert_array_equal(mod.through_copies(a=X.reshape(5, 8)), X.reshape(5, 8))


def test_managed_memory_is_the_hosts_and_the_devices(mod):
    assert mod.managed_sum() == 321


def test_new_memory_spoils_a_sum_a_maximum_and_a_minimum(mod):
    nan, great, small = (mod.never_set() for _ in range(3))
    assert np.isnan(nan).all() and (great[:2] > 1e38).all() and (small[:2] < -1e38).all()


def test_properties_and_an_error_that_a_program_can_handle(mod):
    assert mod.describe().tolist() == [32, 64, 1024, 2, 2, 0]


def test_a_grid_of_no_blocks_is_only_the_last_error(mod):
    assert (mod.launch_no_blocks(), mod.count_launches()) == (9, 0)


def test_much_shared_memory_must_be_asked_for(mod):
    with pytest.raises(ky.KernelError, match=r"much_shared: .* 64000 bytes .* cudaFuncSetAttribute"):
        mod.much_shared(False, y := np.zeros(1, np.float32))
    mod.much_shared(True, y := np.zeros(1, np.float32))
    assert y == 7


def test_main_runs_and_may_exit(mod, capsys):
    assert mod.main() == 3
    assert capsys.readouterr().out == "1 argument, and 321\n"


def test_a_function_that_lacks_a_symbol_does_not_stop_the_others(mod):
    with pytest.raises(ky.Error, match=r"uses defined_elsewhere\(int\), which nothing defines"):
        mod.incomplete(X)


@pytest.mark.parametrize(
    ("mistake", "said"),
    [
        ("block", r"launch of scale fails: block is \(2048, 1, 1\)"),
        ("grid", r"launch of scale fails: grid is \(1, 65536, 1\), .* to 65535"),
        ("copy", "reads 32 bytes from byte 4 of y, which has 32"),
        ("free", "cudaFree is given y"),
        ("exit", r"calls exit\(1\) after cudaErrorInvalidDevice"),
        ("library", "calls cublasSscal of NVIDIA's cuBLAS"),
    ],
)
def test_a_failure_that_the_host_code_ignores_ends_the_call(mod, mistake, said):
    with pytest.raises(ky.KernelError, match=f"^make: .*{said}"):
        mod.make(mistake, y=np.zeros(8, np.float32))
    assert mod.sum_in_steps(x=X) == X.sum()


@pytest.mark.parametrize(
    ("mistake", "said", "text"),
    [("overrun", "past the end of [xy]", "y[i] = factor"), ("touch", "memory of the device", "y[1] = 1")],
)
def test_the_emulator_finds_the_line_of_a_fault(emulated, mistake, said, text):
    with pytest.raises(ky.KernelCrash, match=f"^make: .*{said}") as caught:
        emulated.make(mistake, y=np.zeros(8, np.float32))
    assert text in SOURCE.read_text().splitlines()[caught.value.line - 1]
    assert emulated.sum_in_steps(x=X) == X.sum()


@pytest.mark.parametrize("mistake", ["spin", "loop"])
def test_the_time_limit_holds_on_the_device_and_on_the_host(emulated, mistake):
    assert emulated.sum_in_steps(x=X) == X.sum()
    with pytest.raises(ky.KernelTimeout, match=r"^make"):
        emulated.make.options(timeout=0.3)(mistake, y=np.zeros(8, np.float32))


def test_the_time_limit_holds_for_a_constructor():
    source = b"""
        static int endless = [] { for (volatile bool goes_on = true; goes_on;) continue; return 0; }();
        void wait() { cudaDeviceSynchronize(); }
    """
    with ky.connect("cuda:sim", timeout=0.1) as target, pytest.raises(ky.KernelTimeout):
        target.load(source).wait()


def test_what_only_nvcc_would_take_works_also_in_a_header(cuda, tmp_path):
    (tmp_path / "old.cu").write_text('#include "old.cuh"')
    text = """
        texture<float> cached;
        __global__ void shift(float *y) {
            int lane;
            asm("mov.u32 %0, %laneid;" : "=r"(lane));
            y[lane] = tex1Dfetch(cached, lane + BY);
        }
        void run(const float *x, float *y) { cudaBindTexture(0, cached, x, 12), shift << <1, 4 >> > (y); }
    """
    for by, expected in ((1, [1, 2, 0, 0]), (-2, [0, 0, 0, 1])):
        (tmp_path / "old.cuh").write_text(text.replace("BY", str(by)))
        cuda.load(tmp_path / "old.cu").run(X, y := np.ones(4, np.float32))
        assert y.tolist() == expected


def test_a_module_may_have_several_files_and_a_static_function_may_be_named(cuda, tmp_path):
    kernel = "static __global__ void step(int *x) {{ *x = *x * 10 + {}; }}\n"
    (tmp_path / "one.cu").write_text(kernel.format(1) + 'extern "C" void one(int *x) { step<<<1, 1>>>(x); }')
    (tmp_path / "two.cu").write_text(
        kernel.format(2)
        + 'extern "C" void both(int *);\nextern "C" void two(int *x) { step<<<1, 1>>>(x); }\n'
        "static void again(int *x) { both(x), two(x); }"
    )
    (tmp_path / "both.c").write_text(
        "#include <cuda_runtime.h>\nvoid one(int *), two(int *);\n"
        "void both(int *x) { cudaMemset(x, 0, sizeof *x), one(x), two(x); }"
    )
    mod, x = cuda.load(sorted(tmp_path.iterdir()), exports=["both", "again", "step"]), np.ones(1, np.int32)
    assert (mod.both(x), x[0], mod.again(x), x[0]) == (None, 12, None, 122)
    with pytest.raises(ky.Error, match=r"one\.cu and two\.cu each have their own"):
        mod.step.options(grid=1, block=1)(x)
