"""What the commands say of a replacement that crashes, hangs, or fits only some kernels."""

import json
import os
import signal

import numpy as np
import pytest

import kernyard as ky
from kernyard.intercept.hook_table import StandIn, generate_tables
from kernyard.runtime.access import signature_of

ORIGINAL = b"void bump(int n, int x[n]) { x[0]++; }"
FAILING = """
void bump(int n, int x[n]) {
    if (n == 1) *(volatile int *)0 = 1;
    while (n == 2) __asm__ volatile("");
    x[0]++;
}
"""


@pytest.fixture
def failing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "failing.c").write_text(FAILING)


def test_replay_on_the_host_outlives_a_crash_and_keeps_the_time_limit(kernyard, failing):
    bump = ky.load(ORIGINAL).bump
    with ky.capture(dir="cap"):
        for n in (1, 2, 3):
            bump(x=np.zeros(n, np.int32))
    done = kernyard("replay", "cap", "--with", "failing.c", "--on", "host", "--timeout", "0.5", "--json")
    reasons = [each["reason"] for each in json.loads(done.out)["replays"]]
    assert (done.status, reasons) == (1, ["crashed", "timed out", "correct"])


def test_a_replacement_that_crashes_the_program_counts_as_having_run(hooked, failing, project):
    project.compile("libbump.so", ORIGINAL.decode())
    with open("main.c", "w") as file:
        file.write("void bump(int, int *); int main(void) { int x = 0; bump(1, &x); }")
    library = project.directory / "libbump.so"
    project.run("cc", os.path.abspath("main.c"), library, "-o", main := os.path.abspath("main"))
    declared = "void bump(int n, int x[n]);"
    done, report = hooked("swap", "-k", "bump", "--with", "failing.c", program=[main], signature=declared)
    assert (done.status, report["replaced"], report["errors"]) == (128 + signal.SIGSEGV, 1, [])


@pytest.mark.parametrize(
    ("name", "source", "status", "replayed"),
    [
        ("other.c", "void other(int n, int x[n]) { x[0]++; }", 0, ["bump"]),
        ("namesake.c", "void bump(int n, int x[n]) { x[0]++; } void half(void) {}", 2, []),
        ("neither.c", "void other(void) {}", 2, []),
        ("device.cl", "kernel void bump(int n, global int *x) {}", 2, []),
    ],
)
def test_replay_leaves_out_only_kernels_that_a_replacement_is_not_meant_for(
    kernyard, failing, name, source, status, replayed
):
    module = ky.load(ORIGINAL + b"float half(float x) { return x / 2; }")
    with ky.capture("cap"):
        module.half(1)
        module.bump(x=np.zeros(1, np.int32))
    with open(name, "w") as file:
        file.write(source)
    done = kernyard("replay", "cap", "--with", name, "--on", "host", "--json")
    kernels = [each["kernel"] for each in json.loads(done.out).get("replays", [])]
    assert (done.status, kernels, "half is left out" in done.err) == (status, replayed, bool(replayed))


@pytest.mark.parametrize(
    ("type_", "value", "expected", "actual"),
    [
        ("long", "-(1L << 60) - %d", -(1 << 60) - 1, -(1 << 60) - 2),
        ("__int128", "-((__int128)1 << 90) - %d", -(1 << 90) - 1, -(1 << 90) - 2),
        ("double", "0.5 * %d", 0.5, 1.0),
        ("float _Complex", "0.5 * %d", "(0.5+0j)", "(1+0j)"),
    ],
)
@pytest.mark.parametrize("words", [[], ["--atol", "0"]], ids=["as a doubt", "as a finding"])
def test_verify_shows_numbers_in_full(hooked, failing, project, type_, value, expected, actual, words):
    source = f"{type_} wide(void) {{ return {value}; }}"
    library = project.compile("libwide.so", source % 1)
    declared = f"{type_} wide(void);"
    main = project.write("wide_main.c", declared + "int main(void) { wide(); }")
    project.run("cc", main, library, "-o", program := os.path.abspath("main"))
    options = "-k", "wide", "--with", project.write("wide.c", source % 2), "--verify", *words
    _, report = hooked("swap", *options, program=[program], signature=declared)
    (found,) = report["first_difference"]["outputs"]
    assert (found["expected"], found["actual"]) == (expected, actual)


def test_an_at_sign_in_the_cache_path_reaches_the_hooks_as_it_is():
    signature = signature_of(ky.load(ORIGINAL).bump)
    tables = generate_tables({}, [StandIn(signature, "/home/me@work/image.so", 0)])
    assert '"/home/me\\100work/image.so"' in tables


def test_a_struct_with_a_member_that_python_cannot_read_fits_its_like():
    source = b"typedef struct { int n; __float128 q; } box; int get(const box *b) { return %d * b->n; }"
    module = ky.load(source % 1)
    with ky.swap(module.get, source % 2):
        assert module.get(module.new("box", n=3)) == 6
