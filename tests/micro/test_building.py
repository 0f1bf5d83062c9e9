import math
import os
import re

import ml_dtypes
import numpy as np
import pytest
from support.system import require_program

import kernyard as ky
from kernyard.build import cache
from kernyard.build.toolchain import zig_directory
from kernyard.targets.micro import CPUS, libc
from kernyard.targets.micro.cpus import toolchain_for

M4 = ["-mcpu=cortex-m4", "-mthumb", "-mfpu=fpv4-sp-d16", "-mfloat-abi=hard"]

PREBUILT = r"""
#include <assert.h>
#include <errno.h>
#include <math.h>
#include <stdio.h>
enum mode { PLAIN, DOUBLED };
struct job { enum mode mode; char tag; double scale; };
float work(struct job job, float x, long long shift) {
    assert(job.tag == 7);
    errno = 0;
    fprintf(stderr, "mode %d\n", job.mode);
    return expf(x) * job.scale * (job.mode + 1) + (shift / 3 >> 32);
}
"""


@pytest.fixture
def gcc(project):
    program = require_program("arm-none-eabi-gcc", "gcc-arm-none-eabi")

    def compile_(name, source, *flags):
        project.run(program, "-O2", "-g", *flags, "-c", project.write(f"{name}.c", source), "-o", f"{name}.o")
        return project.directory / f"{name}.o"

    return compile_


@pytest.mark.parametrize(
    ("spec", "flags", "is_archive"),
    [
        ("cortex-m4", M4, False),
        ("cortex-m4", M4[:2], True),
        ("cortex-m0", ["-mcpu=cortex-m0", "-mthumb"], True),
    ],
)
def test_objects_and_archives_from_gcc_run_with_their_own_layouts(
    gcc, project, capsys, spec, flags, is_archive
):
    path = gcc("work", PREBUILT, *flags)
    if is_archive:
        project.run("arm-none-eabi-ar", "rcs", path.with_suffix(".a"), path)
    with ky.load(path.with_suffix(".a" if is_archive else ".o"), spec) as mod:
        result = mod.work({"mode": 1, "tag": 7, "scale": 0.25}, 1.0, 9 << 32)
        assert (result, capsys.readouterr().out) == (pytest.approx(math.e / 2 + 3), "mode 1\n")
        with pytest.raises(ky.KernelCrash, match=r"(?s)job.tag == 7.*work\.c:9"):
            mod.work({"mode": 0, "tag": 0, "scale": 0}, 0, 0)


def test_binaries_that_the_core_cannot_run_are_refused(gcc, project):
    source = "float half(float x) { return x / 2; }"
    hard, soft = gcc("hard", source, *M4), gcc("soft", source.replace("half", "other"), *M4[:2])
    for files, spec, message in [
        (hard, "cortex-m0", "another Arm core.*-mcpu=cortex-m0"),
        (gcc("classic", source), "cortex-m4", "another Arm core"),
        ([hard, soft], "cortex-m4", "-mfloat-abi=hard"),
        (hard, "rv32imac", "built for arm"),
        (project.compile("libhalf.so", source), "bare:host", "shared library"),
    ]:
        with pytest.raises(ky.LoadError, match=message):
            ky.load(files, spec)


def test_an_object_from_the_systems_compiler_runs_on_bare_host(project):
    source = "int total; int add(int x) { char a[64]; __builtin_memset(a, 1, x); return total += a[x - 1]; }"
    with ky.load(project.compile("add.o", source, "-g", "-fstack-protector-all"), "bare:host") as mod:
        assert (mod.add(3), mod.add(9), mod.globals["total"]) == (1, 2, 2)


@pytest.mark.parametrize("call", ['fopen("x", "r") != 0', "getpid()"])
def test_what_needs_an_operating_system_is_refused_by_name(call):
    source = f"#include <stdio.h>\n#include <unistd.h>\nint f(void) {{ return {call}; }}"
    with pytest.raises(ky.LoadError, match=f"undefined symbol: {call.partition('(')[0]};.*operating system"):
        ky.load(source.encode(), "cortex-m4")


def test_all_of_libm_links_and_a_sample_is_right():
    headers = os.path.join(zig_directory(), "lib/libc/include/generic-musl")
    with open(os.path.join(headers, "math.h")) as file:
        names = re.findall(
            r"^(?:long double|double|float|int|long|long long|void) +([a-z]\w+)\(", file.read(), re.M
        )
    checked = "acosh asinh atan cbrt cos cosh erfc exp2 expm1 lgamma log10 log1p log2 sinh tan".split()
    calls = " ".join(f"*out++ = {name}(x); *out++ = {name}f(x);" for name in checked)
    source = f"""
        #define _GNU_SOURCE
        #include <math.h>
        static void *const all[] = {{{", ".join(f"(void *){name}" for name in names)}}};
        int is_linked(int i) {{ return all[i] != 0; }}
        void sample(double x, double out[]) {{ {calls} }}
    """
    out = np.zeros((len(checked), 2))
    with ky.load(source.encode(), "cortex-m4") as mod:
        assert len(names) > 190 and mod.is_linked(len(names) - 1)
        mod.sample(1.25, out)
    expected = [getattr(math, name)(1.25) for name in checked]
    np.testing.assert_allclose(out[:, 0], expected, rtol=1e-14)
    np.testing.assert_allclose(out[:, 1], expected, rtol=1e-6)


