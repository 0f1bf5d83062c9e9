"""The Triton functions of a file. Its code runs in a process of its own, which may be confined."""

from __future__ import annotations

import ast
import json
import os
import pickle
import site
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from importlib.util import decode_source, find_spec
from typing import Any

from kernyard.build import cache
from kernyard.build.confine import run_script
from kernyard.build.entries import cached
from kernyard.build.inputs import contents_of
from kernyard.build.request import Request
from kernyard.build.watched import Watched
from kernyard.errors import BuildError, LoadError, shortened

MAX_FILE_BYTES = 4 << 20
_START = "import sys; sys.path[:] = sys.argv[2:]; from {} import main; main(sys.argv[1])"
_SCRIPT = f"{__package__}.script"
_MAX_ERROR_CHARACTERS = 20_000
_MAX_USED_FILES = 20_000
_FOR_ANOTHER_TOOL = ("TRITON_INTERPRET", "TRITON_OVERRIDE_ARCH", "TRITON_CACHE_DIR")


def triton_folder() -> str:
    if (spec := find_spec("triton")) is None or spec.origin is None:
        raise cache.MachineError("Triton's kernels need Triton itself; pip install 'kernyard[triton]'")
    return os.path.dirname(spec.origin)


def variables() -> dict[str, str]:
    """Those of the environment that steer Triton."""
    return {
        x: value
        for x, value in sorted(os.environ.items())
        if x.startswith("TRITON_") and x not in _FOR_ANOTHER_TOOL
    }


def read_texts(request: Request) -> dict[str, str]:
    """By path: the files, and unless they are a candidate's, the modules beside them that they import."""
    texts, pending = dict[str, str](), list(request.files)
    is_candidate = request.confinement is not None and request.confinement.of == "candidate"
    while pending:
        file = pending.pop(0)
        if (path := "kernels.py" if isinstance(file, bytes) else file) in texts:
            continue
        if not path.endswith(".py"):
            raise LoadError(f"{path} cannot be loaded together with Triton's kernels; load it by itself")
        try:
            texts[path] = decode_source(contents_of(file, MAX_FILE_BYTES))
            imported = list(_imported(ast.parse(texts[path], path)))
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            place = f"{path}:{error.lineno}" if isinstance(error, SyntaxError) and error.lineno else path
            raise BuildError(f"{place}: {getattr(error, 'msg', error)}") from None
        if isinstance(file, str) and not is_candidate:
            beside = (os.path.join(os.path.dirname(file), f"{name}.py") for name in imported)
            pending += filter(os.path.isfile, beside)
    return texts


def _imported(tree: ast.Module) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names if each.name != "triton")
        elif isinstance(node, ast.ImportFrom) and node.module not in (None, "triton") and not node.level:
            yield str(node.module)


class FileAnswerer:
    """Answers the questions of questions.py, from the cache where it can."""

    def __init__(self, request: Request, texts: Mapping[str, str]) -> None:
        self._request, self._texts = request, dict(texts)

    def ask(self, question: str, name: str, key: object, *details: Any) -> Any:
        """`key` has a repr that stands for the details."""
        rules = self._request.confinement
        reach = (rules.of, rules.hidden) if rules else None
        whole = (
            "triton",
            self._texts,
            question,
            name,
            key,
            variables(),
            reach,
            sys.executable,
            triton_folder(),
        )
        folder = cached(
            whole, lambda *place: self._run((question, name, details), *place), self._request.label
        )
        with open(os.path.join(folder, "answer"), "rb") as file:
            try:
                return json.load(file, object_hook=_dtype)
            except (ValueError, RecursionError, AssertionError):
                raise BuildError(
                    f"{self._request.label} ended its compiler before that had answered"
                ) from None

    def require_unchanged(self, name: str) -> None:
        """The texts are those of the load."""

    def _run(self, question: tuple[Any, ...], directory: str, watched: Watched) -> None:
        try:
            asked = pickle.dumps((self._texts, *question))
        except Exception as error:  # objects refuse in all kinds of ways
            raise BuildError(
                f"a constexpr cannot be sent to the process that compiles ({error}); "
                "pass ky.load the function, not its file"
            ) from None
        installed = [sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")]
        installed += [*site.getsitepackages(), site.getusersitepackages()]
        installed += map(os.path.dirname, (triton_folder(), cache.PACKAGE))
        python = [
            sys.executable,
            os.path.join(sys.prefix, "pyvenv.cfg"),
            os.path.join(sys.base_prefix, "lib"),
        ]
        environment = {**variables(), "OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1", "PYTHONUTF8": "1"}
        with cache.work_directory() as work:
            cache.write(path := os.path.join(work, "question"), asked)
            command = [sys.executable, "-P", "-c", _START.format(_SCRIPT), path]
            command += [*filter(None, map(str, sys.path)), os.path.dirname(cache.PACKAGE)]
            done = run_script(self._request, command, environment, [*installed, *python], [path])
        if done.status:
            said = (
                done.errors.decode(errors="replace").strip() or f"Triton ended with the status {done.status}"
            )
            raise BuildError(shortened(said, _MAX_ERROR_CHARACTERS))
        answer, _, used = done.output.partition(b"\n")
        cache.write(os.path.join(directory, "answer"), answer)
        try:
            for each in json.loads(used)[:_MAX_USED_FILES]:
                if each.startswith("/") and not each.startswith(("/proc/", "/sys/", "/dev/")):
                    watched.add(each, is_system=True)
        except (ValueError, TypeError, AttributeError, KeyError, RecursionError):
            watched.is_complete = False


def _dtype(found: dict[str, Any]) -> Any:
    if [*found] != ["dtype"] or not isinstance(found["dtype"], str):
        return found
    import triton.language as tl

    return tl.dtype(found["dtype"])
