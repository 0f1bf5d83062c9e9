import numpy as np
import pytest
from support.system import ROOT
from support.tvm import tvm_module

import kernyard as ky

# 1 + 4 n + 1 instructions on Arm, of which one in each round is skipped; 1 + 2 n + 1 on RISC-V.
LOOP = """
    .text
    .global spin
    .type spin, %function
spin:
#ifdef __arm__
    .syntax unified
    push {r4, r5, lr}
1:  subs r0, #1
    it mi
    addmi.w r4, r4, #1000
    bne 1b
    pop {r4, r5, pc}
#else
    addi sp, sp, -16
1:  addi a0, a0, -1
    bnez a0, 1b
    addi sp, sp, 16
    ret
#endif
"""


@pytest.mark.parametrize(
    "name", ["cortex-m4", "cortex-m33", "rv32imac", "qemu:mps3-an547", "qemu:riscv32-virt"]
)
def test_the_count_is_that_of_the_kernel_alone(on, name, tmp_path):
    (source := tmp_path / "spin.S").write_text(LOOP)
    is_riscv = "32" in name
    with on(name).target.load(source, signatures="void spin(int n);") as mod:
        for n in (1, 1000, 100_000):
            cost = mod.spin.measure(n)
            assert cost.instructions == (2 * n + 3 if is_riscv else 4 * n + 2)
            assert (cost.seconds, cost.cycles) == (None, None)
        assert cost.stack_bytes == (12 if not is_riscv else 0 if "qemu" in name else 16)  # QEMU sees writes


@pytest.mark.parametrize(
    ("emulated", "qemu"), [("cortex-m4", "qemu:mps2-an386"), ("rv32imac", "qemu:riscv32-virt")]
)
def test_counts_repeat_and_agree_with_qemu_also_across_calls_to_the_host(on, emulated, qemu, capsys):
    calls = [("collatz", 27), ("churn", 1, 30), ("scratch", 3000), ("look_up", -4), ("print_lines", 60)]
    for kernel, *arguments in calls:
        costs = [on(name)[kernel].measure(*arguments) for name in (emulated, qemu) for _ in range(2)]
        assert len({(cost.result, cost.instructions) for cost in costs}) == 1, kernel
    assert capsys.readouterr().out == "0123456789\n" * 240


def test_a_call_from_an_import_is_not_counted(load_kernels, on):
    for name in ("cortex-m4", "qemu:mps2-an386"):
        with load_kernels(on(name).target, lambda key: mod.look_up.measure(0).result if key else 0) as mod:
            assert mod.look_up.measure(1).instructions == mod.look_up.measure(0).instructions


@pytest.mark.parametrize(
    "name", ["cortex-m0", "cortex-m4", "rv32imac", "qemu:mps2-an386", "pyocd", "bare:host"]
)
def test_peak_stack_includes_frames_that_are_sparse_or_sized_at_run_time(on, name):
    mod = on(name)
    red_zone = 128 if name == "bare:host" else 0  # which an x86-64 leaf uses without claiming it
    assert 4096 - red_zone <= mod.sparse_frame.measure(0).stack_bytes < 4096 + 64
    assert 3000 <= mod.sized_frame.measure(3000).stack_bytes < 3000 + 96
    assert mod.twice.measure(1).stack_bytes < 48


def test_the_profile_splits_the_count_by_function(on):
    cost = on("cortex-m4").collatz.measure(27)
    assert (cost.result, set(cost.profile)) == (111, {"collatz", "step"})
    assert sum(cost.profile.values()) == cost.instructions


def test_the_copies_that_align_tvms_tensors_are_not_counted(on):
    with on("cortex-m4").target.load(
        tvm_module(".o", "cortex-m4", only=["matmul", "scale", "mirror", "successor", "choose"])
    ) as mod:
        arrays = np.zeros((2, 8, 64), np.float32)
        buffers = [mod.target.array(each) for each in arrays]
        costs = [
            mod.scale.measure(x, 0.5, 0, y)
            for x, y in (np.zeros(1 + arrays.size, "f4")[1:].reshape(2, 8, 64), buffers)
        ]
    assert costs[0].memory["heap"] > costs[1].memory["heap"] and costs[0].profile == costs[1].profile
    assert not any("mem" in name or "ky_" in name for name in costs[0].profile)


def test_only_hardware_gives_cycles_and_only_this_cpu_gives_seconds(on):
    short, long = (on("pyocd").collatz.measure(x) for x in (2, 27))
    assert (long.cycles > 10 * short.cycles > 0, long.seconds, long.instructions) == (True, None, None)
    behind_gdb = on("gdb").collatz.measure(27)
    assert (behind_gdb.cycles, behind_gdb.seconds, behind_gdb.instructions) == (None, None, None)
    here = on("bare:host").collatz.measure(27)
    assert (here.seconds > 0, here.cycles) == (True, None)


def test_memory_tells_what_the_call_used(load_kernels):
    with ky.connect("cortex-m4", memory=128 << 10) as target:
        mod, buffer = load_kernels(target), target.empty(1000, "int16")
        memory = mod.scratch.measure(5000).memory
    assert (memory["capacity"], memory["buffers"]) == (128 << 10, buffer.shape[0] * 2)
    assert 5000 < memory["heap"] < 5100 and memory["code"] > 0


def test_run_shows_counts_code_size_ram_and_the_profile(kernyard):
    words = ["run", ROOT / "examples/kernels.c", "--kernel=matmul", "m=32", "n=32", "k=32", "--on=cortex-m4"]
    [report] = kernyard(*words, "--json").json["runs"]
    done = kernyard(*words, "--memory=64K", "--profile")
    row = next(line for line in done.out.splitlines() if line.startswith("cortex-m4")).split()
    assert row[1:3] == ["-", f"{report['instructions']:,}"]
    assert f"{report['memory']['code'] / 1024:.1f}" in row
    assert "of 64.0 KiB, 2" in done.out and "arguments 12." in done.out
    assert f"{report['profile']['matmul']:,}" in done.out.partition("Profile on cortex-m4")[2]
    too_small = kernyard(*words, "--memory=16K")
    assert (too_small.status, "arguments need" in too_small.err) == (2, True)
    assert kernyard(*words, "--memory=lots").status == 2
