"""The OpenCL device that tests use, which in CI is PoCL's CPU, and programs to run on it."""

import os
import subprocess
import sys
import tempfile
from functools import cache

import kernyard as ky
from kernyard.captures.matcher import make_matcher
from kernyard.intercept.model import Interception, Substitution
from kernyard.intercept.program import run_program
from kernyard.targets.opencl import offers
from kernyard.verdicts.replacements import make_replacement
from support.system import missing, require_program


@cache
def _problem():
    return offers()[0].missing


def require_device():
    if _problem():
        missing(_problem())


def open_device(**options):
    require_device()
    return ky.connect("opencl", **options)


def require_header(name, package):
    command = [require_program("cc", "gcc"), "-E", "-x", "c", "-include", name, os.devnull]
    if subprocess.run(command, capture_output=True, check=False).returncode:
        missing(f"needs {name}; install the package {package}")


def compile_program(source, directory, *flags):
    require_header("CL/cl.h", "ocl-icd-opencl-dev")
    path = str(directory / source.stem)
    subprocess.run(["cc", "-O2", "-w", source, "-o", path, *flags, "-lOpenCL"], check=True)
    return path


def run_bare(command):
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def run_under(mode, command, kernel=None, launches=None, replacement=None, limits=None, **options):
    """The RunSummary of `kernyard MODE`, with what the program printed as its `output`."""
    with tempfile.NamedTemporaryFile("r") as output:
        redirected = ["sh", "-c", 'exec "$@" >"$0"', output.name, *map(str, command)]
        if replacement is not None:
            options["substitutions"] = [
                Substitution(make_matcher(kernel), make_replacement(str(replacement), {}))
            ]
        options |= vars(limits) if limits else {}
        request = Interception(mode, redirected, make_matcher(kernel, launches), **options)
        report = run_program(request, lambda kind, text: print(kind, text, file=sys.stderr))
        report.output = output.read()
    return report
