import subprocess
import sys

from support.system import ROOT

import kernyard as ky


def output_of(program):
    return subprocess.check_output([sys.executable, "-c", program], text=True).split()


def test_calling_a_cached_kernel_imports_nothing_heavy():
    path = str(ROOT / "examples" / "kernels.c")
    ky.load(path).close()
    added = output_of(
        "import sys, numpy; before = set(sys.modules); import kernyard; "
        f"kernyard.load({path!r}).saxpy; print(*set(sys.modules) - before)"
    )
    heavy = "elftools. pycparser. rich. typer. ml_dtypes. safetensors. subprocess. shutil. concurrent. queue."
    assert "kernyard.targets.host" in added
    assert [name for name in added if f"{name}.".startswith(tuple(heavy.split()))] == []
    assert [name for name in added if name.startswith(("kernyard.captures", "kernyard.checking"))] == []


def test_every_public_name_is_listed_and_no_subpackage_hides_one():
    wrong = output_of(
        "import inspect, kernyard as ky, kernyard.captures.reader, kernyard.verdicts.verdict; "
        "print(*(n for n in ky.__all__ if n not in dir(ky) or inspect.ismodule(getattr(ky, n))))"
    )
    assert wrong == []
