"""The default emulator against QEMU and the manuals, and the C library's costs against newlib's."""

import random
import struct

import numpy as np
import pytest
from support.boards import gdb_server
from support.copying import costs_against_newlib
from support.system import ROOT

import kernyard as ky
from kernyard.targets.micro import CPUS
from kernyard.targets.micro.emulated import EmulatedDevice

BOARDS = {  # with their RAM
    "cortex-m0": ("microbit", 0x20000000, 16 << 10),
    "cortex-m4": ("mps2-an386", 0x20000000, 1 << 18),
    "cortex-m7": ("mps2-an500", 0x20000000, 1 << 18),
    "cortex-m33": ("mps2-an505", 0x38000000, 1 << 18),
    "rv32imac": ("riscv", 0x80000000, 1 << 18),
}
# A case gets memory in the first register, with 32 bytes before it, and an offset in the second. It makes an
# address of them in r4 or s1, uses that, and stores what it loaded. B stands for that register.
THUMB_1_WAYS = [
    "adds B, r0, r1",
    "adds r0, r1; mov B, r0",
    "lsls r1, #2; adds B, r0, r1",
    "lsls r1, #1; adds B, r0, r1",
    "adds r1, r0; push {r1}; pop {B}",
    "adds r1, r0; str r1, [sp, #4]; ldr B, [sp, #4]",
    "movs r2, #1; adds B, r0, r2; adds B, r1; adds B, #3",
    "adds r1, r0; b 1f; 1: mov B, r1",
    "adds r1, r0; movs B, r0; b 1f; 1: rev r1, r1; rev B, r1",
    "mov B, r0; b 1f; 1: adds B, #2",
    "movs r2, #4; subs r0, r2; mov B, r0; b 1f; 1: subs B, #1; eors B, r1",
]
THUMB_2_WAYS = [
    "add.w B, r0, r1, lsl #1",
    "add.w B, r0, r1, lsl #2",
    "mov B, r0; b 1f; 1: ldrb r2, [B], #1",
    "mov B, r0; b 1f; 1: strh r1, [B, #-2]!",
    "mov B, r0; b 1f; 1: addw B, B, #3",
    "mov B, r0; b 1f; 1: orr B, B, #1",
    "mov B, r0; b 1f; 1: bfi B, r1, #0, #2",
    "adds r1, r0; mov B, r0; b 1f; 1: vmov s3, r1; vmov B, s3",
    "adds r1, r0; mov B, r0; b 1f; 1: movs r2, #1; umull B, r3, r1, r2",
    "adds r1, r0; mov B, r0; strd r1, r1, [sp]; b 1f; 1: ldrd r1, B, [sp]",
    "adds B, r0, r1; b 1f; 1: cmp r1, #2; it eq; moveq B, r0",
]
THUMB_1_USES = [
    *(f"{op} r2, [B, #4]" for op in "ldr str ldrh strh ldrb strb".split()),
    *("movs r3, #2; ldrsh r2, [B, r3]", "ldmia B!, {r2, r3}", "stmia B!, {r2, r3}"),
]
THUMB_2_USES = [
    *("ldrd r2, r3, [B, #8]", "strd r2, r3, [B], #-8", "ldrd r2, r3, [B, #-4]!", "ldm.w B, {r2, r3, r12}"),
    *("stmdb B!, {r2, r3}", "ldmdb B, {r2, r3}", "ldrex r2, [B, #4]", "ldrexh r2, [B]", "ldrexb r2, [B]"),
    *("vldr s0, [B, #-4]; vmov r2, s0", "vldr d0, [B]; vmov r2, r3, d0", "vmov s0, r2; vstr s0, [B, #8]"),
    *("vldmia B!, {s0-s1}; vmov r2, r3, d0", "vmov d0, r2, r3; vstmdb B!, {d0}", "pld [B]", "ldrt r2, [B]"),
    *("cmp r1, #1; itt ne; ldrdne r2, r3, [B]; addne r2, #1", "cmp r1, #2; it eq; stmeq B, {r2, r3}"),
]
V8_USES = ["lda r2, [B]", "stl r2, [B]", "ldah r2, [B]", "stlh r2, [B]", "stlb r2, [B]", "ldaex r2, [B]"]
ARM_OTHERS = [
    *("yield", "sev; wfe", "nop", "dmb; dsb; isb", "udf #1", ".balign 4; mov r2, pc; bx r2"),
    # By their numbers, so that any core's assembler takes them:
    ".inst.w 0xfb92f2f3",  # sdiv
    ".inst.w 0xfa82f213",  # qadd8
    ".inst.w 0xf3af8001",  # yield.w
    ".inst.w 0xee300b00",  # vadd.f64
    ".inst.w 0xfeb80a40",  # vrinta.f32
    ".inst.w 0xe8d02faf",  # lda
    ".inst.w 0xe8d0237f",  # ldrexd
    ".inst.w 0xef220840",  # Helium's vadd.i32
    ".inst.w 0xf9a0fc4f",  # NEON's vld1
    ".inst.w 0xee102f10",  # mrc p15
]
RISCV_WAYS = ["add B, a0, a1", "slli a1, a1, 2; add B, a0, a1", "add a1, a1, a0; sw a1, 4(sp); lw B, 4(sp)"]
RISCV_USES = [
    *(f"{op} a2, 4(B)" for op in "lw sw lh lhu sh lb sb".split()),
    *(f"{op}.w a2, a3, (B)" for op in "amoadd amoswap amomaxu".split()),
    *("lr.w a2, (B)", "lr.w a2, (B); sc.w a2, a3, (B)"),
]
RISCV_OTHERS = [
    "fence",
    ".word 0x0100000f",
    "c.addi zero, 0",
    "unimp",
    "ecall",
    ".word 0x00007053",
    ".half 0",
]
# c.fld, c.fsdsp and c.flwsp, which need an FPU; then RV64's c.addw and c.slli by 38, and a reserved one
RISCV_OTHERS += [f".half {code}" for code in (0x2100, 0xA002, 0x6002, 0x9C21, 0x1A9A, 0x8CB4)]
DECLARED = "void run(int number, unsigned char memory[96], int offset);"


