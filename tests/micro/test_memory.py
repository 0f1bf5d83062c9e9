import random
import re
from pathlib import Path

import numpy as np
import pytest
from support.boards import connect

import kernyard as ky
from kernyard.runtime.allocator import Allocator
from kernyard.targets.micro.hosted import HostDevice

COUNT = b"int count(int n, const char x[n]) { return n + x[n - 1]; }"


@pytest.mark.parametrize("seed", range(5))
def test_blocks_are_aligned_never_overlap_and_join_again(seed):
    generator, allocator, blocks = random.Random(seed), Allocator(1000, 9000), {}
    for _ in range(1000):
        if blocks and generator.random() < 0.45:
            allocator.release(address := generator.choice(list(blocks)))
            del blocks[address]
            continue
        size, alignment = generator.randint(1, 700), 1 << generator.randint(0, 8)
        fits = size <= allocator.largest(alignment)
        address = allocator.take(size, alignment, generator.random() < 0.5)
        assert (address is not None) == fits
        if fits:
            assert address % alignment == 0 and 1000 <= address <= 9000 - size
            assert all(address + size <= other or other + blocks[other] <= address for other in blocks)
            blocks[address] = size
        assert allocator.free_bytes == 8000 - sum(blocks.values())
    for address in blocks:
        allocator.release(address)
    assert allocator.largest(1) == 8000


@pytest.mark.parametrize("name", ["bare:host", "cortex-m0", "rv32imac"])
def test_the_heap_keeps_blocks_aligned_and_apart(on, name):
    assert [on(name).churn(seed, 400) for seed in range(3)] == [0, 0, 0]


def figures(error):
    return [int(number) for number in re.search(r"needs? (\d+) bytes, but (\d+) ", str(error)).groups()]


def test_what_does_not_fit_is_refused_with_bytes_needed_and_available():
    with ky.connect("cortex-m4", memory=32 << 10) as target:
        with pytest.raises(ky.LoadError) as caught:
            target.load(b"const char table[40000] = {1}; int at(int i) { return table[i]; }")
        needed, available = figures(caught.value)
        assert 40000 < needed < 44000 and 20000 < available < 24 << 10

        mod = target.load(COUNT)
        with pytest.raises(ky.TargetError, match="buffer needs"):
            target.empty(30000, np.int8)
        with pytest.raises(ky.ArgumentError, match="memory=") as caught:
            mod.count(x=np.ones(30000, np.int8).view(np.uint8))
        needed, available = figures(caught.value)
        most = 30000 - (needed - available)
        assert (mod.count(x=np.ones(most, np.uint8)), target.generation) == (most + 1, 0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"memory": 100}, "memory is 100"),
        ({"memory": 1024}, "need [0-9]+ bytes, but 1024"),
        ({"memory": 1 << 40}, "at most"),
        ({"stack": 1 << 30}, "stack is"),
        ({"stack": "8K"}, "stack is"),
    ],
)
def test_impossible_sizes_are_refused(options, message):
    with pytest.raises(ky.ArgumentError, match=message):
        ky.connect("cortex-m4", **options)


def test_stack_sets_the_limit_of_the_stack(load_kernels):
    with ky.connect("cortex-m4", stack=8192) as target:
        mod = load_kernels(target)
        assert mod.sized_frame(7000) == 1
        with pytest.raises(ky.KernelCrash, match="more than the 8192 bytes"):
            mod.sized_frame(9000)


def test_malloc_fails_softly_and_unloading_gives_its_memory_back(load_kernels):
    with ky.connect("cortex-m4", memory=256 << 10) as target:
        for _ in range(3):
            with load_kernels(target) as mod:
                assert (mod.leak(100_000), mod.leak(100_000), mod.leak(-1), mod.leak(10)) == (1, 0, 0, 1)


@pytest.mark.parametrize("name", ["bare:host", "cortex-m4", "rv32imac", "qemu:mps2-an386", "gdb", "pyocd"])
def test_new_code_at_an_old_address_is_the_code_that_runs(on, name):
    target, addresses = on(name).target, set()
    source = b"int value(void) { return VALUE; } unsigned long place(void) { return (unsigned long)value; }"
    for value in (1, 2, 1):
        with target.load(source, define={"VALUE": value}) as mod:
            assert mod.value() == value
            addresses.add(mod.place())
    assert len(addresses) == 1


@pytest.mark.parametrize(
    ("spec", "memory"), [("cortex-m0", 6 << 10), ("rv32imac", 8 << 10), ("qemu:riscv32-virt", 8 << 10)]
)
def test_a_few_kilobytes_of_ram_are_enough(spec, memory):
    with connect(spec, memory=memory) as target:
        for value in (1, 2):
            with target.load(b"int value(void) { return VALUE; }", define={"VALUE": value}) as mod:
                assert mod.value() == value


def test_long_code_and_constants_keep_their_permissions_to_the_end(on):
    source = b"""const char table[300000] = {1};
        int far(void) { __asm__ volatile("b.w 1f; .space 300000; 1:"); return 5; }
        void tamper(void) { *(volatile char *)&table[299999] = 1; }"""
    with on("cortex-m4").target.load(source) as mod:
        assert mod.far() == 5
        with pytest.raises(ky.KernelCrash, match="code or a constant"):
            mod.tamper()


def test_many_modules_live_side_by_side():
    with ky.connect("cortex-m4") as target:
        modules = [target.load(b"static int n; int next(int by) { return n += by; }") for _ in range(12)]
        for module in modules[::2]:
            module.close()
        for _ in range(2):
            totals = [module.next(i) for i, module in enumerate(modules[1::2])]
        assert totals == [0, 2, 4, 6, 8, 10]


@pytest.mark.parametrize("spec", ["cortex-m4", "qemu:mps3-an547"])
def test_large_arrays_go_both_ways(spec):
    source = b"void negate(int n, const int x[n], int y[n]) { while (n--) y[n] = -x[n]; }"
    x, y = np.arange(100_003, dtype=np.int32), np.zeros(100_003, np.int32)
    with connect(spec) as target:
        target.load(source).negate(x=x, y=y)
    assert (y == -x).all()


def test_bare_host_gives_each_section_its_permissions_and_none_both_write_and_execute(on):
    ram = on("bare:host").target._session.backend.device.ram
    lines = [line.split()[:2] for line in Path("/proc/self/maps").read_text().splitlines()]
    kinds = {access for span, access in lines if int(span.partition("-")[0], 16) in ram}
    assert kinds == {"r-xp", "r--p", "rw-p"}


def test_bare_host_checks_every_offset():
    device = HostDevice(1 << 16)
    start, end = device.ram.start, device.ram.stop
    device.write(end - 2, b"ok")
    device.protect(start, device.page_size, "rx")
    assert device.read(end - 2, 2) == b"ok"
    for misuse in (
        lambda: device.read(end - 1, 2),
        lambda: device.read(start - 1, 1),
        lambda: device.write(end, b"x"),
        lambda: device.write(start, b"x"),
        lambda: device.execute(end, end, None),
    ):
        with pytest.raises(ky.TargetError):
            misuse()
    device.close()
