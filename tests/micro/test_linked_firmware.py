"""Flash, and firmware that arm-none-eabi-gcc has linked with newlib, a start-up file and a linker script."""

import math
import pickle
import random
import re
import subprocess
import sys

import numpy as np
import pytest
from support.boards import connect
from support.firmware import CORES, SOURCES, gcc, link_firmware
from support.manual import run_examples
from support.probe import FLASH, FLASH_SIZE, EmulatedProbe

import kernyard as ky
from kernyard.build.elf import Elf
from kernyard.targets.micro import CPUS
from kernyard.targets.micro.firmware import cpu_for, read_firmware

CHIP = {"memory": 128 << 10, "flash": 1 << 20}
BESIDE = b"""#include <stdio.h>
    #include <string.h>
    enum mode { PLAIN, DOUBLED };
    struct job { enum mode mode; char tag; short amount; };
    int perform(struct job job), plus(int x);
    float gain(float x, double by);
    extern int seed;
    float use(int amount, char *to) {
        SAY(plus(seed++));
        memcpy(to, to + 64, amount);
        return gain(1, perform((struct job){DOUBLED, 1, amount}));
    }"""


@pytest.fixture(scope="module")
def firmware(tmp_path_factory):
    return link_firmware(tmp_path_factory.mktemp("firmware") / "product.elf", rows=300)


@pytest.fixture
def product(firmware):
    with ky.load(firmware, "cortex-m4", **CHIP) as module:
        yield module


def line_of(comment):
    lines = (SOURCES / "application.c").read_text().splitlines()
    return next(number for number, line in enumerate(lines, 1) if f"/* {comment} */" in line)


def require_working(mod):
    assert (mod.plus(2), mod.plus(2), mod.globals["prepared"]) == (42, 1042, 42)
    assert (mod.private_sum(3, 4), mod.in_ram(5), mod.greet()) == (7, 15, "hello from flash")
    assert mod.gain(0.5, 3) == pytest.approx(3 * math.sin(0.5))
    assert mod.perform({"mode": 1, "tag": 0, "amount": 21}) == 42
    text = np.zeros(16, np.uint8)
    assert (mod.describe(16, text, 42), bytes(text[:7])) == (7, b"<00042>")


def test_its_data_is_set_up_and_any_function_can_be_called(product):
    require_working(product)
    product.globals["seed"] = 7
    assert (product.plus(0), product.globals["weights"][299][1023]) == (2007, -7)


def test_a_model_with_300_kib_of_weights_runs_in_128_kib_of_ram(product):
    x, y = np.full(1024, 2, np.int8), np.zeros(300, np.int32)
    cost = product.infer.measure(x, y)
    assert (y[0], y[299], np.count_nonzero(y)) == (12, -14, 2)
    assert cost.profile == {"infer": cost.instructions} and cost.instructions > 300 << 12
    memory = cost.memory
    assert (memory["capacity"], memory["flash_capacity"], memory["code"]) == (128 << 10, 1 << 20, 0)
    assert memory["variables"] < 8 << 10 < 300 << 10 < memory["flash_constants"]
    assert "_svfprintf_r" in product.describe.measure(8, x.view(np.uint8), 1).profile


@pytest.mark.parametrize(
    ("spec", "flags", "places"),
    [
        ("cortex-m0", "-mcpu=cortex-m0 --specs=nano.specs", {"flash": 0, "ram": 0x10000000}),
        ("cortex-m4", "-mcpu=cortex-m3 -O0", {"flash": 0x60000000, "ram": 0x1FFF0000}),
        ("cortex-m33", "-mcpu=cortex-m4 -mfloat-abi=softfp", {"flash": 0x20100000}),
        ("qemu:mps3-an547", CORES["cortex-m55"], {"flash": 0}),
    ],
)
def test_calls_follow_its_own_float_abi_and_addresses(tmp_path, spec, flags, places):
    path = link_firmware(tmp_path / "other.elf", flags, **places)
    with connect(spec) as target:
        mod = target.load([path, BESIDE], define={"SAY": ""})
        require_working(mod)
        assert mod.settle(5, 3) == 2 if "-O0" not in flags else "settle" not in mod
        assert mod.use(21, np.zeros(128, np.uint8)) == pytest.approx(42 * math.sin(1))
        assert mod.reserve.measure(100).memory["heap"] >= 100
        with pytest.raises(ky.KernelCrash, match=r"write to a bad address.*flash") as caught:
            mod.tamper()
        assert caught.value.line == line_of("tampers")


