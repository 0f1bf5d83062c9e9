"""The emulator finds each planted fault, at its line."""

import numpy as np
import pytest
from support.emulator import FOLDER, Loaded, line_of, ptx_of

import kernyard as ky
from kernyard.targets.cuda.sim.machine import Fault, Machine

# The cause, the thread, and some words of the message.
ALWAYS_FOUND = {
    "writes_past_the_end": ("out-of-bounds write", 63, "offset 512 of its allocation, which has 512 bytes"),
    "reads_before_the_start": ("out-of-bounds read", 0, "reads 4 bytes at offset -4 of its allocation"),
    "reads_far_away": ("out-of-bounds read", 9, "offset 8,589,934,592 of its allocation"),
    "reads_one_byte_too_many": ("out-of-bounds read", 40, "reads 1 byte at offset 512 "),
    "writes_through_null": ("out-of-bounds write", 0, "null pointer"),
    "misaligns_a_vector": ("misaligned read", 1, "reads 16 bytes at offset 4 "),
    "overruns_an_atomic": ("out-of-bounds write", 43, "offset 516 "),
    "overruns_into_a_neighbour": ("out-of-bounds write", 48, "shared array first, which has 192 bytes"),
    "overruns_dynamic_memory": ("out-of-bounds write", 25, "dynamic shared memory, which has 102 bytes"),
    "misaligns_shared_memory": ("misaligned write", 8, "writes 8 bytes at offset 4 "),
    "overruns_a_local_array": ("out-of-bounds read", 16, "local memory, which has 64 bytes"),
    "overruns_a_constant": ("out-of-bounds read", 20, "the variable table"),
    "writes_a_constant": ("write to constant memory", 3, "the variable table"),
    "overruns_a_copy": ("out-of-bounds read", 32, "reads 16 bytes at offset 512 "),
    "lanes_skip_a_barrier": ("divergent barrier", 0, "thread (16, 0, 0) goes around it"),
    "a_warp_skips_a_barrier": ("divergent barrier", 0, "thread (32, 0, 0) waits at the one at wrong.cu:"),
    "loops_unevenly_around_a_barrier": ("divergent barrier", 0, "thread (36, 0, 0) goes around it"),
    "reduces_with_a_barrier_in_the_branch": ("divergent barrier", 0, "thread (32, 0, 0) goes around it"),
    "waits_at_two_barriers": ("divergent barrier", 0, "thread (32, 0, 0) waits at"),
    "shuffles_with_absent_lanes": ("missing lanes", 0, "thread (20, 0, 0), which does not come"),
    "votes_while_others_wait": ("missing lanes", 0, "thread (20, 0, 0), which does not come"),
    "leaves_itself_out_of_a_mask": ("missing lanes", 16, "mask 0x0000ffff"),
    "asserts": ("assertion", 37, "T != 37"),
    "traps": ("trap", 5, "trap"),
    "recurses_forever": ("stack overflow", 0, "nested"),
    "calls_no_function": ("illegal call", 0, "no function"),
}
FOUND_WITH_RACES = {
    "reads_without_a_barrier": (
        "race",
        32,
        "byte 128 of the shared array values, which thread (0, 0, 0) reads",
    ),
    "overwrites_what_is_still_read": ("race", 32, "which thread (0, 0, 0) writes"),
    "relies_on_lockstep": ("race", 0, "thread (1, 0, 0) writes"),
    "syncs_too_few_lanes": ("race", 0, "no __syncwarp()"),
    "writes_different_values": ("race", 32, "thread (0, 0, 0) writes"),
    "adds_without_an_atomic": ("race", 0, "thread (31, 0, 0) reads"),
    "clears_while_others_add": ("race", 1, "thread (0, 0, 0) writes"),
    "syncs_the_wrong_warps": ("race", 32, "no __syncthreads()"),
    "sums_unwritten_memory": ("uninitialized read", 63, "reaches an output at wrong.cu:"),
    "multiplies_unwritten_memory_by_zero": ("uninitialized read", 63, "reaches an output"),
    "adds_to_unwritten_bins": ("uninitialized read", 0, "reaches an output"),
    "branches_on_unwritten_memory": ("uninitialized read", 1, "reaches an output"),
    "indexes_by_unwritten_memory": ("uninitialized read", 60, "reaches an address"),
    "reads_a_lane_that_has_left": ("missing lanes", 0, "a lane that takes no part"),
    "never_waits": ("missing wait", 0, "asynchronous copy"),
    "waits_for_too_few": ("missing wait", 0, "byte 256 of the shared array staged"),
    "never_commits": ("missing wait", 0, "asynchronous copy"),
    "waits_without_a_barrier": ("race", 32, "thread (0, 0, 0) copies to"),
}
# The block and the thread, and some words of the message.
IN_GLOBAL_MEMORY = {
    "blocks_lose_an_update": (
        1,
        0,
        "writes byte 20 of its allocation, which thread (0, 0, 0) of block (0, 0, 0) writes",
    ),
    "warps_lose_an_update": (0, 39, "thread (7, 0, 0) writes at wrong.cu:"),
    "blocks_write_different_values": (1, 9, "writes byte 18 "),
    "reads_what_an_earlier_block_writes": (1, 0, "thread (31, 0, 0) of block (0, 0, 0) writes"),
    "reads_what_a_later_block_writes": (
        0,
        31,
        "reads byte 128 of its allocation, which thread (0, 0, 0) of block (1,",
    ),
    "reads_what_another_warp_writes": (0, 0, "no __syncthreads()"),
    "copies_what_another_block_writes": (0, 0, "reads byte 256 "),
    "clears_while_other_blocks_add": (1, 0, "blocks run in any order"),
    "reads_a_sum_before_all_have_added": (1, 0, "of block (0, 0, 0) adds to"),
    "warps_add_the_same_terms": (0, 32, "thread (0, 0, 0) writes"),
}


