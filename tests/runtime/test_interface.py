"""How the public objects present themselves."""

import inspect
import io
import pickle
import pydoc
import sys

import pytest
from support.system import ROOT

import kernyard as ky


@pytest.fixture(scope="module")
def module():
    return ky.load(ROOT / "examples/kernels.c")


def test_a_kernel_describes_itself(module):
    prototype = (
        "void matmul(int m, int n, int k, const float a[m][k], const float b[k][n], KY_OUT float c[m][n])"
    )
    assert repr(module.matmul) == f"<Kernel {prototype} on host>"
    text = pydoc.render_doc(module.matmul)
    assert prototype in text
    assert "Inferred from the arrays if left out: m, n, k." in text
    parameters = inspect.signature(module.matmul).parameters
    assert [(name, p.default is p.empty) for name, p in parameters.items()] == [
        ("m", False), ("n", False), ("k", False), ("a", True), ("b", True), ("c", False),
    ]  # fmt: skip


def test_unnamed_parameters_are_positional():
    cos = ky.load([], signatures="double cos(double);", libraries=["m"]).cos
    assert (cos(0), str(inspect.signature(cos))) == (1, "(arg0, /)")


def test_an_unnamed_parameter_is_not_taken_for_one_named_like_it(tmp_path):
    source = b"int f(int a, int b) { return 10 * a + b; }"
    with ky.load(source, signatures="int f(int, int arg0);") as module, ky.capture(tmp_path / "capture"):
        assert (module.f(1, 2), module.f(1, arg0=2)) == (12, 12)
        assert str(inspect.signature(module.f)) == "(arg0_, /, arg0)"
    assert [launch.replay().ok for launch in ky.read_capture(tmp_path / "capture")] == [True, True]
    with pytest.raises(ky.ArgumentError, match="two of its parameters are named a"):
        ky.load(source, signatures="int f(int a, int a);").f(1, 2)


def test_a_module_lists_its_kernels_and_suggests_near_names(module):
    assert {"saxpy", "matmul"} <= set(module.kernels) <= set(dir(module))
    assert module.matmul is module["matmul"]
    assert module.identity is None
    with pytest.raises(AttributeError, match="did you mean matmul"):
        _ = module.matmull
    with pytest.raises(KeyError, match="did you mean saxpy"):
        module["saxy"]


def test_a_kernel_may_be_named_like_anything():
    names = ["close", "target", "new", "name", "load", "_loaded", "self"]
    module = ky.load(
        "".join(f"int {name}(int self) {{ return self + {i}; }}" for i, name in enumerate(names)).encode()
    )
    assert [module[name](self=0) for name in names] == list(range(7))
    assert [getattr(module, name)(0) for name in names[3:]] == [3, 4, 5, 6]
    assert isinstance(module.target, ky.Target)


@pytest.mark.parametrize(
    ("attempt", "error", "message"),
    [
        (lambda m: ky.connect("hots"), ky.TargetError, "no target 'hots'; there are host"),
        (lambda m: ky.connect(threads=0), ky.ArgumentError, "threads is 0"),
        (lambda m: ky.connect(timeout=-1), ky.ArgumentError, "timeout is -1"),
        (lambda m: ky.connect(colour=1), ky.ArgumentError, "colour"),
        (lambda m: ky.load(b"", m.target, threads=2), ky.ArgumentError, "open already"),
        (lambda m: m.saxpy.options(global_size=1), ky.ArgumentError, "no global_size"),
        (lambda m: m.saxpy(timeout=1), ky.ArgumentError, r"kernel\.options"),
        (lambda m: m.target.empty(-1, "f4"), ky.ArgumentError, "negative"),
        (lambda m: m.target.array([object()]), ky.ArgumentError, "dtype object"),
        (lambda m: m.new("nothing"), ky.ArgumentError, "no struct nothing"),
    ],
)
def test_bad_options_are_named(module, attempt, error, message):
    with pytest.raises(error, match=message):
        attempt(module)


def test_every_error_survives_pickling():
    errors = [value for value in vars(ky).values() if isinstance(value, type) and issubclass(value, ky.Error)]
    assert len(errors) == 10
    for error in errors:
        copy = pickle.loads(pickle.dumps(error("why")))
        assert (type(copy), str(copy)) == (error, "why")


def test_a_package_can_add_a_target_and_a_broken_one_is_named(tmp_path, monkeypatch):
    (tmp_path / "twin_target.py").write_text("from kernyard.targets.host import offers, open_backend\n")
    (tmp_path / "broken_target.py").write_text("1 / 0\n")
    info = tmp_path / "twin_target-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: twin-target\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[kernyard.targets]\ntwin = twin_target\nbad = broken_target\n")
    monkeypatch.syspath_prepend(tmp_path)
    with ky.load(b"int one(void) { return 1; }", "twin:7") as module:
        assert (module.one(), module.target.spec) == (1, "twin:7")
    with pytest.raises(ky.TargetError, match="provides bad cannot be used: division"):
        ky.connect("bad")
    del sys.modules["twin_target"]


@pytest.mark.parametrize("spec", ["host", "sandbox", "cortex-m4"])
def test_printing_to_a_stream_that_cannot_take_it(spec, monkeypatch):
    with ky.load('#include <stdio.h>\nvoid say(void) { puts("é"); }'.encode(), spec) as module:
        monkeypatch.setattr(sys, "stdout", narrow := io.TextIOWrapper(io.BytesIO(), "ascii"))
        module.say()
        assert narrow.buffer.getvalue() == b"\\xe9\n"
        narrow.close()
        with pytest.raises(ky.KernelError, match="cannot be written to stdout"):
            module.say()
