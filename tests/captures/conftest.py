"""One library and one program serve most tests of the hooks."""

import json
import subprocess
from pathlib import Path

import pytest
from support.command import kernyard  # noqa: F401
from support.compiling import Project, project  # noqa: F401

import kernyard as ky

SOURCES = Path(__file__).parent / "sources"


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    """libkernels.so, which needs libhelper.so, and `program`, which calls it as its arguments say."""
    made = Project(tmp_path_factory.mktemp("built é"))
    made.compile("libhelper.so", "float helper(float a, float x) { return a * x; }")
    flags = ["-O2", "-I", ky.get_include(), "-L.", "-Wl,-rpath,$ORIGIN"]
    made.run("cc", *flags, "-shared", "-fPIC", SOURCES / "kernels.c", "-lhelper", "-o", "libkernels.so")
    made.run("cc", *flags, SOURCES / "program.c", "-lkernels", "-pthread", "-o", "program")
    return made.directory


@pytest.fixture
def hooked(kernyard, built, tmp_path, monkeypatch):  # noqa: F811
    """Runs a command on `program` with the library's header, and gives its JSON report too."""
    monkeypatch.chdir(tmp_path)

    def run(command, *words, program, signature=SOURCES / "kernels.h"):
        program = [built / "program", *program.split()] if isinstance(program, str) else program
        declared = ["--signature", signature] if signature else []
        done = kernyard(command, "--json", *declared, *words, "--", *program)
        start = done.err.find("{\n")
        return done, json.loads(done.err[start:]) if start >= 0 else None

    return run


@pytest.fixture(scope="session")
def plain(built):
    """What `program` prints when it runs alone."""
    return lambda words: subprocess.check_output([built / "program", *words.split()], text=True)


@pytest.fixture(scope="session")
def sandbox():
    with ky.connect("sandbox", timeout=30) as target:
        yield target