@pytest.fixture(scope="module")
def ptx():
    return ptx_of("wrong.cu")


@pytest.fixture(scope="module")
def careful(ptx):
    with Machine(threads=3) as machine:
        yield Loaded(machine, ptx)


@pytest.fixture(scope="module")
def hasty(ptx):
    with Machine(threads=3, races=False) as machine:
        yield Loaded(machine, ptx)


def run(loaded, name, **options):
    out = np.zeros(128, np.int32)
    loaded.run(
        name,
        out,
        **{
            "grid": 1 + (name in (*IN_GLOBAL_MEMORY, "writes_past_the_end")),
            "block": 64,
            "shared_bytes": 102,
            **options,
        },
    )
    return out


def fault_of(loaded, name, **options):
    with pytest.raises(Fault) as caught:
        run(loaded, name, **options)
    return caught.value


def require_found(fault, name, cause, thread, words):
    assert (fault.cause, fault.file, fault.line) == (
        cause,
        str(FOLDER / "wrong.cu"),
        line_of("wrong.cu", name),
    )
    assert (fault.block, fault.thread) == ((int(name == "writes_past_the_end"), 0, 0), (thread, 0, 0))
    assert words in fault.message


@pytest.mark.parametrize("name", ALWAYS_FOUND)
def test_a_fault_is_found_whatever_is_switched_on(careful, hasty, name):
    for fault in fault_of(careful, name), fault_of(hasty, name), fault_of(hasty, name, counts=True):
        require_found(fault, name, *ALWAYS_FOUND[name])


@pytest.mark.parametrize("name", FOUND_WITH_RACES)
def test_what_a_gpu_hides_is_found_with_races_on(careful, hasty, name):
    require_found(fault_of(careful, name), name, *FOUND_WITH_RACES[name])
    if name != "indexes_by_unwritten_memory":
        run(hasty, name)


@pytest.mark.parametrize("name", IN_GLOBAL_MEMORY)
def test_a_race_in_global_memory_is_found_and_is_the_same_each_time(careful, hasty, name):
    block, thread, words = IN_GLOBAL_MEMORY[name]
    for fault in (fault_of(careful, name) for _ in range(30)):
        assert (fault.cause, fault.line, fault.allocation) == (
            "race",
            line_of("wrong.cu", name),
            careful.addresses[0],
        )
        assert (fault.block, fault.thread) == ((block, 0, 0), (thread, 0, 0))
        assert words in fault.message
    run(hasty, name)


def test_a_race_names_the_other_line_too(careful):
    other = line_of("wrong.cu", "the read of reads_without_a_barrier")
    assert f"at wrong.cu:{other}," in fault_of(careful, "reads_without_a_barrier").message


def test_a_fault_in_memory_tells_its_allocation_however_far_away(careful):
    fault = fault_of(careful, "reads_far_away")
    (start,) = careful.addresses
    assert (fault.allocation, fault.address, fault.size, fault.is_write) == (start, start + 2**33, 4, False)


def test_a_pointer_to_freed_memory_is_found(careful):
    careful.machine.free(address := careful.machine.allocate(512))
    kept = careful.machine.allocate(512)
    with pytest.raises(Fault, match="was freed") as caught:
        careful.run("writes_past_the_end", np.uint64(address))
    assert caught.value.allocation is None
    assert careful.machine.read(kept, 512) == bytes(512)


def test_a_fault_in_a_function_has_its_callers(careful):
    lines = [frame.line for frame in fault_of(careful, "writes_a_constant").backtrace]
    assert lines == [line_of("wrong.cu", "writes_a_constant"), line_of("wrong.cu", "its caller")]


def test_the_fault_is_that_of_the_first_block_though_others_fail_sooner(careful):
    assert {fault_of(careful, "fails_in_many_blocks", grid=50).block for _ in range(10)} == {(3, 0, 0)}


def test_blocks_that_wait_for_one_that_failed_do_not_hang(careful):
    assert fault_of(careful, "fails_while_others_wait", grid=8).block == (5, 0, 0)


def test_without_races_a_missing_wait_still_shows_in_the_results(hasty):
    assert (run(hasty, "never_waits")[64:] == -1).all()


def test_an_endless_kernel_times_out_and_takes_the_machine_down(ptx):
    with Machine() as machine:
        with pytest.raises(ky.KernelTimeout, match=r"never_ends: did not return within 0\.1 s"):
            run(Loaded(machine, ptx), "never_ends", timeout=0.1)
        assert machine.is_down
        with pytest.raises(ky.TargetError, match="has lost its memory"):
            machine.allocate(1)
