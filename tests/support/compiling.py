"""Builds binaries as a user's own build system would. Import the fixture `project` to use it."""

import subprocess
import sys
from pathlib import Path

import pytest

import kernyard as ky


class Project:
    """A directory of files."""

    def __init__(self, directory):
        self.directory = directory

    def write(self, name, content):
        path = self.directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def run(self, *command):
        subprocess.run([*map(str, command)], cwd=self.directory, check=True)

    def compile(self, name, source, *flags):
        """An object or a shared library, by the suffix of `name`."""
        path = self.write(f"{name}.c", source)
        kind = "-c" if name.endswith(".o") else "-shared"
        self.run("cc", "-fPIC", "-O2", "-I", ky.get_include(), kind, path, "-o", name, *flags)
        path.unlink()
        return self.directory / name

    def python(self, script, without=""):
        """What it prints, or its error. `without` names what Linux is to lack; see withholding.c."""
        if not (launcher := self.directory / "withholding").exists():
            self.run("cc", Path(__file__).with_name("withholding.c"), "-o", launcher)
        lines = "".join(f"    {line}\n" for line in script.split("\n"))
        program = f"import kernyard as ky\ntry:\n{lines}except ky.Error as error:\n    print(error)"
        command = [launcher, without, sys.executable, "-c", program]
        return subprocess.check_output(command, cwd=self.directory, text=True).strip()

    def load(self, source, name="kernels.c", **options):
        return ky.load(self.write(name, source), **options)


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)
