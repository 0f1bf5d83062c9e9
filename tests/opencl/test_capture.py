"""Capture and replay of each kind of program, argument and queue."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.opencl import open_device, run_bare, run_under

import kernyard as ky
from kernyard.captures.store import Limits

cl = pytest.importorskip("pyopencl")
pytestmark = pytest.mark.xdist_group("opencl")

KINDS = Path(__file__).parent / "programs" / "kinds.py"
# The parts of that program in order, with their numbers of launches.
PARTS = dict.fromkeys(
    "source_with_options source_with_headers binary linked all_kernels clone sub_buffers "
    "overlapping_sub_buffers bound_twice hidden_from_host host_memory local_memory scalars_and_vectors "
    "offsets_and_sizes images_and_samplers other_images svm_allocation svm_with_pointers user_event".split(),
    1,
) | {"out_of_order": 3, "threads_and_queues": 20}
NUMBERS = np.arange(2048, dtype=np.float32)


def count_captured(report):
    """NumPy's own BLAS calls are captured too."""
    return sum(x.handled for x in report.kernels if x.runtime == "opencl")


@pytest.fixture(scope="module")
def command(tmp_path_factory):
    return [sys.executable, KINDS, tmp_path_factory.mktemp("scratch")]


@pytest.fixture(scope="module")
def bare(command):
    return run_bare(command)


@pytest.fixture(scope="module")
def report(command, tmp_path_factory):
    directory = tmp_path_factory.mktemp("kinds")
    report = run_under("capture", command, capture=str(directory / "first"))
    report.capture = shutil.move(directory / "first", directory / "moved é")
    return report


@pytest.fixture(scope="module")
def launches(report):
    remaining = (launch for launch in ky.read_capture(report.capture) if launch.kind == "opencl")
    return {name: [next(remaining) for _ in range(count)] for name, count in PARTS.items()}


@pytest.fixture(scope="module")
def device():
    with open_device() as target:
        yield target


def test_a_programs_results_and_errors_are_unchanged(report, bare):
    assert (report.status, report.output) == (0, bare)
    assert [line.split()[0] for line in bare.splitlines()] == [*PARTS, "refused"]
    assert count_captured(report) == sum(PARTS.values())


@pytest.mark.parametrize("part", [name for name in PARTS if name != "svm_with_pointers"])
def test_each_kind_replays_from_the_capture_alone(launches, device, part):
    for launch in launches[part][:5]:
        verdict = launch.replay(device)
        assert verdict.ok, verdict.message
        assert any(
            launch.inputs[x].tobytes() != launch.outputs[x].tobytes()
            for x in launch.outputs
            if x in launch.inputs
        )


def test_arguments_have_their_names_types_and_values(launches):
    (launch,) = launches["scalars_and_vectors"]
    assert (launch.kind, launch.kernel, list(launch.outputs)) == ("opencl", "values", ["out"])
    assert [launch.inputs[name] for name in ("tiny", "huge", "none")] == [-3, 5 << 40, None]
    assert launch.inputs["vector"].tolist() == [0, 1, 2, 3]
    assert launch.outputs["out"].tolist() == [10, 10.5, 11, 11.5]
    assert launches["local_memory"][0].inputs["scratch"] == 16
    assert launches["images_and_samplers"][0].outputs["to"][0, 2, :, 0].tolist() == [36, 40, 44, 44]
    assert launches["svm_allocation"][0].outputs["x"][:2].tolist() == [9, 6]
    assert launches["linked"][0].prototype == "__kernel void twice(__global float *x, int n)"


def test_typedefs_are_resolved_and_inputs_are_stored_once(launches):
    (launch,) = launches["hidden_from_host"]
    assert launch.prototype == "__kernel void add(__global const float *x, __global float *y)"
    assert list(launch.outputs) == ["y"]
    assert_array_equal(launch.outputs["y"], 2 * NUMBERS, strict=True)


def test_only_arguments_that_share_memory_overlap(launches):
    names = ("sub_buffers", "overlapping_sub_buffers", "bound_twice")
    assert [launches[name][0].overlaps for name in names] == [[], [("x", "y")], [("x", "y")]]
    inputs = launches["overlapping_sub_buffers"][0].inputs
    assert (inputs["x"][0], inputs["x"].size, inputs["y"][0], inputs["y"].size) == (512, 1024, 1024, 1024)


def test_snapshots_are_taken_in_stream_order(launches):
    assert_array_equal(launches["user_event"][0].inputs["x"], NUMBERS + 100)
    assert [launch.outputs["y"][1] for launch in launches["out_of_order"]] == [2, 4, 2]
    threaded = launches["threads_and_queues"]
    assert len({launch.id for launch in threaded}) == 20
    expected = [(1 + i) * 2**n for i in range(4) for n in range(1, 6)]
    assert sorted(launch.outputs["y"][1] for launch in threaded) == sorted(expected)