def test_the_rest_of_the_c_library_that_needs_no_system_is_there():
    source = rb"""
        #include <complex.h>
        #include <ctype.h>
        #include <stdatomic.h>
        #include <stdio.h>
        #include <stdlib.h>
        #include <string.h>
        static _Thread_local atomic_int calls;
        __attribute__((section(".noinit"))) static char text[64];
        static int by_value(const void *a, const void *b) { return *(const char *)a - *(const char *)b; }
        __attribute__((section(".ramfunc"))) const char *describe(const char *number, float _Complex z) {
            char word[8];
            qsort(strcpy(word, number + 4), 3, 1, by_value);
            snprintf(text, sizeof text, "%g %c %s %.1f %d", strtod(number, NULL), toupper(word[0]),
                     strchr(word, 'b'), cabsf(z * z), ++calls);
            return text;
        }
    """
    with ky.load(source, "cortex-m0") as mod:
        assert mod.describe("2.5 cab", 3 + 4j) == "2.5 A bc 25.0 1"


def test_a_part_of_the_c_library_finds_its_private_helpers_on_bare_host():
    with ky.load(b"#include <stdlib.h>\ndouble parse(const char *s) { return atof(s); }", "bare:host") as mod:
        assert mod.parse("2.5") == 2.5


def test_a_missing_weak_function_is_null_on_bare_host():
    source = b"int hook(void) __attribute__((weak)); int run(void) { return hook ? hook() : 5; }"
    with ky.load(source, "bare:host") as mod:
        assert mod.run() == 5


def test_a_firmware_projects_flags_never_mix_ways_of_passing_floats():
    source = b"#include <math.h>\nfloat twice(float x); float both(float x) { return twice(x) + tanhf(x); }"
    with ky.connect("cortex-m4") as target:
        for flags in (M4, [*M4[:-1], "-mfloat-abi=softfp"]):
            mod = target.load(source, flags=flags, imports={"twice": lambda x: 2 * x})
            assert mod.both(3) == pytest.approx(6 + math.tanh(3))
        with pytest.raises(ky.BuildError, match="-mcpu=cortex_m3 is not how cortex-m4 is built"):
            target.load(source, flags=["-mcpu=cortex_m3"])


@pytest.mark.parametrize("spec", ["host", "cortex-m4"])
def test_kernels_round_to_bfloat16_as_numpy_does(spec):
    source = b"""#include <kernyard.h>
        void narrow(int n, const float x[n], KY_OUT __bf16 y[n]) { while (n--) y[n] = (__bf16)x[n]; }
        __bf16 from_double(double x) { return (__bf16)x; }"""
    bits = np.random.default_rng(0).integers(0, 2**32, 2000, np.uint32)
    bits[:1000] &= 0xFFFF8000  # ties
    x = bits.view(np.float32)
    with ky.load(source, spec) as mod, np.errstate(invalid="ignore"):
        expected = x.astype(ml_dtypes.bfloat16).astype(np.float32)
        np.testing.assert_array_equal(mod.narrow(x=x).astype(np.float32), expected)
        assert [mod.from_double(1 + 2**-8 + e) for e in (-(2**-40), 0, 2**-40)] == [1, 1, 1 + 2**-7]


def test_atomics_work_on_a_core_that_has_none():
    source = b"""
        #include <stdatomic.h>
        atomic_int total;
        int update(int x) {
            int wrong = x, right = x + 1;
            total = x;
            total++;
            int missed = atomic_compare_exchange_strong(&total, &wrong, 0);
            int hit = atomic_compare_exchange_strong(&total, &right, 10 * wrong);
            return 1000 * missed + 100 * hit + atomic_exchange(&total, 7) + total;
        }
    """
    with ky.load(source, "cortex-m0") as mod:
        assert mod.update(2) == 137


@pytest.mark.skipif(np.finfo(np.longdouble).nmant == 112, reason="this machine has RISC-V's long double")
def test_a_long_double_of_another_format_is_refused(tmp_path):
    source = tmp_path / "wide.c"
    source.write_text("long double same(long double x) { return x; } int one(void) { return 1; }")
    toolchain = toolchain_for(CPUS["rv32imac"])
    toolchain.run([*toolchain.compile_command("c"), "-c", str(source), "-o", str(tmp_path / "wide.o")])
    for file in (source, tmp_path / "wide.o"):
        with ky.load(file, "rv32imac") as mod, pytest.raises(ky.ArgumentError, match="long double whose"):
            mod.same(mod.one())


