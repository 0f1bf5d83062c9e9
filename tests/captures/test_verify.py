"""Which replacement `swap` takes for a function, and what --verify sees of it."""

import itertools
import random
import subprocess

import pytest
from support.system import ROOT, require_program

SAXPY = "void saxpy(int n, float a, float *x, float *y) { for (int i = 0; i < n; i++) y[i] += a * x[i]; %s }"
FILL = """void fill(int n, const float *x, float *y, void *to) {
    float *sum = to;
    sum[0] = 0, sum[1] = n;
    for (int i = 0; i < n; i++) { float value = 2 * x[i]; sum[0] += value; %s; }
}"""


@pytest.mark.parametrize(
    ("fault", "reason", "message"),
    [
        ("x[1] = -x[1];", "changed an input", "changed 1 of the 4 elements of x, first x[1]"),
        ("y[n] = x[n];", "wrote out of bounds", "wrote past the end of y"),
        ("x[-900] += 1;", "wrote out of bounds", "wrote before the start of x"),
        ("y[3] -= a * x[3];", "left output unwritten", "y: 1 of 4 elements were not written, first y[3]"),
    ],
)
def test_a_fault_gets_its_reason_and_does_not_spread(hooked, project, fault, reason, message):
    project.write("k.c", SAXPY % fault)
    done, report = hooked("swap", "-k", "saxpy", "--with", "k.c", "--verify", program="loop")
    assert (done.status, done.out.split()[:3]) == (1, ["3", "6", "9"])
    assert (report["first_difference"]["reason"], report["first_difference"]["message"]) == (reason, message)


@pytest.mark.parametrize(
    ("store", "launches", "reason"),
    [("y[i] = value", "0-", None), ("if (i) y[i] = value", "1", "left output unwritten")],
)
def test_an_output_that_was_right_already_must_be_written_too(
    hooked, project, plain, store, launches, reason
):
    project.write("k.c", FILL % store)
    done, report = hooked(
        "swap", "-k", "fill", "--with", "k.c", "--verify", "--launches", launches, program="outputs"
    )
    assert (report["first_difference"] or {}).get("reason") == reason
    assert done.out == plain("outputs")


def test_an_output_that_is_added_to_is_wrong_and_not_unwritten(hooked, project):
    project.write("k.c", FILL % "y[i] += value")
    _, report = hooked("swap", "-k", "fill", "--with", "k.c", "--verify", program="outputs")
    assert report["first_difference"]["reason"] == "wrong"


def test_an_original_that_leaves_its_extents_is_not_taken_for_verified(hooked, project, plain):
    project.write("k.c", SAXPY % "")
    short = "void saxpy(int n, float a, const float x[n], float y[n - 1]);"
    done, report = hooked("swap", "-k", "saxpy", "--with", "k.c", "--verify", program="loop", signature=short)
    assert (done.status, done.out) == (1, plain("loop"))
    assert "the original writes outside y" in report["errors"][0]


@pytest.fixture
def debugged(project):
    """A library with debug information, and a program that prints 1 2 5."""
    library = """long one(long x) { return x; }
    long two(long x) { return 2 * x; }
    const int *last(int n, const int x[n]) { return x + n - 1; }"""
    main = """long one(long), two(long); const int *last(int, const int *); int printf(const char *, ...);
    int main(void) { int x[] = {4, 5}; printf("%ld %ld %d", one(1), two(1), x[last(2, x) - x]); }"""
    project.compile("libk.so", library, "-g")
    project.run("cc", project.write("main.c", main), "./libk.so", "-o", "main")
    project.write("a.c", "int ten(int x) { return 10 * x; }")
    project.write("b.c", "long twenty(long x) { return 20 * x; }")
    return {"program": ["./main"], "signature": None}


@pytest.mark.parametrize(
    ("words", "printed"),
    [
        ("-k one --with a.c -k two --with b.c", "10 20 5"),
        ("--with=b.c -kone --with a.c --kernel=two", "20 10 5"),
        ("-k one -k two --with a.c", "10 10 5"),
        ("-k t* --with a.c -k two --with b.c", "1 20 5"),
    ],
)
def test_signatures_come_from_debug_information_and_pairs_add_up(hooked, debugged, words, printed):
    done, _ = hooked("swap", *words.split(), **debugged)
    assert (done.status, done.out) == (0, printed)