def test_a_risc_v_firmware_gets_its_global_pointer(project):
    source = """int seed = 40;
        int plus(int x) { return seed + x; }
        __asm__(".global near; .type near, @function; near: lw a0, -2048(gp); ret");"""
    script = """SECTIONS { . = 0x08000000; .text : { *(.text*) } . = 0x20000000;
        .data : { __global_pointer$ = . + 2048; *(.sdata* .data*) } }"""
    zig = [sys.executable, "-m", "ziglang"]
    for name, model in (("plain", "m+c"), ("bits", "m+c+zbb")):
        target = ["-target", "riscv32-freestanding", f"-mcpu=generic_rv32+{model}"]
        project.run(*zig, "cc", *target, "-O2", "-g", "-c", project.write("a.c", source), "-o", "a.o")
        project.run(*zig, "ld.lld", "-eplus", "-T", project.write("a.ld", script), "a.o", "-o", f"{name}.elf")
    with ky.load(project.directory / "plain.elf", "rv32imac", signatures="int near(void);") as mod:
        assert (mod.plus(2), mod.near()) == (42, 40)
        with pytest.raises(ky.LoadError, match=r"rv32imac lacks.*Zbb"):
            mod.target.load(project.directory / "bits.elf")


@pytest.mark.parametrize(
    ("spec", "flags", "refused"),
    [
        ("rv32imac", "--target=riscv32 -march=rv32imac", "many"),
        ("cortex-m4", "--target=arm-none-eabi -mcpu=cortex-m4 -mfloat-abi=softfp", "choose"),
    ],
)
def test_a_static_function_whose_arguments_clang_has_moved_is_refused(project, spec, flags, refused):
    source = """volatile int port;
        volatile float level;
        #define KEPT __attribute__((noinline)) static
        KEPT long long many(long long a, long long b, long long c, long long d, int e) {
            return a + b + c + d + e;
        }
        KEPT float choose(float x, float y) { return port ? x : y; }
        KEPT int first(int x, int unused) { return x + port; }
        void start(void) {
            port = many(port, port, port, port, first(port, port));
            level = choose(level, level);
        }"""
    zig = [sys.executable, "-m", "ziglang"]
    project.run(*zig, "clang", *flags.split(), "-O2", "-g", "-c", project.write("a.c", source), "-o", "a.o")
    project.run(
        *zig,
        "ld.lld",
        "-estart",
        "--image-base=0x8000000",
        "--section-start=.bss=0x20000000",
        "a.o",
        "-o",
        "a.elf",
    )
    with ky.load(project.directory / "a.elf", spec, signatures="int first(int x, int unused);") as mod:
        for name, arguments, result in [
            ("many", (1, 2, 3, 4, 5), 15),
            ("choose", (1, 2), 2),
            ("first", (1, 2), 1),
        ]:
            if name in (refused, "first"):
                with pytest.raises(ky.ArgumentError, match="calling convention"):
                    mod[name](*arguments)
            else:
                assert mod[name](*arguments) == result
        with pytest.raises(ky.LoadError, match="undefined symbol: first"):
            mod.target.load(b"int first(int, int); int use(void) { return first(1, 2); }")


