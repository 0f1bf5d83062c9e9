"""The real OpenOCD and pyOCD's real GDB server over an emulated chip, and the real GDB."""

import re
import shlex
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import numpy as np
import pytest
from support.boards import openocd_server, pyocd_server, read_until, require_qemu
from support.probe import FLASH
from support.system import require_program

import kernyard as ky
from kernyard.targets.micro import packets
from kernyard.targets.micro.probe import main_ram

SMALL = b"""int ask(int); int twice(int x) { return 2 * x; }
    int converse(int rounds) { int sum = 0; while (rounds--) sum += ask(rounds); return sum; }
    void spin(void) { for (;;) __asm__ volatile(""); }
    __attribute__((noinline)) int fetch(unsigned address) { return *(volatile int *)address; }
    int outer(unsigned address) { return fetch(address) + 1; }
    void poke(int n, int x[n], int at) { ((volatile int *)x)[at] = 1; }
    int deep(int size) { volatile char frame[size]; while (size--) frame[size] = 1; return frame[0]; }"""

DEBUGGED = """#include <stdio.h>
__attribute__((noinline)) static int at(const short *x, int i) {
    return x[i];
}
int weigh(int n, const short x[n], float gain, int stray) {
    int sum = 0;
    for (int i = 0; i < n; i++)
        sum += at(x, i);
    printf("sum %d\\n", sum);
    return (int)(gain * sum) + at(x, stray);
}
"""


@pytest.mark.parametrize("serving", [openocd_server, pyocd_server])
def test_a_kernel_runs_through_a_real_server(serving, monkeypatch):
    sent, send = [], packets.Connection.send
    monkeypatch.setattr(
        packets.Connection, "send", lambda self, request: (sent.append(request), send(self, request))
    )
    with serving() as (spec, _):
        with pytest.raises(ky.TargetError, match=r"refused the command 'rest halt'.*rest"):
            ky.connect(spec, commands=["rest halt"])
        with ky.connect(spec, commands=["reset halt"], timeout=30, address=0x20001000, stack=1024) as target:
            mod = target.load(SMALL, imports={"ask": lambda x: x})
            assert (mod.twice(21), mod.twice.measure(1).cycles > 0) == (42, True)
            assert (
                mod.converse.options(timeout=1.5 if serving is openocd_server else 30)(20) == 190
            )  # OpenOCD's twenty polls would take two seconds
            with pytest.raises(ky.KernelTimeout):
                mod.spin.options(timeout=0.2)()
            with pytest.raises(ky.KernelCrash, match="bad address, 0xd0000000") as caught:
                mod.outer(0xD0000000)
            assert [(frame.function, frame.line) for frame in caught.value.backtrace] == [
                ("fetch", 4),
                ("outer", 5),
            ]
            with pytest.raises(ky.KernelCrash, match="byte 8 of x") as caught:
                mod.poke(2, np.zeros(2, np.int32), 2)
            assert caught.value.line == 6
            with pytest.raises(ky.KernelCrash, match="stack overflow") as caught:
                mod.deep(1100)
            assert (caught.value.line, mod.twice(4)) == (7, 8)
    assert {request.rpartition(b",")[2] for request in sent if re.match(b"Z[234]", request)} == {b"1"}


def test_what_a_server_calls_flash_is_never_written():
    with (
        pyocd_server() as (spec, _),
        pytest.raises(ky.TargetError, match="flash, which kernyard never writes"),
    ):
        ky.connect(spec, commands=["reset halt"], address=FLASH)


@pytest.mark.parametrize(
    ("chip", "start", "size"),
    [
        ("k66f18", 0x1FFF0000, 256),
        ("stm32h743xx", 0x30000000, 128),
        ("stm32l475xg", 0x20000000, 96),
        ("lpc1768", 0x10000000, 32),
    ],
)
def test_a_chips_main_ram_is_chosen(chip, start, size):
    from pyocd.target.builtin import BUILTIN_TARGETS

    regions = [
        each for each in BUILTIN_TARGETS[chip].MEMORY_MAP.regions if each.is_ram and each.is_executable
    ]
    assert main_ram([range(each.start, each.end + 1) for each in regions]) == range(
        start, start + (size << 10)
    )


