"""The files that check, tune and run write, and what they refuse before they start."""

from pathlib import Path

import numpy as np
import pytest

import kernyard as ky
from kernyard.checking import argument_texts

SCALE = '#include "v.h"\nvoid scale(int n, float x[n]) { for (int i = 0; i < n; i++) x[i] *= 2 + 0 * V; }'
TUNE = ["tune", "k.c", "--against", "ref.c", "n=4", "--vary", "V=1", "-j", "1"]


@pytest.fixture(autouse=True)
def _files(project, monkeypatch):
    monkeypatch.chdir(project.directory)
    project.write("v.h", "#ifndef V\n#define V 1\n#endif\n")
    project.write("k.c", SCALE), project.write("ref.c", SCALE + " ")
    np.save("x.npy", np.float32([1, 2]))


@pytest.mark.parametrize("name", ["k.c", "ref.c", "v.h", "x.npy"])
def test_a_report_replaces_no_input(kernyard, name):
    before = Path(name).read_bytes()
    done = kernyard("check", "k.c", "--against", "ref.c", "x=x.npy", "--report", name)
    assert (done.status, "which this command reads" in done.err, Path(name).read_bytes()) == (2, True, before)


def test_a_report_replaces_no_part_of_a_capture_and_no_results(quick):
    with ky.capture("cap"):
        ky.load("k.c").scale(x=np.ones(2, "f"))
    with pytest.raises(ky.ArgumentError, match="which this command reads"):
        quick(["k.c"], against="cap", report="cap/capture.json")
    with pytest.raises(ky.ArgumentError, match="one file"):
        quick(["k.c"], against="cap", report="out", results="./out")


def test_the_default_winner_is_replaced_only_while_it_is_as_tune_wrote_it(kernyard):
    assert [kernyard(*TUNE).status for _ in range(2)] == [0, 0]
    edited = Path("k.tuned.c").read_text().replace("2 +", "2.f +")
    Path("k.tuned.c").write_text(edited)
    done = kernyard(*TUNE)
    assert (done.status, "-o k.tuned.c" in done.err, Path("k.tuned.c").read_text()) == (2, True, edited)


def test_run_saves_over_its_own_outputs_but_not_over_its_inputs(kernyard):
    assert kernyard("run", "k.c", "x=x.npy", "-o", ".").status == 2
    assert [kernyard("run", "k.c", "x=x.npy", "-o", "out").status for _ in range(2)] == [0, 0]
    assert (np.load("x.npy").tolist(), np.load("out/x.npy").tolist()) == ([1, 2], [2, 4])


def test_the_declared_shape_decides_how_a_table_is_read(kernyard, project):
    body = "{ double s = 0; for (int i = 0; i < %s; i++) s += x[i]; return s; }"
    project.write(
        "s.c", f"double three(const double x[3]) {body % 3} double any(int n, const double x[n]) {body % 'n'}"
    )
    project.write("t.csv", "1,5\n2,25\n3,75\n")
    for words, total in ((["-k", "three"], 7.5), (["-k", "any", "n=6"], 111)):
        assert (
            kernyard("run", "s.c", "x=t.csv", "--json", *words).json["runs"][0]["outputs"]["return"] == total
        )
    assert kernyard("run", "s.c", "x=t.csv", "-k", "any").status == 2


def test_a_size_that_is_given_as_a_number_decides_that_too(quick, project):
    source = b"double last(int n, const double x[n], float by[1]) { return x[n - 1]; }"
    table = project.write("t.csv", "1,5\n2,25\n3,75\n")
    for n, last in ((3, 3.75), (6, 75)):
        fixed = source.replace(b"x[n - 1]", b"%g" % last)
        assert quick([fixed], against=source, arguments={"x": str(table), "n": n})[0].ok


def test_inputs_past_the_limit_are_refused_before_any_is_made(quick, monkeypatch):
    monkeypatch.setattr(argument_texts, "_fill_numbers", lambda *_: pytest.fail("an array was made"))
    with pytest.raises(ky.ArgumentError, match="over 4 GiB"):
        quick(["k.c"], against="ref.c", sweep={"n": [1, 400_000_000]})