def linked(project, files, *flags):
    """A firmware of those sources alone, which starts at `start`."""
    paths = [project.write(name, text) for name, text in files.items()]
    options = (
        "-mcpu=cortex-m3 -O2 -g -nostdlib -e start -fdata-sections -ffunction-sections -Wl,--gc-sections"
    )
    places = "-Wl,-Ttext=0x08000000,-Tdata=0x20000000"
    project.run(gcc(), *options.split(), places, *flags, *paths, "-o", "own.elf")
    return project.directory / "own.elf"


@pytest.mark.parametrize("partition", ["one", "max"])
def test_what_link_time_optimisation_has_made_static_can_be_used(project, partition):
    files = {
        "a.c": "static double state = 1; double dropped(void) { return state++; }",
        "b.c": """static int state = 5;
            volatile int port;
            __attribute__((noinline)) static int step(int by) { return state += by; }
            __attribute__((noinline)) static int round(int x) { return x + port + 99; }
            __attribute__((noinline)) int scaled(int x, int by) { return x * by + port; }
            void start(void) { for (;;) port = step(port) + round(port) + scaled(port, 3); }""",
    }
    path = linked(project, files, "-w", "-flto", f"-flto-partition={partition}", "-fno-builtin")
    beside = b"""double round(double); int step(int); extern int port;
        int use(double x) { return step(port) + round(x); }"""
    with ky.load(path, "cortex-m4") as mod:
        mod.globals["port"] = 100
        assert (mod.step(2), mod.globals["state"]) == (7, 7)
        assert mod.target.load(beside, flags=["-fno-builtin"]).use(1.6) == 109
        with pytest.raises(ky.LoadError, match=r"kept only scaled\.constprop.*other arguments"):
            mod.target.load(path, exports=["scaled"])


def test_its_functions_of_cxx_are_offered_beside_those_of_c(project):
    source = """namespace control { int gain = 3; int twice(int x) { return 2 * x; } }
        int limit(long x) { return x > 9 ? 9 : x; }
        extern "C" int limit(int x) { return x > 5 ? 5 : x; }
        extern "C" int start() { return control::gain++; }"""
    path = linked(project, {"a.cpp": source}, "-Wl,--no-gc-sections")
    with ky.load([path, b"int start = 4;"], "cortex-m4") as mod:
        assert (mod.twice(4), mod.limit(20), mod["limit(long)"](20)) == (8, 5, 9)
        assert (mod.globals["start"], "start" in mod) == (4, False)


def test_its_other_memories_do_not_count_against_ram_or_flash(project):
    source = """__attribute__((section(".sdram"))) char frame[200000];
        __attribute__((section(".qspi"))) const char font[100000] = {7};
        int seed = 1;
        int start(int i) { return frame[i] + font[i] + seed; }"""
    places = "-Wl,--section-start=.sdram=0xd0000000,--section-start=.qspi=0x90000000"
    with ky.load(
        linked(project, {"a.c": source}, places), "cortex-m4", memory=32 << 10, flash=32 << 10
    ) as mod:
        cost = mod.start.measure(0)
    assert (cost.result, cost.memory["elsewhere"]) == (8, 300000)
    assert cost.memory["variables"] < 1024 > cost.memory["flash_constants"]


def test_thread_locals_are_set_up_as_picolibc_does_it(project):
    source = """_Thread_local int count = 5;
        static char *block = (char *)1;
        __attribute__((used)) void _set_tls(char *at) { block = at - 8; }
        __attribute__((naked, used)) void __aeabi_read_tp(void) {
            __asm__("ldr r0, =block; ldr r0, [r0]; bx lr");
        }
        int start(void) { return count++; }"""
    script = """SECTIONS { .text 0x08000000 : { *(.text*) } .data 0x20000000 : { *(.data*) }
        .tdata : ALIGN(8) { __tls_base = .; *(.tdata*) } }"""
    flags = "-O0", "-Wl,-u,_set_tls", "-T", project.write("own.ld", script)
    with ky.load(linked(project, {"a.c": source}, *flags), "cortex-m4") as mod:
        assert (mod.start(), mod.start()) == (5, 6)