@contextmanager
def debugged(directory, spec, *words):
    """Gives a function that attaches as the command says, and returns what GDB and then kernyard printed."""
    require_program("gdb-multiarch", "gdb-multiarch")
    (directory / "weigh.c").write_text(DEBUGGED)
    command = [
        sys.executable,
        "-m",
        "kernyard",
        "run",
        "weigh.c",
        "x=3,4,5",
        "gain=0.5",
        *words,
        "--on",
        spec,
        "--gdb",
    ]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=directory, **pipes) as process:

        def attach(*commands):
            found = read_until(process.stderr, r"weigh is stopped at its entry.*\n +(gdb-multiarch .*)\n")
            words = [*shlex.split(found[1]), "-nx", "-batch", *(f"-ex={each}" for each in commands)]
            done = subprocess.run(
                words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=100
            )
            return done.stdout, "".join(process.communicate(timeout=60))

        try:
            yield attach
        finally:
            process.kill()


@pytest.mark.parametrize("spec", ["cortex-m4", "rv32imac", "qemu:mps3-an547", "openocd"])
def test_gdb_stops_at_a_line_prints_an_argument_and_sees_a_crash(spec, tmp_path):
    with ExitStack() as stack:
        if spec == "openocd":
            spec = stack.enter_context(openocd_server())[0] + "?command=reset+halt"
        elif spec.startswith("qemu"):
            require_qemu(spec)
        attach = stack.enter_context(
            debugged(tmp_path, spec, f"stray={0x6A000000}", "--flags=-O0", "--timeout=0.5")
        )
        commands = ["tbreak weigh.c:8", "continue", "print x[2]", "print gain", "step", "finish", "continue"]
        shown, printed = attach(*commands, "backtrace 2", "print sum", "up", "print sum", "continue")
    assert re.search(r"(?s)weigh\.c:8.*\$1 = 5\n\$2 = 0\.5\n.*at \(x=\w+, i=0\).*\$3 = 3\n", shown), shown
    assert re.search(
        r"(?s)SIGSEGV.*#0 .* at \(.*weigh\.c:3\n#1 .* weigh \(n=3.*weigh\.c:10.*\$4 = 12\n", shown
    ), shown
    assert re.search(r"(?s)sum 12\n.*in at at \S+:3\s+called from weigh at \S+:10", printed), printed


@pytest.mark.parametrize(
    "words", [[], ["--flags=-O0"], ["--flags=-O0", "--option=compiler=arm-none-eabi-gcc"]]
)
def test_gdb_finds_the_arguments_in_place_and_may_change_them_and_leave(tmp_path, words):
    require_program("arm-none-eabi-gcc", "gcc-arm-none-eabi")
    with debugged(tmp_path, "cortex-m4", "stray=0", "--json", *words) as attach:
        shown, printed = attach("set var x[0] = 103")
    assert re.search(r"weigh \(n=3, x=0x2\w+, gain=0\.5, stray=0\)", shown), shown
    assert "sum 112" in printed and '"return": 159' in printed


def test_gdb_needs_a_microcontroller(kernyard, tmp_path):
    (source := tmp_path / "one.c").write_text("int one(void) { return 1; }")
    assert "--gdb needs a microcontroller" in kernyard("run", source, "--gdb").err
    with pytest.raises(ky.ArgumentError, match="gdb is 70000"):
        ky.connect("cortex-m4", gdb=70000)


@pytest.mark.parametrize("serving", [openocd_server, pyocd_server])
def test_a_server_can_be_used_again_at_once(serving):
    with serving() as (spec, _):
        for _ in range(20):
            with pytest.raises(ky.TargetError, match="refused the command"):
                ky.connect(spec, commands=["rest halt"])
        for _ in range(2):
            ky.connect(spec, commands=["reset halt"], address=0x20001000, stack=1024).close()