def program(core, bodies):
    """`run` starts each body with known values in two registers, and stores them afterwards."""
    if core == "rv32imac":
        head = """addi sp, sp, -16; sw s1, 12(sp); sw a1, 8(sp); slli a0, a0, 2
            la t0, 9f; add t0, t0, a0; lw t0, (t0)
            addi a0, a1, 32; mv a1, a2; li a2, 0x1234; li a3, -77; jr t0
            done: lw a0, 8(sp); sw a2, (a0); sw a3, 4(a0); lw s1, 12(sp); addi sp, sp, 16; ret"""
        base, leave, bit = "s1", "j done", 0
    else:
        head = """.syntax unified; push {r0, r1, r4, lr}; sub sp, #8; lsls r0, #2
            adr r3, 9f; ldr r4, [r3, r0]
            movs r0, #32; adds r0, r1; movs r1, r2; movs r2, #99; mvns r3, r2; bx r4
            done: ldr r0, [sp, #12]; stmia r0!, {r2, r3}; add sp, #16; pop {r4, pc}"""
        base, leave, bit = "r4", "bl done", 1
    table = "; ".join(f".word case{i} + {bit}" for i in range(len(bodies)))
    cases = "\n".join(f"case{i}: {body.replace('B', base)}; {leave}" for i, body in enumerate(bodies))
    return f".text; .global run; .type run, %function; run: {head}\n.balign 4; 9: {table}\n{cases}\n"


def loaded(path, core, spec=None, **options):
    return ky.load(path, spec or core, signatures=DECLARED, timeout=20, **options)


def outcome(module, number, offset):
    """The memory afterwards, or the cause of the crash."""
    memory = np.arange(96, dtype=np.uint8)
    try:
        module.run(number, memory, offset)
    except ky.KernelCrash as crash:
        return crash.cause.replace("use of a missing FPU", "undefined instruction")
    return memory.tobytes()


@pytest.mark.parametrize("core", BOARDS)
def test_loads_stores_and_faults_are_those_of_qemu(core, tmp_path):
    ways, uses, others = {
        "rv32imac": (RISCV_WAYS, RISCV_USES, RISCV_OTHERS),
        "cortex-m0": (THUMB_1_WAYS, THUMB_1_USES, ARM_OTHERS),
    }.get(
        core,
        (
            THUMB_1_WAYS + THUMB_2_WAYS,
            THUMB_1_USES + THUMB_2_USES + V8_USES * core.endswith("33"),
            ARM_OTHERS,
        ),
    )
    generator = random.Random(core)
    bodies = [f"{generator.choice(ways)}; {use}" for use in uses] + [
        f"{way}; {generator.choice(uses[7:])}" for way in ways
    ]
    calls = [(number, offset) for number in range(len(bodies)) for offset in (0, generator.randint(1, 3))]
    calls += [(len(bodies) + number, 0) for number in range(len(others))]
    bodies += others
    (path := tmp_path / "cases.S").write_text(program(core, bodies))
    board, address, memory = BOARDS[core]
    with (
        gdb_server(board) as (spec, _),
        loaded(path, core, memory=1 << 18) as ours,
        loaded(path, core, spec, cpu=core, address=address, memory=memory) as theirs,
    ):
        pairs = {(bodies[call[0]], call[1]): (outcome(ours, *call), outcome(theirs, *call)) for call in calls}
    # An M0 records no cause.
    differing = {case: pair for case, pair in pairs.items() if pair[0] != pair[1]}
    assert {
        case: (a, b) for case, (a, b) in differing.items() if b != "hard fault" or isinstance(a, bytes)
    } == {}
    causes = [ours for ours, _ in pairs.values()]
    assert min(causes.count("unaligned access"), causes.count("undefined instruction")) >= 2
    assert sum(isinstance(cause, bytes) for cause in causes) > len(causes) / 3