def test_the_signature_never_comes_from_the_replacement(hooked, project, debugged):
    project.write("real.c", "double one(double x) { return 7; }")
    done, report = hooked("swap", "-k", "one", "--with", "real.c", **debugged)
    assert (done.status, done.out) == (1, "1 2 5") and "is float64, but must be int64" in report["errors"][0]
    project.run("strip", "-g", "libk.so")
    done, report = hooked("swap", "-k", "one", "--with", "b.c", **debugged)
    assert (done.status, done.out) == (1, "1 2 5")
    assert report["errors"] == ["there is no signature for one; declare one with --signature"]


def test_a_misfit_fails_only_for_a_kernel_that_was_chosen(hooked, project, debugged):
    project.write("both.c", "long one(long x) { return 7; } long two(void) { return 8; }")
    for words, status in ((["-k", "one", "-k", "two"], 1), (["-k", "[ot]??"], 1), ([], 0)):
        done, report = hooked("swap", *words, "--with", "both.c", **debugged)
        assert (done.status, done.out, report["left_out"]) == (status, "7 2 5", 1)


@pytest.mark.parametrize("pattern", ["one", "on?"])
def test_of_overloads_the_one_that_fits_is_taken(hooked, project, debugged, pattern):
    require_program("c++", "g++")
    project.write("k.cpp", "long one(long x) { return 7; } long one(long x, long y) { return 8; }")
    done, _ = hooked("swap", "-k", pattern, "--with", "k.cpp", **debugged)
    assert (done.status, done.out) == (0, "7 2 5"), done.err


def test_a_binary_without_debug_information_must_be_named(hooked, project, debugged):
    project.compile("bare.so", "long other(long x) { return 9; }", "-s")
    done, report = hooked("swap", "-k", "one", "--with", "bare.so", **debugged)
    assert (done.status, done.out) == (1, "1 2 5") and "bare.so:other" in report["errors"][0]
    done, _ = hooked("swap", "-k", "one", "--with", "bare.so:other", **debugged)
    assert (done.status, done.out) == (0, "9 2 5")


@pytest.mark.parametrize(("index", "status", "printed"), [("n - 1", 0, "1 2 5"), ("0", 1, "1 2 4")])
def test_a_pointer_into_an_argument_is_compared_and_handed_back(
    hooked, project, debugged, index, status, printed
):
    project.write("k.c", f"const int *last(int n, const int *x) {{ return x + {index}; }}")
    declared = {**debugged, "signature": "const int *last(int n, const int x[n]);"}
    done, _ = hooked("swap", "-k", "last", "--with", "k.c", "--verify", **declared)
    assert (done.status, done.out) == (status, printed)


MERGER = """#include <stdio.h>
#include "core/spans.h"
int main(void) {
    ky_span spans[16] = {0};
    for (uint32_t count, span_of[16]; scanf("%u", &count) == 1; puts("")) {
        for (ky_span *it = spans; it < spans + count; it->region = it - spans, it++)
            scanf("%zu %zu %zu", (size_t *)&it->memory, (size_t *)&it->data, &it->size);
        ky_merge_spans(spans, 0, count, span_of);
        for (uint32_t *it = span_of; it < span_of + count; it++)
            printf("%zu,%zu ", (size_t)spans[*it].data, spans[*it].size);
    }
}"""


def test_spans_are_merged_exactly_if_they_overlap_through_others(project):
    project.run("cc", "-w", "-I", ROOT / "src/kernyard/native", project.write("m.c", MERGER), "-o", "m")
    draw = random.Random(0).randrange
    cases = [[(draw(2), draw(40), draw(1, 9)) for _ in range(draw(16))] for _ in range(300)]
    text = " ".join(f"{len(case)} {' '.join(map(str, itertools.chain(*case)))}" for case in cases)
    lines = subprocess.check_output([project.directory / "m"], input=text, text=True).splitlines()
    for case, line in zip(cases, lines, strict=True):
        own = [{(memory, at) for at in range(start, start + size)} for memory, start, size in case]
        for reach, found in zip(own, line.split(), strict=True):
            for _ in case:
                reach = reach.union(*(other for other in own if other & reach))
            assert found == f"{min(reach)[1]},{len(reach)}"
