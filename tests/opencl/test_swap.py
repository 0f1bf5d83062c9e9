"""Swapping one kernel of a running program, and tracing."""

import json
import os
import re
import sys
from pathlib import Path

import pytest
from support.opencl import run_bare, run_under

pytestmark = pytest.mark.xdist_group("opencl")

KINDS = Path(__file__).parent / "programs" / "kinds.py"
TENFOLD = "kernel void bump(global int *rows, long row) { rows[row] += 10 * STEP; }"


@pytest.fixture
def swap(tmp_path):
    def swap(command, kernel, text, name="", **plan):
        (tmp_path / "new one.cl").write_text(text)
        return run_under("swap", command, kernel, replacement=f"{tmp_path}/new one.cl{name}", **plan)

    return swap


def test_a_swap_changes_only_the_chosen_launch_and_uses_the_originals_options(swap, steps):
    assert run_bare([steps, "plain", "4"]) == "1001 1 1 1\n"
    report = swap([steps, "plain", 4], "bump", TENFOLD + "kernel void other(global int *x) {}", launches=2)
    assert report.output == "1001 1 10 1\n"
    assert [(x.name, x.launches, x.handled) for x in report.kernels] == [("bump", 4, 1)]


def test_a_child_with_an_emptied_environment_is_swapped_too(swap, steps):
    kept = [
        f"{name}={value}" for name, value in os.environ.items() if name.startswith(("OCL", "POCL", "PATH"))
    ]
    assert swap(["env", "-i", *kept, steps, "plain"], "bump", TENFOLD).output == "1010 10 10 0\n"


def test_the_replacement_may_have_another_name(swap, steps):
    renamed = TENFOLD.replace("bump", "faster")
    assert swap([steps, "plain"], "bump", renamed).output == "1010 10 10 0\n"
    assert (
        swap([steps, "plain"], "bump", renamed + "kernel void bump() {}", ":faster").output
        == "1010 10 10 0\n"
    )


def test_it_is_built_once_per_context_and_released_with_the_original(swap, steps):
    """Each program holds a reference to its context, in PoCL at least."""
    bare = [int(count) for count in run_bare([steps, "programs"]).split()]
    if bare != [2, 2, 0]:
        pytest.skip("this driver's contexts do not count their programs")
    one, both, after = map(int, swap([steps, "programs"], "bump", TENFOLD).output.split())
    # Each original also has a copy, which tells its parameters.
    assert (one, both, after) == (2 + 1 + 1, 2 + 2 + 1, 0)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\nkernel void bump(global int *rows, long row) { oops; }", r"new one\.cl:2:.*oops"),
        ("kernel void bump(global int *rows) {}", "1 parameters, not 2"),
        ("typedef float T; kernel void bump(global T *rows, long row) {}", "rows differs"),
        ("kernel void bump(global int *rows, double row) {}", "row differs"),
        ("kernel void a() {} kernel void b() {}", "has no kernel bump"),
    ],
)
def test_a_bad_replacement_is_an_error_and_the_original_does_not_run(swap, steps, text, message):
    report = swap([steps, "plain"], "bump", text)
    assert (report.status, report.output) == (3, "error -45\n")
    assert re.search(message, report.errors[0])


def test_verify_reports_the_first_launch_that_differs(swap, steps):
    wrong = "kernel void bump(global int *rows, long row) { rows[row] += row == 2 ? 7 : 1; }"
    report = swap([steps, "hidden", 4], "bump", wrong, verify=True)
    (tally,), wrong = report.kernels, report.first_wrong
    assert report.output.startswith("1001 1 7 2\n")
    assert (tally.verified, tally.differing, wrong.id) == (5, 1, 3)
    (difference,) = wrong.verdict.comparisons
    assert (difference.name, difference.first_index, difference.expected, difference.actual) == (
        "rows",
        (2,),
        1,
        7,
    )


def test_every_kind_of_argument_and_queue_is_swapped_and_verified(swap, tmp_path):
    command = [sys.executable, KINDS, tmp_path]
    source = KINDS.read_text().split('"""')[3]
    report = swap(command, "[!tf]*", source + "// the same", verify=True)
    assert report.output == run_bare(command)
    counts = {x.name: (x.handled, x.verified, x.differing) for x in report.kernels}
    single = dict.fromkeys(["reverse", "values", "grid", "shift", "layers", "look_back"], (1, 1, 0))
    assert counts == {"add": (30, 30, 0), **single}


def test_kernels_of_binary_and_linked_programs_are_swapped(swap, tmp_path):
    text = """
        #ifdef VALUE
        #error the options of another unit
        #endif
        kernel void twice(global float *x, int n) { x[get_global_id(0)] *= 5; }"""
    report = swap([sys.executable, KINDS, tmp_path, "binary", "linked"], "twice", text, verify=True)
    binary, linked = (line.split()[1] for line in report.output.splitlines())
    assert (binary, report.kernels[0].verified) == (linked, 2)
    wrong = report.first_wrong
    assert (wrong.id, [x.largest_error for x in wrong.verdict.comparisons]) == (1, [2047])


def test_a_launch_that_reaches_memory_through_its_data_is_not_run_twice(swap, tmp_path):
    command = [sys.executable, KINDS, tmp_path, "svm_with_pointers"]
    report = swap(command, "follow", KINDS.read_text().split('"""')[3], verify=True)
    assert (report.output, report.kernels[0].verified) == (run_bare(command), 0)
    assert "not verified" in report.notices[0]
    assert report.errors == ["1 of 1 launch of follow could not be verified"]


def test_trace_counts_and_times_launches_on_their_queues(tmp_path):
    command = [sys.executable, KINDS, tmp_path, "user_event", "threads_and_queues", "local_memory"]
    report = run_under("trace", command, timeline=str(tmp_path / "trace.json"))
    counts = {
        x.name: (x.launches, x.timed, x.nanoseconds > 0) for x in report.kernels if x.runtime == "opencl"
    }
    assert counts == {"add": (21, 21, True), "reverse": (1, 1, True)}
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert len({event["tid"] for event in events if event["name"] == "add"}) == 5


@pytest.mark.parametrize(
    ("body", "reason", "message"),
    [
        ("y[i] += x[i]; ((global float *)x)[3] = 7;", "changed an input", "first x[3]"),
        ("y[i] += x[i]; y[2048 + i] = x[2048 + i];", "wrote out of bounds", "past the end of y"),
        ("if (i != 5) y[i] += x[i];", "left output unwritten", "first y[5]"),
    ],
)
def test_verify_gives_each_fault_its_reason(swap, tmp_path, body, reason, message):
    text = f"kernel void add(global const float *x, global float *y) {{ int i = get_global_id(0); {body} }}"
    verdict = swap(
        [sys.executable, KINDS, tmp_path, "hidden_from_host"], "add", text, verify=True
    ).first_wrong.verdict
    assert verdict.reason == reason and message in verdict.message


def test_a_named_kernel_does_not_go_unseen_because_the_replacement_is_in_c(steps, tmp_path):
    (tmp_path / "k.c").write_text("void bump(int *rows, long row) {}")
    report = run_under("swap", [steps, "plain"], ["bump", "nothing"], replacement=tmp_path / "k.c")
    assert report.output == run_bare([steps, "plain"])
    assert report.errors == [
        "3 of 3 launches of bump could not be replaced: the replacement is in another language"
    ]
