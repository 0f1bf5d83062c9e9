import os
import pickle
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import kernyard as ky

ALL = [
    "cortex-m0",
    "cortex-m4",
    "rv32imac",
    "qemu:mps2-an386",
    "qemu:mps3-an547",
    "qemu:riscv32-virt",
    "gdb",
    "pyocd",
]
PROTECTED = ALL[:6]  # a real board lets code be overwritten
NOWHERE = 0xD0000000


def crash_of(module, call, function, comment):
    """Checks the place that it names, and that the next call works."""
    with pytest.raises(ky.KernelCrash) as caught:
        call()
    crash = caught.value
    lines = (Path(__file__).parent / "kernels.c").read_text().splitlines()
    assert crash.function == function
    assert f"/* {comment} */" in lines[crash.line - 1]
    assert f"kernels.c:{crash.line}" in str(crash)
    assert module.twice(21) == 42
    return crash


def three_arrays():
    return {name: np.ones(5, np.int32) for name in ("first", "second", "third")}


@pytest.mark.parametrize("name", ALL)
def test_faults_in_a_row_each_name_their_cause_and_line(on, name):
    mod = on(name)
    nowhere = 0xF0000000 if name == "qemu:mps3-an547" else NOWHERE  # that board has 2 GiB of RAM
    for kernel, comment in (("read_at", "reads"), ("write_at", "writes")):
        crash = crash_of(mod, lambda kernel=kernel: mod[kernel](nowhere), kernel, comment)
        assert "bad address" in crash.cause
        assert crash.address == nowhere
    assert crash_of(mod, mod.undefined, "undefined", "traps").cause == "undefined instruction"
    assert "bad address" in crash_of(mod, lambda: mod.jump_to(nowhere + 1), "jump_to", "jumps").cause


@pytest.mark.parametrize("name", PROTECTED)
def test_a_null_pointer_and_a_write_to_a_constant_fault(on, name):
    mod = on(name)
    assert "null pointer" in str(crash_of(mod, lambda: mod.read_at(8), "read_at", "reads"))
    assert "bad address" in crash_of(mod, mod.write_constant, "write_constant", "overwrites").cause


@pytest.mark.parametrize("name", ["cortex-m4", "rv32imac", "gdb"])
def test_a_fault_in_the_c_library_is_blamed_on_its_caller(on, name):
    mod = on(name)
    crash_of(mod, lambda: mod.clear_at(NOWHERE, 64), "clear_at", "clears")
    crash_of(mod, lambda: mod.print_at(NOWHERE), "print_at", "prints")
    assert crash_of(mod, lambda: mod.insist(0), "insist", "asserts").cause == "failed assertion: x > 0"
    for size in (8, 4000):
        assert "free" in crash_of(mod, lambda size=size: mod.free_twice(size), "free_twice", "frees").cause


def test_a_fault_in_a_tail_call_is_blamed_on_the_kernel(on):
    source = b"""#include <string.h>
        void copy(int n, char *to, const char *from) {
            n *= 2;
            memcpy(to, from, n);
        }"""
    with on("rv32imac").target.load(source) as mod, pytest.raises(ky.KernelCrash) as caught:
        mod.copy(2, None, b"text")
    assert (caught.value.function, caught.value.line) == ("copy", 4)


def test_unaligned_access_faults_on_the_m0_and_not_on_the_m4(on):
    data = np.arange(8, dtype=np.uint8)
    mod = on("cortex-m0")
    assert mod.word_at(data, 4) == 0x07060504
    assert crash_of(mod, lambda: mod.word_at(data, 1), "word_at", "unaligned").cause == "unaligned access"
    assert on("cortex-m4").word_at(data, 1) == 0x04030201


@pytest.mark.parametrize("name", ALL)
def test_stack_overflow_names_the_function(on, name):
    mod = on(name)
    crash = crash_of(mod, lambda: mod.recurse(0), "recurse", "recurses")
    assert crash.cause == "stack overflow"
    assert "stack=" in str(crash)
    with pytest.raises(ky.KernelCrash, match="stack overflow") as caught:
        mod.sized_frame(3 << 20)
    assert caught.value.function == "sized_frame"


@pytest.mark.parametrize("name", ALL)
def test_a_write_outside_an_array_names_the_array_and_the_line(on, name):
    mod = on(name)
    for index, cause, byte in ((5, "write past an array", 20), (-1, "write before an array", -1)):
        arrays = three_arrays()
        crash = crash_of(mod, lambda a=arrays, i=index: mod.poke(**a, index=i), "poke", "pokes")
        assert (crash.cause, crash.argument) == (cause, "second")
        assert f"byte {byte} of second, which has 20" in str(crash)


@pytest.mark.parametrize("name", ["cortex-m4", "qemu:mps2-an386", "pyocd"])
def test_a_write_past_a_buffer_or_right_out_of_ram_is_found_too(on, name):
    mod = on(name)
    arrays = {**three_arrays(), "second": mod.target.empty(5, np.int32)}
    assert crash_of(mod, lambda: mod.poke(**arrays, index=6), "poke", "pokes").argument == "second"
    assert crash_of(mod, lambda: mod.fill_on(x=np.zeros(3, np.int32)), "fill_on", "fills").argument == "x"


