"""Whole models, against TVM's own machine."""

import json
import pickle
import random
import subprocess
import sys
import tarfile

import numpy as np
import pytest
from support.command import kernyard  # noqa: F401
from support.models import calls_of, model
from support.sgx import simulation
from support.system import ROOT

import kernyard as ky
from kernyard.build.inputs import read_binary
from kernyard.build.models import find_model
from kernyard.build.tvm import find_exports
from kernyard.signature.relax.executable import SYMBOL


def as_bits(results):
    arrays = results if isinstance(results, tuple | list) else [results]
    return [(x.dtype, x.shape, x.tobytes()) for x in arrays]


@pytest.fixture(scope="module")
def written():
    return ky.load(model("written"))


@pytest.mark.parametrize("spec", ["host", "sandbox", "exec:env"])
@pytest.mark.parametrize("name", ["cnn", "cnn_without_weights", "transformer", "written", "resnet"])
def test_a_model_agrees_bit_for_bit_as_one_launch_and_in_steps(name, spec):
    with ky.load(model(name), spec) as module:
        for inputs, outputs in calls_of(name):
            assert as_bits(module.main(*inputs)) == as_bits(outputs)
            with pytest.warns(match="no launch was replaced"), ky.swap("none", b"void none(void) {}"):
                assert as_bits(module.main(*inputs)) == as_bits(outputs)


def test_a_model_runs_inside_an_enclave_and_its_operators_stay_there(tmp_path):
    [(inputs, [output])] = calls_of("cnn")
    with simulation() as enclave:
        module = enclave.load(model("cnn", ".tar"), exports=["main"])
        with ky.capture(tmp_path / "capture"):
            cost = module.main.measure(*inputs)
    np.testing.assert_allclose(cost.result, output, rtol=1e-6)  # the SDK has an expf of its own
    assert cost.profile is None and list(module) == ["main"]
    assert [launch.kernel for launch in ky.read_capture(tmp_path / "capture")] == ["main"]


def test_a_model_runs_on_a_microcontroller_with_instructions_by_operator():
    [(inputs, [output])] = calls_of("cnn")
    cost = ky.load(model("cnn", ".tar", "cortex-m7"), "cortex-m7").main.measure(*inputs)
    np.testing.assert_allclose(cost.result, output, rtol=1e-5)
    assert next(iter(cost.profile)) == "conv2d" and "softmax" in cost.profile
    assert 0.6 < sum(cost.profile.values()) / cost.instructions < 1


def test_a_model_that_does_not_fit_is_refused_with_its_sizes():
    with pytest.raises(ky.LoadError, match=r"weights take 4,200 bytes, and its activations [\d,]+ or more"):
        ky.load(model("cnn", ".tar", "cortex-m7"), "cortex-m7", memory=24 << 10)
    with pytest.raises(
        ky.LoadError, match=r"does not fit: its weights take 8 bytes, and its activations 800,0"
    ):
        ky.load(model("written", ".tar", "cortex-m7"), "cortex-m7", memory=256 << 10)


def test_a_results_length_follows_from_the_operators_where_the_model_does_not_state_it():
    assert b"loc=return" not in model("flattening").read_bytes()
    main = ky.load(model("flattening")).main
    for [x], [y] in calls_of("flattening"):
        assert np.array_equal(main(x), y)


def test_activations_share_memory_as_planned():
    module = ky.load(model("cnn", ".tar", "cortex-m7"), "cortex-m7")
    graph = json.loads(module._ky_loaded.interface.graphs["main"])
    assert (
        graph["activation_bytes"] < 2 * 4 * 4 * 10 * 10 + 4000 + 100
    )  # two pictures and one transposed weight


def test_the_prototype_has_the_models_names_and_symbols(written):
    assert written.twice.prototype == "void twice(const float x[n], KY_OUT float result[n], int64_t n)"
    assert written.multiply.prototype.count("const") == 2 and written.multiply.prototype.count("KY_OUT") == 1


def test_tuples_and_shapes_are_passed_whole_or_by_their_items(written):
    x, p = np.ones((3, 2), "f"), [np.float32([2, 3]), np.float32([1, 1])]
    for found in (written.packed(x, p, [4]), written.packed(x=x, size=(4,), p=p), written.packed(x, *p, m=4)):
        assert [np.asarray(each).tolist() for each in found] == [[[3, 4]] * 3, [1] * 4, [3, 2], 6]
    with pytest.raises(ky.ArgumentError, match="p has 1 items, but needs 2"):
        written.packed(x, p[:1], [4])


@pytest.mark.parametrize("spec", ["host", "sandbox"])
def test_a_state_that_is_updated_in_place_changes_once_for_each_call(spec, tmp_path):
    module, state = ky.load(model("written"), spec), np.zeros(2, np.int32)
    for each in (state, module.target.array(state)):
        module.count(each), module.count.measure(each)
        with ky.capture(tmp_path / "capture", overwrite=True):
            assert module.count.submit(each).result().tolist() == np.asarray(each).tolist() == [3, 3]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.packed(np.ones((3, 3), "f"), np.ones((2, 2), "f").tolist(), [1]), "p has 4 items"),
        (lambda m: m.packed(np.ones((3, 3), "f"), list(np.ones((2, 2), "f")), [1]), r"x has shape \(3, 3\)"),
        (lambda m: m.count(np.zeros(3, np.int32)), "state has"),
        (lambda m: m.twice(np.zeros((2, 3), "f")), "x has"),
        (lambda m: m.twice(np.zeros(3)), "float64"),
        (lambda m: m.unique(np.ones(2, "f")), "it calls relax.run.unique, which only TVM's own runtime has"),
    ],
)
def test_a_wrong_call_is_an_argument_error(written, call, message):
    with pytest.raises(ky.ArgumentError, match=message):
        call(written)


