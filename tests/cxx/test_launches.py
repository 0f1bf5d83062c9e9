"""Functions of C++ in captures, swaps and checks, beside C, and on the command line."""

import subprocess

import numpy as np
import pytest
from support.system import require_program

import kernyard as ky

SCALING = """#include <kernyard.h>
#include <span>
#include <stdexcept>
#include "scale.hpp"
namespace dsp {
void scale(int &x) { x *= 2; }
void scale(float a, std::span<const float> x, KY_OUT KY_SIZE(x.size()) std::span<float> y) {
    if (a == 1234) throw std::invalid_argument("not that");
    unrolled<float, 1>(a, x, y);
}
}
"""
HEADER = """namespace dsp {
template <class T, int STEP>
void unrolled(T a, std::span<const T> x, KY_OUT KY_SIZE(x.size()) std::span<T> y) {
    for (std::size_t i = 0; i + STEP <= x.size(); i += STEP)
        for (int j = 0; j < STEP; j++) y[i + j] = a * x[i + j];
}
}
"""
IN_C = """#include <kernyard.h>
void scale(int n, float a, const float x[n], KY_OUT float y[n]) { while (n--) y[n] = SIGN a * x[n]; }
"""
NAME = "dsp::unrolled<float, 2>"
X = np.float32([1, 2, 3, 4])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scaling")
    texts = {"right.c": IN_C.replace("SIGN", ""), "wrong.c": IN_C.replace("SIGN", "-")}
    for name, text in {"scale.cpp": SCALING, "scale.hpp": HEADER, **texts}.items():
        (folder / name).write_text(text)
    return folder


@pytest.fixture(scope="module")
def captured(folder):
    module = ky.load(folder / "scale.cpp", exports=[NAME, "dsp::scale(int &)"])
    with module, ky.capture(folder / "capture", kernel="unrolled"):
        module[NAME](3, X)
        module.scale(np.array(1, np.int32))
    return ky.read_capture(folder / "capture")


def test_a_templates_launch_is_replayed_by_itself_and_by_c(captured, folder):
    (launch,) = captured
    assert (launch.kernel, launch.outputs["y"].tolist()) == (NAME, [3, 6, 9, 12])
    assert launch.replay().ok and launch.replay("sandbox", folder / "right.c").ok
    assert launch.replay("sandbox", folder / "wrong.c").reason is ky.Reason.WRONG


def test_a_templates_launch_is_exported(captured, tmp_path):
    make = require_program("make", "make")
    captured[0].export(tmp_path / "program")
    done = subprocess.run([make, "-sC", tmp_path / "program", "run"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_each_language_stands_in_for_the_other(folder):
    in_c, in_cxx = ky.load(folder / "wrong.c").scale, ky.load(folder / "scale.cpp")
    with ky.swap(in_c, folder / "scale.cpp"):  # of two overloads, one fits
        assert in_c(3, 2, X).tolist() == [2, 4, 6]
        with pytest.raises(ky.KernelError, match="not that"):
            in_c(a=1234, x=X)
    with_spans = in_cxx["dsp::scale(float, std::span<const float>, std::span<float>)"]
    with ky.swap(with_spans, folder / "wrong.c"):
        assert with_spans(2, X).tolist() == [-2, -4, -6, -8]
    with ky.swap(with_spans, folder / "right.c", verify=True) as swap:
        with_spans(2, X)
    assert swap.verified == 1
    unsized = b"void scale(int n, float a, const float *x, float *y) {}"
    with pytest.raises(ky.ArgumentError, match="only if it is an extent"), ky.swap(with_spans, unsized):
        pass


def test_a_replay_picks_the_overload_that_fits_as_a_swap_does(folder, tmp_path):
    with ky.capture(tmp_path / "capture"):
        ky.load(folder / "right.c").scale(a=2, x=X)
    assert ky.read_capture(tmp_path / "capture")[0].replay("sandbox", folder / "scale.cpp").ok


def test_each_language_grades_the_other(folder, kernyard, monkeypatch):
    monkeypatch.chdir(folder)
    words = "scale.cpp", f"scale.cpp:{NAME}", "--against", "right.c", "--sweep", "n=4,7", "--json"
    assert [each["ok"] for each in kernyard("check", *words).json["verdicts"]] == [True, False]
    words = "right.c", "wrong.c", "--against", "scale.cpp", "--export", "dsp::unrolled<float,1>"
    verdicts = kernyard("check", *words, "--sweep", "x_size=4,7", "--json").json["verdicts"]
    assert [each["ok"] for each in verdicts] == [True, False]


def test_a_candidate_cannot_include_the_header_that_has_the_references_template(folder):
    cheat = folder / "cheat.cpp"
    cheat.write_text(SCALING)
    (verdict,) = ky.check(cheat, against=f"{folder}/scale.cpp:dsp::unrolled<float, 1>", sweep={"x_size": [4]})
    assert verdict.reason is ky.Reason.DOES_NOT_BUILD and "holds the reference" in verdict.message


def test_the_command_line_takes_names_of_cxx(folder, kernyard, tmp_path):
    exports, image = ("--export", f"{NAME},dsp::scale(int &)"), tmp_path / "scale.ky"
    assert kernyard("build", folder / "scale.cpp", *exports, "-o", image).status == 0
    done = kernyard("run", image, "--kernel", "unrolled<float,2>", "a=2", "x=1,2", "--json")
    assert (done.json["kernel"], done.json["runs"][0]["outputs"]["y"]["values"]) == (NAME, [2, 4])
    stub = kernyard("inspect", image, "--stub").out
    assert f"name: Literal[{NAME!r}]" in stub and "    unrolled: " in stub and "x_size" not in stub
    compile(stub, "stub", "exec")