@pytest.mark.parametrize(
    ("spec", "address"), [("qemu:mps2-an386", 0x40000008), ("qemu:riscv32-virt", 0x10000005)]
)
def test_the_peripherals_of_qemus_boards_are_crashes_too(spec, address):
    with connect(spec) as target:
        mod = target.load(b"int peek(unsigned at) { return *(volatile char *)at; }")
        with pytest.raises(ky.KernelCrash, match=f"bad address, {address:#x}") as caught:
            mod.peek(address)
        assert (caught.value.address, caught.value.line) == (address, 1)


def test_a_source_that_is_loaded_later_calls_into_it_and_shares_its_state(product, capsys):
    with product.target.load(BESIDE, define={"SAY(x)": 'printf("%d\\n", x)'}) as beside:
        cost = beside.use.measure(21, np.zeros(128, np.uint8))
        assert (cost.result, capsys.readouterr().out) == (pytest.approx(42 * math.sin(1)), "81\n")
        assert (product.globals["seed"], product.globals["prepared"], "plus" in beside) == (41, 42, False)
        assert {"use", "plus", "memcpy", "sinf"} < set(cost.profile)
        with pytest.raises(ky.KernelCrash):
            product.blink(1)
        assert (beside.globals["seed"], product.globals["prepared"]) == (40, 42)
        assert pickle.loads(pickle.dumps(beside)).use(1, np.zeros(128, np.uint8)) > 1
    with pytest.raises(ky.LoadError, match=r"undefined symbol: absent;.*dropped it as unused"):
        product.target.load(b"int absent(void); int f(void) { return absent(); }")


def test_a_peripheral_and_a_write_to_flash_are_crashes_that_name_the_address(product):
    with pytest.raises(ky.KernelCrash, match=r"0x40020014 \(a peripheral") as caught:
        product.blink(3)
    frames = [(frame.function, frame.line) for frame in caught.value.backtrace]
    assert frames == [("switch_on", line_of("lights")), ("blink", line_of("switches"))]
    with pytest.raises(ky.KernelCrash, match=r"write to a bad address, 0x80\w+ \(flash\)"):
        product.tamper()
    assert product.globals["weights"][0][1] == 2


def test_its_own_assertions_are_crashes_and_not_endless_loops(product):
    with pytest.raises(ky.KernelCrash, match="failed assertion") as caught:
        product.reserve(0)
    assert (caught.value.function, caught.value.line) == ("reserve", line_of("asserts"))


def test_the_ram_between_its_variables_and_its_stack_is_used_and_is_enough(tmp_path):
    flags = CORES["cortex-m4"] + " -DHAS_STACK -Wl,-u,stack_area,--section-start=.stack=0x20007c00"
    with ky.load(
        link_firmware(tmp_path / "small.elf", flags), "cortex-m4", memory=32 << 10, stack=1024
    ) as mod:
        require_working(mod)
        assert mod.target.empty(64, "int8").address in range(0x20001000, 0x20007C00)
        assert bytes(mod.globals["stack_area"][:3]) == b"top"


def test_neither_its_heap_nor_the_stack_can_run_into_the_other(product):
    assert product.reserve(20_000) is not None
    with pytest.raises(ky.KernelCrash, match=r"heap has grown to \d+ bytes, but has room for \d+"):
        product.reserve(60_000)
    with pytest.raises(ky.KernelCrash, match="stack overflow") as caught:
        product.descend(0)
    assert re.search(r"called from descend at .* \(\d+ times\)", str(caught.value))


def test_a_constructor_that_needs_a_peripheral_is_named_and_can_be_left_out(tmp_path):
    path = link_firmware(tmp_path / "lit.elf", "-mcpu=cortex-m3 -DLIGHTS_UP")
    with pytest.raises(ky.KernelCrash, match=r"(?s)of lit\.elf.*0x40020018.*constructors=False.*in prepare"):
        ky.load(path, "cortex-m4", exports=["plus"])
    with ky.load(path, "cortex-m4", exports=["plus"], constructors=False) as mod:
        assert (mod.plus(2), mod.globals["prepared"]) == (42, 0)