def test_what_cannot_be_captured_faithfully_is_marked(report, launches):
    (launch,) = launches["svm_with_pointers"]
    assert launch.incomplete == ("pointers holds pointers into SVM",)
    assert report.notices == ["follow is captured incompletely: pointers holds pointers into SVM"]
    with pytest.raises(ky.CaptureError, match="incomplete"):
        launch.replay()


@pytest.mark.parametrize("part", ["source_with_options", "source_with_headers", "linked"])
def test_an_extracted_source_can_be_edited_and_replayed(launches, device, tmp_path, part):
    (launch,) = launches[part]
    launch.extract(tmp_path)
    source = tmp_path / "twice.cl"
    source.write_text(source.read_text().replace("FACTOR * n", "n * FACTOR + (get_global_id(0) == 999)"))
    difference = launch.replay(device, source).differences["x"]
    assert (difference.count, difference.first_index, difference.largest_error) == (1, (999,), 999)


def test_a_binarys_launch_is_compared_as_the_replacement_declares_it(launches, device, tmp_path):
    source = tmp_path / "mine.cl"
    source.write_text(
        "typedef float T; kernel void mine(global T *x, int n) { x[get_global_id(0)] *= 5.000001f; }"
    )
    verdict = launches["binary"][0].replay(device, source)
    assert verdict.ok, verdict.message
    assert verdict.comparisons[0].largest_error > 0


def test_a_replacement_that_does_not_fit_or_build_is_refused(launches, device, tmp_path):
    (launch,), source = launches["source_with_options"], tmp_path / "bad.cl"
    for text, message in [
        ("kernel void twice(global float *x) {}", "1 parameters, not 2"),
        ("typedef int4 T; kernel void twice(global T *x, int n) {}", "x differs"),
        ("kernel void twice(global float *x, float n) {}", "n differs"),
        ("kernel void a(int x) {} kernel void b(int x) {}", "no kernel twice"),
    ]:
        source.write_text(text)
        with pytest.raises(ky.ArgumentError, match=message):
            launch.replay(device, source)
    source.write_text("kernel void twice(global float *x, int n) { oops; }")
    verdict = launch.replay(device, source)
    assert (verdict.reason.name, "oops" in verdict.message) == ("DOES_NOT_BUILD", True)
    with pytest.raises(ky.ArgumentError, match="on an OpenCL device"):
        launch.replay("host")


def test_check_builds_candidates_with_the_captured_options(launches, tmp_path):
    (launch,) = launches["source_with_options"]
    text = Path(*launch.extract(tmp_path)).read_text()
    candidates = [text.replace("FACTOR * n", other).encode() for other in ("n * FACTOR", "n * FACTOR + 1")]
    verdicts = ky.check(candidates, against=[launch], trusted=True, rank=False)
    assert [verdict.reason for verdict in verdicts] == ["correct", "wrong"]


@pytest.mark.parametrize(
    "part", ["images_and_samplers", "scalars_and_vectors", "local_memory", "svm_allocation"]
)
def test_a_replacement_is_passed_every_kind_of_argument(launches, device, tmp_path, part):
    (launch,) = launches[part]
    verdict = launch.replay(device, launch.extract(tmp_path))
    assert verdict.ok and verdict.comparisons, verdict.message


def capture_part(command, part, directory):
    report = run_under("capture", [*command, part], capture=str(directory))
    assert (report.status, report.output) == (0, run_bare([*command, part]))
    return report, [launch for launch in ky.read_capture(directory) if launch.kind == "opencl"]


def first_device():
    return cl.get_platforms()[0].get_devices()[0]


def test_a_program_from_il_replays_with_its_specialization_constants(command, device, tmp_path):
    if not first_device().il_version or not shutil.which("spirv-as"):
        pytest.skip("needs a device that takes SPIR-V, which Debian's PoCL does not, and spirv-as")
    output = ["--target-env", "spv1.1", "-o", command[-1] / "fill.spv"]
    subprocess.run(["spirv-as", *output, KINDS.with_name("fill.spvasm")], check=True)
    _, (launch,) = capture_part(command, "il", tmp_path)
    assert [x.view(np.uint32)[0] for x in launch.outputs.values()] == [42]
    assert launch.replay(device).ok


