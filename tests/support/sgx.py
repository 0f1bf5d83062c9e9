"""Intel's SGX SDK is in no package registry, so tests that need it skip without it, even under .ci/run."""

import os
import shutil
import subprocess

import pytest

import kernyard as ky
from kernyard.build.pipeline import build
from kernyard.build.request import make_request
from kernyard.build.shared import SharedLinker
from kernyard.build.toolchain import native_toolchain
from support.downloads import kept
from support.system import ROOT, require_program


def signing_key(name="first"):
    """A throwaway key, so that tests leave the user's development key alone."""
    if not os.environ.get("SGX_SDK"):
        pytest.skip("needs Intel's SGX SDK; set SGX_SDK")

    def generate(directory):
        command = [require_program("openssl", "openssl"), "genrsa", "-3", "-out", "key.pem", "3072"]
        subprocess.run(command, cwd=directory, check=True, capture_output=True)

    return kept(f"sgx-key-{name}", generate) / "key.pem"


def simulation(**options):
    return ky.connect("sgx:sim", **{"key": signing_key(), "memory": 8 << 20, **options})


def open_exporting_all(**options):
    """A target on which `exports` defaults to every function, as it does elsewhere."""
    target = simulation(**options)
    load = target.load

    def load_all(files, exports=None, **options):
        if exports is None:
            exports = build(
                make_request(files, **options), native_toolchain(), SharedLinker()
            ).interface.names
        return load(files, exports=exports, **options)

    target.load = load_all
    return target


@pytest.fixture
def own_folders(tmp_path, monkeypatch):
    """A working directory with keeper.c, a cache, and a data folder that has only the development key."""
    (data := tmp_path / "data/kernyard").mkdir(parents=True)
    os.chmod(shutil.copy(signing_key(), data / "sgx-development-key.pem"), 0o600)
    monkeypatch.setenv("XDG_DATA_HOME", str(data.parent))
    monkeypatch.setenv("KERNYARD_CACHE", str(tmp_path / "cache"))
    (tmp_path / "work").mkdir(exist_ok=True)
    monkeypatch.chdir(tmp_path / "work")
    for name in ("keeper.c", "keeper.h"):
        shutil.copy(ROOT / "tests/sgx" / name, name)
    return tmp_path


def load_keeper(files="keeper.c", **options):
    return ky.load(files, "sgx:sim", **{"exports": ["keep", "reveal", "work"], "memory": 4 << 20, **options})