def test_cxx_has_its_headers_constructors_and_destructors(capsys):
    source = b"""
        #include <algorithm>
        #include <array>
        #include <cstdio>
        namespace {
        struct Table {
            std::array<int, 3> values;
            Table() { volatile int first = 4; values = {first, 9, 2}; }
            ~Table() { std::puts("gone"); }
        } table;
        }
        extern "C" int largest() { return *std::max_element(table.values.begin(), table.values.end()); }
    """
    with ky.load(source, "cortex-m4") as mod:
        assert mod.largest() == 9
    assert capsys.readouterr().out == "gone\n"


def test_float_arithmetic_on_the_m0_is_exactly_ieee():
    source = b"""void both(int n, const float a[n], const float b[n], float out[3][n]) {
        for (int i = 0; i < n; i++) out[0][i] = a[i] + b[i], out[1][i] = a[i] - b[i], out[2][i] = a[i] * b[i];
    }"""
    random = np.random.default_rng(0)
    fractions = [0, 1, 2, 3, 0x400000, 0x400001, 0x3FFFFF, 0x7FFFFE, 0x7FFFFF]
    exponents = [0, 1, 2, 24, 25, 26, 63, 64, 102, 103, 126, 127, 128, 190, 253, 254, 255]
    edges = np.array([s << 31 | e << 23 | f for s in (0, 1) for e in exponents for f in fractions], np.uint32)
    bits = random.integers(0, 1 << 32, (2, 100_000), np.uint32)
    near = bits[0] ^ (bits[1] >> random.integers(4, 32, 100_000, np.uint32))
    a = np.concatenate([edges.repeat(len(edges)), bits[0], bits[0]]).view(np.float32)
    b = np.concatenate([np.tile(edges, len(edges)), bits[1], near]).view(np.float32)
    out = np.zeros((3, len(a)), np.float32)
    with ky.load(source, "cortex-m0") as mod:
        mod.both(a=a, b=b, out=out)
    with np.errstate(all="ignore"):
        expected = np.array([a + b, a - b, a * b])
    assert ((out.view(np.uint32) == expected.view(np.uint32)) | (np.isnan(out) & np.isnan(expected))).all()


@pytest.mark.parametrize(
    ("spec", "is_single_in_hardware", "is_double_in_hardware"),
    [
        ("cortex-m0", False, False),
        ("cortex-m4", True, False),
        ("cortex-m33", True, False),
        ("cortex-m7", True, True),
    ],
)
def test_a_core_uses_the_fpu_that_it_has(spec, is_single_in_hardware, is_double_in_hardware):
    with ky.load(b"float f(float x) { return x * x; } double d(double x) { return x * x; }", spec) as mod:
        in_hardware = [kernel.measure(1.5).instructions == 2 for kernel in (mod.f, mod.d)]
    assert in_hardware == [is_single_in_hardware, is_double_in_hardware]


def test_a_form_that_only_gnus_assembler_takes_suggests_it(project):
    compiler = require_program("arm-none-eabi-gcc", "gcc-arm-none-eabi")
    inline = b'int less(int x) { __asm__("subs.w %0, #1" : "+l"(x)); return x; }'
    file = project.write("less.S", ".syntax unified; .global less; .thumb_func; less: subs.w r0, #1; bx lr")
    for source in (inline, file):
        with pytest.raises(ky.BuildError, match=r'(?s)subs\.w.*compiler="arm-none-eabi-gcc"'):
            ky.load(source, "cortex-m4")
    with ky.load(file, "cortex-m4", compiler=compiler, signatures="int less(int);") as mod:
        assert mod.less(3) == 2
    with pytest.raises(ky.BuildError) as caught:
        ky.load(b"int broken(void) { return }", "cortex-m4")
    assert "compiler=" not in str(caught.value)


def test_a_missing_compiler_is_named():
    with pytest.raises(ky.TargetError, match="no compiler no-such-gcc"):
        ky.connect("cortex-m4", compiler="no-such-gcc")


@pytest.mark.parametrize("name", ["cortex-m0", "rv32imac", "aarch64"])
def test_the_devices_own_code_has_no_warnings(name, tmp_path):
    cpu = CPUS[name]
    for_arm = [libc.ARM_HELPERS, libc.SOFT_FLOAT] * (cpu.machine == "arm")
    for source in (*libc.ALWAYS, libc.MEMORY, libc.STREAMS, libc.ATOMIC, libc.BFLOAT, *for_arm):
        toolchain = toolchain_for(cpu)
        flags = [*libc.own_flags(cpu, source), "-Wall", "-Wextra", "-Werror"]
        command = [*toolchain.compile_command("c", flags), "-c", os.path.join(cache.NATIVE, source)]
        toolchain.run([*command, "-o", str(tmp_path / "out.o")])
        assert (tmp_path / "out.o").stat().st_size