def test_fine_grained_svm_is_read_before_the_program_gets_it_back(command, device, tmp_path):
    if not first_device().svm_capabilities & cl.device_svm_capabilities.FINE_GRAIN_BUFFER:
        pytest.skip("needs fine-grained SVM")
    _, (launch,) = capture_part(command, "fine_grained_svm", tmp_path)
    assert (launch.outputs["x"][0], launch.outputs["x.before"].tolist()) == (9, [0, 1, 2, 3, 4])
    assert launch.replay(device).ok


def test_a_kernel_with_variables_in_its_program_is_marked(command, tmp_path):
    if not first_device().max_global_variable_size:
        pytest.skip("needs variables at program scope, which Debian's PoCL lacks")
    _, (launch,) = capture_part(command, "program_variables", tmp_path)
    assert launch.incomplete == ("it may keep state in its program's variables",)


def test_a_cancelled_launch_is_left_out(command, tmp_path):
    if first_device().platform.name != "Portable Computing Language":
        pytest.skip("a driver may run it all the same, as Intel's does")
    report, launches = capture_part(command, "cancelled", tmp_path)
    assert ([launch.id for launch in launches], len(report.notices)) == ([1], 1)


def test_past_the_memory_bound_the_stream_waits_and_nothing_is_lost(command, bare, tmp_path, monkeypatch):
    monkeypatch.setenv("KERNYARD_OPENCL_PENDING_BYTES", "1")
    parts = ["hidden_from_host", "user_event", "out_of_order", "threads_and_queues", "refused"]
    report = run_under("capture", [*command, *parts], capture=str(tmp_path))
    assert (report.status, count_captured(report), report.notices) == (0, 25, [])
    assert report.output.splitlines() == [line for line in bare.splitlines() if line.split()[0] in parts]


@pytest.mark.parametrize("scenario", ["burst", "hidden"])
def test_a_burst_of_launches_stays_within_the_memory_bound(steps, tmp_path, monkeypatch, scenario):
    """The program queues 40 launches behind an event before it sets that, and they write 160 MiB."""
    monkeypatch.setenv("KERNYARD_OPENCL_PENDING_BYTES", str(8 << 20))
    report = run_under("capture", [steps, scenario, 40, 1 << 19], "bump", capture=str(tmp_path / "c"))
    results, growth = report.output.splitlines()
    assert (report.captured, results) == (41, "1010 10 10 11")
    assert int(growth) < 40
    assert ky.read_capture(tmp_path / "c")[-1].outputs["rows"][:4].tolist() == [10, 10, 10, 11]
    shutil.rmtree(tmp_path / "c")


def test_pending_snapshots_are_finished_at_exit(steps, tmp_path, monkeypatch):
    monkeypatch.setenv("POCL_CACHE_DIR", str(tmp_path / "cold"))  # the kernel is compiled as the program ends
    report = run_under("capture", [steps, "leave", 4], capture=str(tmp_path / "c"))
    assert (report.status, report.notices) == (0, [])
    assert [x.outputs["rows"].sum() for x in ky.read_capture(tmp_path / "c")] == [1, 2, 3, 4]


def test_a_launch_that_can_never_run_does_not_keep_the_program_from_ending(steps, tmp_path):
    report = run_under("capture", [steps, "stuck", 3], capture=str(tmp_path))
    assert (report.status, report.captured) == (0, 2)
    assert "had not finished when the program ended are left out: 1" in report.notices[0]


def test_the_program_still_gets_the_kernels_own_time(steps, tmp_path):
    report = run_under("capture", [steps, "timed", 1, 1 << 16], capture=str(tmp_path))
    assert round(ky.read_capture(tmp_path)[0].seconds * 1e9) == int(report.output)


def test_ids_and_limits_choose_launches_and_tasks_are_seen(steps, tmp_path):
    report = run_under("capture", [steps, "plain", 8], launches="0,5-", capture=str(tmp_path / "a"))
    chosen = [(x.kernel, x.id) for x in ky.read_capture(tmp_path / "a")]
    assert chosen == [("bump", 0), ("bump", 5), ("bump", 6), ("bump", 7), ("other", 0)]
    report = run_under("capture", [steps, "plain", 8], capture=str(tmp_path / "b"), limits=Limits(2))
    assert (report.captured, report.output) == (2, "1002 2 2 2\n")
    report = run_under("capture", [steps, "plain"], "bunp", capture=str(tmp_path / "c"))
    assert "bump" in report.unmatched[-1]


def test_a_crash_is_captured_and_its_replay_takes_nothing_down(steps, tmp_path):
    report = run_under("capture", [steps, "crash", 0], "bump", capture=str(tmp_path / "c"))
    (launch,) = ky.read_capture(tmp_path / "c")
    assert (bool(report.status), bool(launch.error), launch.inputs["row"]) == (True, True, 1 << 44)
    assert launch.replay().reason.name == "CRASHED"