def test_bare_host_finds_a_write_past_an_array_and_goes_on(on):
    mod = on("bare:host")
    with pytest.raises(ky.KernelCrash, match="byte 20 of second"):
        mod.poke(**three_arrays(), index=5)
    assert mod.twice(2) == 4


@pytest.mark.parametrize("name", ["cortex-m4", "rv32imac", "qemu:riscv32-virt", "gdb", "pyocd"])
def test_a_time_limit_holds_while_a_kernel_spins_or_keeps_asking_the_host(on, name, capsys):
    mod = on(name)
    for call in (mod.say_then_spin.options(timeout=0.3).measure, mod.chatter.options(timeout=0.1)):
        with pytest.raises(ky.KernelTimeout, match="time limit"):
            call()
    assert (capsys.readouterr().out, mod.twice(1)) == ("spinning\n", 2)


@pytest.mark.parametrize("name", ["cortex-m4", "qemu:mps2-an386", "gdb", "pyocd"])
def test_ctrl_c_ends_a_call_that_has_no_time_limit(on, name):
    mod = on(name)
    mod.twice(0)
    timer = threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        mod.say_then_spin.options(timeout=None)()
    assert mod.twice(4) == 8


@pytest.mark.parametrize("name", ["cortex-m4", "qemu:mps2-an386", "gdb", "pyocd"])
@pytest.mark.parametrize("kernel", ["say_then_spin", "chatter"])
def test_ctrl_c_reaches_a_submitted_call(on, name, kernel):
    mod = on(name)
    mod.twice(0)
    future = mod[kernel].options(timeout=None).submit()
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        mod.twice(1)
    assert isinstance(future.exception(20), ky.Error)
    assert mod.twice(4) == 8


def test_a_crash_under_an_import_ends_both_calls(load_kernels):
    with ky.connect("cortex-m4") as target:
        mod = load_kernels(target, lambda key: mod.read_at(NOWHERE) if key else 5)
        with pytest.raises(ky.KernelCrash, match="read_at"):
            mod.look_up(1)
        assert (mod.look_up(0), target.generation) == (6, 1)


def test_a_target_left_open_after_a_restart_closes_at_exit():
    script = """if True:
        import kernyard as ky
        source = b'int puts(const char *); void trap(void) { __builtin_trap(); } void nothing(void) {}'
        mod = ky.load(source + b'void ky_fini(void) { puts("closed"); }', "cortex-m4")
        try:
            mod.trap()
        except ky.KernelCrash:
            mod.nothing()
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout, done.stderr) == (0, "closed\n", "")


@pytest.mark.parametrize("spec", ["bare:host", "cortex-m4"])
def test_an_import_may_close_its_module_or_its_target(spec, capsys):
    source = b"""int puts(const char *), ask(void);
        int next(void) { int answer = ask(); puts("back"); return answer + 1; }
        void ky_fini(void) { puts("closed"); }"""
    with ky.connect(spec) as target:
        mod = target.load(source, imports={"ask": lambda: mod.close() or 1})
        assert (mod.next(), capsys.readouterr().out) == (2, "back\nclosed\n")
        with pytest.raises(ky.TargetError, match="went down during an import"):
            target.load(source, imports={"ask": lambda: target.close() or 1}).next()


@pytest.mark.parametrize(
    ("name", "level"),
    [("cortex-m4", "-O0"), ("cortex-m0", "-O2"), ("rv32imac", "-O0"), ("qemu:mps2-an386", "-O0")],
)
def test_a_crash_has_its_callers(on, name, level):
    source = b"""#include <assert.h>
        #include <string.h>
        static inline void check(int x, char *to) { assert(x); memset(to, 1, x); to[-1]++; }
        __attribute__((noinline)) int down(int n, int x, char *to) {
            volatile char frame[n + 1];
            if (n) frame[0] = down(n - 1, x, to);
            else check(x, to);
            return frame[0];
        }
        int top(int x, char *to) { return down(3, x, to) + 1; }"""
    callers = [("check", 3), ("down", 7), *[("down", 6)] * 3, ("top", 10)]
    with on(name).target.load(source, flags=[level]) as mod:
        for x, innermost in ((0, []), (40, ["memset"])):
            with pytest.raises(ky.KernelCrash) as caught:
                mod.top(x, None)
            crash = pickle.loads(pickle.dumps(caught.value))
            assert [frame.function for frame in crash.backtrace[:-6]] == innermost
            assert [(frame.function, frame.line) for frame in crash.backtrace[-6:]] == callers
            lines = str(crash).replace(crash.file, "").splitlines()[1:]
            assert lines == [
                "  in check at :3",
                "  called from down at :7",
                "  called from down at :6 (3 times)",
                "  called from top at :10",
            ]
