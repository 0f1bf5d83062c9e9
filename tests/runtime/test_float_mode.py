"""A kernel's rounding and flushing stay its own, and a launch can be given them."""

import platform
import subprocess

import numpy as np
import pytest

import kernyard as ky
from kernyard._native import float_mode

SOURCE = b"""
#include <fenv.h>
#include <kernyard.h>
static void flush(void) {
#ifdef __x86_64__
    __builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() | 0x8040);
#else
    __asm__ volatile("msr fpcr, %0" : : "r"(1ul << 24));
#endif
}
static volatile float one = 1, speck = 1e-30f, denormal = 1e-40f;
/* The rounding as kernyard numbers it, plus 12 if small numbers are flushed. */
int seen(void) {
    int rounding = one + speck > 1 ? 2 : -one - speck < -1 ? 1 : one - speck < 1 ? 3 : 0;
    volatile float half = denormal / 2;
    return rounding | (half == 0 ? 12 : 0);
}
void spoil(void) { flush(); fesetround(FE_UPWARD); }
void ky_init(void) { spoil(); }
void ky_fini(void) { spoil(); }
int spoil_and_ask(int (*ask)(void)) { spoil(); int answer = ask(); return 100 * answer + seen(); }
static void spoil_task(int id, int count, void *unused) { spoil(); }
void spoil_all(void) { ky_parallel(spoil_task, 0); }
static void see_task(int id, int count, void *modes) { ((int *)modes)[id] = seen(); }
void see_all(KY_OUT int modes[3]) { ky_parallel(see_task, modes); }
"""
SPOILT = 14


def is_arithmetic_as_usual():
    tiny, wide = np.uint32([2]).view("f"), np.longdouble(1)
    return (tiny / 2).view("u4")[0] == 1 and wide + np.longdouble(1e-40) == 1 and float_mode() == 0


@pytest.fixture(scope="module", params=["host", "sandbox", "exec:env"])
def module(request):
    with ky.load(SOURCE, request.param, threads=3) as loaded:
        yield loaded
    assert is_arithmetic_as_usual()


def test_what_a_kernel_sets_ends_with_its_call(module):
    for spoil in (module.spoil, module.spoil.measure, module.spoil_all):
        spoil()
        assert is_arithmetic_as_usual()
        assert (module.seen(), module.see_all().tolist()) == (0, [0, 0, 0])
    module.spoil.submit()
    assert module.seen.submit().result() == 0


def test_an_import_has_the_callers_mode_and_the_kernel_keeps_its_own(module):
    assert module.spoil_and_ask(float_mode) == SPOILT


@pytest.mark.parametrize("mode", [0, 1, 2, 3, 12, SPOILT])
def test_a_launch_runs_in_the_mode_that_it_is_given(module, mode):
    assert module.see_all.options(float_mode=mode)().tolist() == [mode] * 3
    assert module.seen.options(float_mode=mode).submit().result() == mode
    assert is_arithmetic_as_usual()


@pytest.mark.parametrize("mode", [16, -1, "up", 1.0])
def test_a_mode_is_checked(module, mode):
    with pytest.raises(ky.ArgumentError, match="from 0 to 15"):
        module.seen.options(float_mode=mode)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the constructor is for x86")
def test_a_librarys_constructor_and_destructor_change_nothing(tmp_path):
    source = """
    __attribute__((constructor, destructor)) static void hurry(void) { __builtin_ia32_ldmxcsr(0x9fc0); }
    int one(void) { return 1; }"""
    library = tmp_path / "libfast.so"
    command = ["cc", "-g", "-ffast-math", "-shared", "-fPIC", "-xc", "-", "-o", library]
    subprocess.run(command, input=source.encode(), check=True)
    with ky.load(library) as module:
        assert module.one() == 1
        assert is_arithmetic_as_usual()
    assert is_arithmetic_as_usual()