@pytest.mark.parametrize(
    ("core", "expected"),
    [
        # Armv6-M has neither cbz nor it (its manual, A5.2.5).
        (
            "cortex-m0",
            {".inst.n 0xb102; nop": "undefined instruction", ".inst.n 0xbf08; nop": "undefined instruction"},
        ),
        # ExclusiveMonitorsPass checks the alignment first, also where the store would fail.
        (
            "cortex-m4",
            {"adds B, r0, r1; clrex; strex r3, r2, [B]": "unaligned access", "wfi": "wait for an interrupt"},
        ),
        # The "A" extension asks for an exception from any sc.w whose address is misaligned.
        (
            "rv32imac",
            {"add B, a0, a1; sc.w a2, a3, (B)": "unaligned access", "ebreak": "breakpoint instruction"},
        ),
    ],
)
def test_the_manuals_decide_where_qemu_is_lenient(core, expected, tmp_path):
    (path := tmp_path / "cases.S").write_text(program(core, list(expected)))
    with loaded(path, core) as mod:
        assert {body: outcome(mod, number, 1) for number, body in enumerate(expected)} == expected


def test_checks_hold_after_many_blocks_and_change_no_count(tmp_path):
    """Each block's address comes from memory, so each needs a hook; there are more than fit at once."""
    step = "ldr r4, [sp, #4]; ldrd r2, r3, [r4]; b 1f; 1: "
    body = f"str r0, [sp, #4]; mov r12, #3; 2: {step * 1500} subs r12, r12, #1; bne 2b\n"
    body += f"add r0, r1; str r0, [sp, #4]; {step}"
    (path := tmp_path / "cases.S").write_text(program("cortex-m4", [body]))
    with loaded(path, "cortex-m4") as mod:
        assert {mod.run.measure(0, np.zeros(96, np.uint8), 0).instructions for _ in range(2)} == {
            3 * 4502 + 23
        }
        with pytest.raises(ky.KernelCrash, match=r"unaligned access at 0x2\w+1\n"):
            mod.run(0, np.zeros(96, np.uint8), 1)


def test_no_instruction_hides_that_it_has_made_an_address_unaligned():
    """Most blocks are cleared by their first registers, and a model of what instructions do to them."""
    generator, ram = random.Random(0), range(0x20000000, 0x20100000)
    device = EmulatedDevice(CPUS["cortex-m33"], ram, range(0), 1024)
    code, data, tried = ram.start + (512 << 10), generator.randbytes(1 << 16), 0
    device.protect(code, ram.stop - code, "rx")

    def run(instructions):
        nonlocal code
        device.write(ram.start, data)
        device.write(code := code + 16, instructions + b"\0\xbe")
        for name, value in {"sp": ram.start + 0x8000, "lr": 0, "xpsr": 1 << 24, **before}.items():
            device.set_register(name, value)
        stop = device.execute(code, 0, 0.1)
        return stop.cause, stop.pc - code

    for _ in range(6000):
        first = generator.choice([generator.randrange(0xD000), *[generator.randrange(0xE800, 0x10000)] * 2])
        second = generator.getrandbits(16) & generator.choice(
            [0xFFFF, 0x7FFF, 0x0F8F, 0xFA10]
        ) | generator.choice([0, 0xF000, 0xA00])
        instruction = struct.pack("<2H", first, second)[: 4 if first >= 0xE800 else 2]
        before = {
            f"r{i}": generator.choice([ram.start + 0x8000, 0]) + 4 * generator.randrange(64)
            for i in range(13)
        }
        if first >> 8 == 0xBF or run(instruction) != ("breakpoint instruction", len(instruction)):
            continue
        for number in [i for i in range(13) if device.get_register(f"r{i}") % 4][:2]:
            tried += 1
            load = struct.pack("<2H", 0xE9D0 | number, 0x0100)  # ldrd r0, r1, [number]
            assert run(instruction + load) == ("unaligned access", len(instruction)), instruction.hex()
    device.close()
    assert tried > 500


@pytest.mark.parametrize("spec", ["cortex-m0", "cortex-m4", "rv32imac", "bare:host"])
def test_the_memory_routines_are_right_for_every_size_and_alignment(spec):
    with ky.load(ROOT / "tests/micro/copying.c", spec) as mod:
        assert mod.mistakes() == 0


@pytest.mark.parametrize("core", ["cortex-m0", "cortex-m4", "cortex-m33"])
def test_the_memory_routines_cost_what_newlibs_do(core, tmp_path):
    for (name, size, *_), (ours, theirs) in costs_against_newlib(core, tmp_path).items():
        assert (0.9 if size > 1000 else 0) * theirs <= ours <= 1.1 * theirs, (name, size, _)


@pytest.mark.parametrize("name", ["cortex-m4", "rv32imac", "qemu:mps3-an547"])
def test_kernyards_own_copying_is_not_counted_even_beside_a_modules_memcpy(on, name):
    source = b"""struct big { int x[1000]; };
        void *memcpy(void *to, const void *from, __SIZE_TYPE__ n) {
            while (n--) ((volatile char *)to)[n] = ((char *)from)[n];
            return to;
        }
        struct big make(void) { struct big it; it.x[0] = 7; return it; }"""
    with on(name).target.load(source) as mod:
        cost = mod.make.measure()
    assert (cost.result["x"][0], cost.instructions < 8, set(cost.profile)) == (7, True, {"make"})
