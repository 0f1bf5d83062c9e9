import re
import shlex
import subprocess
import sys

import pytest
from support.manual import code_blocks, run_examples

import kernyard as ky
from kernyard.cli.checks import complete_words

PAGE, TUNING = "docs/check.md", "docs/tuning.md"
ADD = "int add(int n, const int x[n]) { return x[0] + %s; }"


@pytest.fixture(scope="module")
def manual(tmp_path_factory):
    """A directory with the page's files, once its examples in Python have run."""
    directory = tmp_path_factory.mktemp("manual")
    run_examples(PAGE, directory)
    return directory


def commands(page):
    lines = re.findall(r"^\$ kernyard (.*)", code_blocks(page, "console")[0], re.MULTILINE)
    return [[sys.executable if word == "python" else word for word in shlex.split(line)] for line in lines]


def test_the_manuals_check_ranks_one_and_rejects_the_other(kernyard, manual, monkeypatch):
    monkeypatch.chdir(manual)
    done = kernyard(*commands(PAGE)[0])
    assert (
        done.status == 1 and re.search(r"1 +quick\.c .*s .*x", done.out) and re.search(r"seed \d+", done.out)
    )
    assert "hasty.c: left output unwritten\n  n=17, input 1 (ordinary)" in done.out
    assert "hasty.c" in (manual / "report.html").read_text()


def test_numpys_dgemm_is_captured_tuned_and_swapped(kernyard, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for language, name in (("python", "model.py"), ("c", "dgemm.c")):
        [text] = [x for x in code_blocks(TUNING, language) if name in x.splitlines()[0]]
        (tmp_path / name).write_text(text)
    capture, tune, swap = commands(TUNING)
    assert kernyard(*capture).status == 0
    tuned = kernyard(*tune, "--json")
    *correct, rejected = tuned.json["verdicts"]
    assert (tuned.status, tuned.json["output"], tuned.json["notes"]) == (0, "dgemm.tuned.c", [])
    assert tuned.json["inputs"] > 3  # the captured launches, and more like them
    assert rejected["variant"] == {"COLUMNS": "64"} and not rejected["ok"]
    assert len(correct) == 3 and all(each["standing"]["speedup"] > 0 for each in correct)
    swapped = kernyard(*swap)
    assert swapped.status == 0 and "replaced 3 of 3" in swapped.err and "all matched" in swapped.err


def test_a_directory_of_correct_candidates_gives_status_zero_and_strict_json(kernyard, project):
    reference = project.write("a dir/reference.c", ADD % 1)
    project.write("a dir/é.c", "\ufeff" + ADD % "2 - 1" + "\r\n")
    project.write("a dir/notes.txt", "")
    done = kernyard(
        "check", reference.parent, "--against", reference, "n=1", "--no-rank", "--json", "--seed", 7
    )
    assert (done.status, done.json["ok"], done.json["seed"]) == (0, True, 7)
    assert [each["name"] for each in done.json["verdicts"]] == [f"{reference.parent}/é.c"]


def test_a_candidates_text_stays_text(kernyard, project):
    source = (
        '#include <kernyard.h>\nint add(int n, const int *x) { ky_error("<script>\\033[2J[red]"); return 0; }'
    )
    candidate, report = project.write("<img src=x>.c", source), project.directory / "report.html"
    done = kernyard("check", candidate, "--against", project.write("r.c", ADD % 1), "n=1", "--report", report)
    assert "\033" not in done.out and "[red]" in done.out
    assert not re.search("<script|<img", report.read_text()) and "&lt;script&gt;" in report.read_text()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["absent.c"], "absent.c: no such file"),
        (["n=1"], "no candidates"),
        (["r.c", "--sweep", "n"], "NAME=V1,V2"),
        (["r.c", "--on", "sandbox,cortex-m4"], "takes one"),
    ],
)
def test_bad_usage_gives_status_two(kernyard, project, monkeypatch, words, message):
    monkeypatch.chdir(project.write("r.c", ADD % 1).parent)
    done = kernyard("check", *words, "--against", "r.c")
    assert done.status == 2 and message in done.err


def test_the_address_of_ray_may_be_left_out():
    assert complete_words(["--ray", "a.c:add", "--ray"]) == ["--ray=auto", "a.c:add", "--ray=auto"]
    assert complete_words(["--ray", "head:6379", "a.c"]) == ["--ray", "head:6379", "a.c"]


def test_every_launch_of_a_capture_is_judged_or_else_the_check_fails(kernyard, project, monkeypatch):
    with ky.capture(capture := project.directory / "cap"):
        list(map(ky.load(b"int f(int x) { return x; }").f, range(100)))
    sly = project.write("sly.c", "int f(int x) { return x + (x == 2); }")

    def check(*words):
        done = kernyard("check", sly, "--against", capture, "--no-rank", "--json", "-j", 1, *words)
        return done.status, done.json["verdicts"][0]["reason"], done.json["left_out"]

    assert check() == (1, "wrong", 0)
    monkeypatch.setattr("kernyard.checking.references.MAX_LAUNCHES", 10)
    assert (check(), check("--launches", "90-")) == ((1, "correct", 90), (0, "correct", 0))


def test_a_directory_stands_for_the_sources_in_a_plug_ins_language_too(project):
    project.write("toy_target-1.dist-info/METADATA", "Name: toy-target\nVersion: 1\n")
    project.write("toy_target-1.dist-info/entry_points.txt", "[kernyard.targets]\ntoy = toy_target\n")
    project.write(
        "toy_target.py",
        "from kernyard.targets.host import Traits, offers, open_backend\n"
        "TRAITS = Traits(language='toy', suffixes=('.toy', '.toybin'))\n",
    )
    for name in "a.c b.cl c.cu d.cuh e.ptx f.toy g.toybin".split():
        project.write(f"all/{name}", "")
    script = "from kernyard.checking.candidates import list_candidates as f\n"
    script += "print(*(each.name[4:] for each in f('all', {}, ())))"
    found = subprocess.check_output([sys.executable, "-c", script], cwd=project.directory, text=True)
    assert found.split() == ["a.c", "b.cl", "c.cu", "e.ptx", "f.toy"]