def test_candidates_are_checked_against_a_function_of_it_and_launches_replay(firmware, tmp_path):
    source = "void scale(int n, const short *x, short *y) { while (n--) y[n] = %s; }"
    declared = "void scale(int n, const int16_t x[n], int16_t y[n]);"
    candidates = [(source % value).encode() for value in ("x[n] / 2", "x[n] >> 1")]
    options = {"signatures": declared, "target": "cortex-m4", "arguments": {"n": 64}, "kernel": "scale"}
    right, wrong = ky.check(candidates, against=firmware, **options)
    assert (right.ok, wrong.ok) == (True, False), right.message
    with (
        ky.load(firmware, "cortex-m4", signatures=declared, exports=["scale"]) as mod,
        ky.capture(tmp_path / "c"),
    ):
        mod.scale(x=np.arange(-4, 4, dtype=np.int16), y=np.zeros(8, np.int16))
    assert ky.read_capture(tmp_path / "c")[0].replay("cortex-m4").ok


def test_what_cannot_run_or_does_not_fit_is_refused_with_the_numbers(firmware, tmp_path):
    subprocess.run(["arm-none-eabi-strip", firmware, "-o", tmp_path / "bare.elf"], check=True)
    m7, m55 = (link_firmware(tmp_path / f"{core}.elf", CORES[core]) for core in ("cortex-m7", "cortex-m55"))
    shifted = link_firmware(tmp_path / "shifted.elf", flash=0x08020000)
    for path, spec, options, message in [
        (firmware, "cortex-m0", {}, "cortex-m0 lacks: it is built for Armv7-M, an FPU, the DSP extension"),
        (m7, "cortex-m33", {}, "cortex-m33 lacks: it is built for a double-precision FPU;"),
        (m55, "cortex-m7", {}, "Armv8.1-M, Helium"),
        (firmware, "rv32imac", {}, "built for arm"),
        (tmp_path / "bare.elf", "cortex-m4", {}, "has no symbols"),
        ([firmware, shifted], "cortex-m4", {}, "one firmware"),
        (firmware, "cortex-m4", {"flash": 256 << 10}, r"needs 3\d{5} bytes of flash.*there are 262144"),
        (shifted, "cortex-m4", {"flash": 16 << 10}, r"bytes of flash, from 0x8020000.*there are 16384"),
        (firmware, "cortex-m4", {"memory": 3 << 10}, r"needs \d{4} bytes of RAM.*there are 3072"),
        (firmware, "cortex-m4", {"memory": 6 << 10}, r"need \d+ bytes, but \d+ of the 6144 are left"),
        (firmware, "qemu:mps2-an386", {}, "0x8000000"),
    ]:
        with connect(spec, **options) as target:
            with pytest.raises(ky.LoadError, match=message):
                target.load(path, exports=["plus"])
            assert target.empty(4, "int32").numpy().sum() == 0


def test_it_must_come_first_and_makes_way_for_another(firmware, tmp_path):
    other = link_firmware(tmp_path / "other.elf", ram=0x24000000)
    with ky.connect("cortex-m4") as target:
        buffer = target.array([1, 2])
        with pytest.raises(ky.LoadError, match="load it first"):
            target.load(firmware, exports=["plus"])
        del buffer
        for path, rival in ((firmware, other), (other, firmware), (other, firmware)):
            with target.load(path, exports=["plus"]) as mod:
                assert mod.plus(2) == 42
                with pytest.raises(ky.LoadError, match="another firmware"):
                    target.load(rival, exports=["plus"])