@pytest.mark.parametrize("is_watched", [False, True])
def test_a_size_past_the_planned_bound_is_an_error(is_watched, tmp_path):
    main = ky.load(model("transformer")).main
    with pytest.raises(ky.KernelError, match="past the bound that it was compiled for"):
        if is_watched:
            with ky.capture(tmp_path / "capture"):
                main(np.zeros((1, 200), np.int64))
        main(np.zeros((1, 200), np.int64))


def test_each_operator_is_captured_replayed_and_swapped_under_its_name(tmp_path):
    [(inputs, outputs)], module = calls_of("cnn"), ky.load(model("cnn"), "sandbox")
    with ky.capture(tmp_path / "capture"):
        module.main.submit(*inputs)
    launches = {launch.kernel: launch for launch in ky.read_capture(tmp_path / "capture")}
    assert [*launches][:3] == ["conv2d", "add", "relu"] and "main" not in launches
    assert as_bits(list(launches["softmax"].outputs.values())) == as_bits(outputs)
    relu = (
        "void relu(const float *x, float *y) { for (int i = 0; i < 400; i++) y[i] = x[i] > %d ? x[i] : 0; }"
    )
    assert launches["relu"].replay().ok and launches["relu"].replay(None, (relu % 0).encode()).ok
    with ky.swap("relu", (relu % 0).encode(), verify=True) as swapped:
        assert as_bits(module.main(*inputs)) == as_bits(outputs)
    assert swapped.verified == 1
    with ky.swap("relu", (relu % 1).encode()):
        assert as_bits(module.main(*inputs)) != as_bits(outputs)


def test_a_graph_of_an_unknown_kind_is_refused_and_its_operators_work(tmp_path):
    x, data = np.ones(3, "f"), model("written").read_bytes()
    (tmp_path / "version.so").write_bytes(
        data.replace(b"\4" + bytes(7) + b"0.14", b"\4" + bytes(7) + b"0.15")
    )
    (tmp_path / "built-in.so").write_bytes(data.replace(b"vm.builtin.make_tuple", b"vm.builtin.make_tople"))
    for path, name in [
        (tmp_path / "version.so", "version '0.15'"),
        (tmp_path / "built-in.so", "vm.builtin.make_tople"),
        (model("written", mode="compiled"), 'exec_mode="compiled"'),
    ]:
        with pytest.raises(ky.ArgumentError, match=name):
            (module := ky.load(path)).main(np.array(True), x)
        module.tir_exp(x, y := np.zeros(3, "f"))
        np.testing.assert_allclose(y, np.e)


def test_a_damaged_archive_is_a_load_error(tmp_path):
    (tmp_path / "cut.tar").write_bytes(model("written", ".tar").read_bytes()[:3000])
    with tarfile.open(tmp_path / "other.tar", "w") as archive:
        archive.add(__file__, "notes.py")
    for name, message in [("cut.tar", "truncated or damaged"), ("other.tar", "notes.py, which is no object")]:
        with pytest.raises(ky.LoadError, match=message):
            ky.load(tmp_path / name)
    with pytest.raises(ky.LoadError, match=r"model.tar\(\w+.o\) is built for arm, but the target is"):
        ky.load(model("cnn", ".tar", "cortex-m7"))


def test_any_damage_to_the_executable_is_refused_or_gives_steps_within_their_tables(tmp_path):
    whole, generator, outcomes = read_binary(str(model("written")), "x86_64"), random.Random(0), set()
    exports, elf = find_exports([whole], ()), whole.members[0]
    start, size, _ = elf.locate(SYMBOL)
    for _ in range(400):
        data = bytearray(elf.data)
        for _ in range(generator.choice([1, 1, 4])):
            data[start + generator.randrange(size)] = generator.choice([0, 1, 2, 3, 9, 127, 128, 255])
        try:
            found = find_model([type(whole)(whole.path, (type(elf)(bytes(data), "damaged"),))])
            found.translate(list(found.functions), exports)
        except ky.LoadError:
            outcomes.add("refused")
            continue
        outcomes.add(len(found.graphs))
        found.source()
        for graph in found.graphs.values():
            tensors = [x for step in graph.steps if step[0] == "call" for type_, x in step[2] if type_ == 7]
            assert all(0 <= tensor[0] < graph.memory_count for tensor in tensors)
            assert all(0 <= place < len(graph.numbers) for x in tensors for place in (x[1], *x[3]))
    assert {"refused", 4, 5} <= outcomes


def test_a_model_is_saved_pickled_run_and_inspected(kernyard, tmp_path):  # noqa: F811
    [(inputs, outputs)] = calls_of("cnn")
    assert as_bits(pickle.loads(pickle.dumps(ky.load(model("cnn")).main))(*inputs)) == as_bits(outputs)
    assert kernyard("build", model("cnn", ".tar"), "-o", tmp_path / "model.ky").status == 0
    assert as_bits(ky.load(tmp_path / "model.ky").main(*inputs)) == as_bits(outputs)
    assert "KY_OUT float result[1][10]" in " ".join(kernyard("inspect", model("cnn")).out.split())
    done = kernyard("run", model("cnn"), "--kernel", "main", "--on", "host,sandbox", "--profile")
    assert done.status == 0 and "conv2d" in done.out.partition("Profile on sandbox")[2]


def test_the_manual_walks_from_pytorch_to_a_verified_replacement(tmp_path):
    script = f"import pathlib, support.manual as m; m.run_examples('docs/models.md', pathlib.{tmp_path!r})"
    subprocess.run([sys.executable, "-W", "ignore", "-c", script], cwd=ROOT / "tests", check=True)