def test_a_boards_flash_is_compared_and_never_written(firmware, tmp_path):
    subprocess.run(["arm-none-eabi-objcopy", "-Obinary", firmware, tmp_path / "flash.bin"], check=True)
    probe, contents = EmulatedProbe(), (tmp_path / "flash.bin").read_bytes()
    probe.chip.engine.mem_write(FLASH, contents)
    with ky.connect("pyocd:stm32f412xg", probe=probe) as target:
        probe.chip.engine.mem_write(FLASH + 0x1234, bytes([contents[0x1234] ^ 1]))
        before = probe.chip.engine.mem_read(FLASH, FLASH_SIZE)
        with pytest.raises(ky.LoadError, match=r"1 of 3\d{5} bytes differ, the first at 0x8001234"):
            target.load(firmware)
        assert probe.chip.engine.mem_read(FLASH, FLASH_SIZE) == before
        probe.chip.engine.mem_write(FLASH, contents)
        require_working(target.load(firmware))


def test_a_damaged_firmware_gives_nothing_but_load_errors(tmp_path):
    data, generator, refused = (
        link_firmware(tmp_path / "a.elf", "-mcpu=cortex-m3 -g0").read_bytes(),
        random.Random(0),
        0,
    )
    for _ in range(300):
        damaged = bytearray(data)
        for _ in range(4):  # the headers, and the attributes
            at = generator.choice(
                [
                    generator.randrange(18, 200),
                    -generator.randrange(1, 900),
                    data.index(b"aeabi\0") + generator.randrange(-4, 40),
                ]
            )
            damaged[at] = generator.choice([0, 1, 0x7F, 0xFF, generator.randrange(256)])
        try:
            cpu_for(elf := Elf(bytes(damaged), "a.elf"), CPUS["cortex-m4"])
            read_firmware(elf, "a.elf")
        except ky.LoadError:
            refused += 1
    assert 30 < refused < 300


@pytest.mark.parametrize(
    "spec", ["cortex-m4", "rv32imac", "qemu:mps2-an386", "qemu:mps3-an547", "qemu:riscv32-virt"]
)
def test_with_flash_only_the_variables_of_sources_take_ram(spec):
    source = b"""const signed char w[300 * 1024] = {1, 2, 3, [300 * 1024 - 1] = LAST};
        int total = 10;
        int weigh(int i) { return total += w[i]; }
        void tamper(int i) { *(volatile signed char *)&w[i] = 0; }"""
    with connect(spec, memory=128 << 10, flash=400 << 10) as target:
        for last in (4, 5)[: 1 + (spec == "cortex-m4")]:
            with target.load(source, define={"LAST": last}) as mod:
                assert (mod.weigh(2), mod.weigh((300 << 10) - 1)) == (13, 13 + last)
                memory = mod.weigh.measure(0).memory
                assert (memory["code"], memory["constants"], memory["flash_constants"] >> 10) == (0, 0, 300)
                with pytest.raises(ky.KernelCrash, match=r"write to a bad address.*flash"):
                    mod.tamper(0)
                with pytest.raises(ky.LoadError, match=r"needs 3\d{5} bytes of flash, but \d+ of the 409600"):
                    target.load(source, define={"LAST": last})


def test_the_manuals_example_does_what_it_says(tmp_path):
    gcc()
    run_examples("docs/firmware.md", tmp_path)


def test_run_shows_both_memories(kernyard, firmware):
    words = ["run", firmware, "--kernel=plus", "--export=plus", "x=2", "--on=cortex-m4", "--memory=128K"]
    ram, _, flash = kernyard(*words, "--flash=1M").out.partition("Flash on cortex-m4")
    assert "of 128.0 KiB" in ram and "of 1.0 MiB, 3" in flash and "constants 30" in flash
    assert "needs 3" in kernyard(*words, "--flash=64K").err
    for size in (0, "1M", 1 << 40):
        with pytest.raises(ky.ArgumentError, match="flash is"):
            ky.connect("cortex-m4", flash=size)
