"""What users stored with a release must open, whole, in this tree. Each test has the release store it."""

import shutil
from pathlib import Path

import pytest
from support.command import kernyard  # noqa: F401
from support.downloads import kept
from support.releases import RELEASES, Release
from support.sgx import own_folders  # noqa: F401


@pytest.fixture(params=RELEASES)
def release(request, tmp_path, monkeypatch):
    """The working directory has the files of sources/. The release has a cache that this tree never sees."""
    shutil.copytree(Path(__file__).with_name("sources"), directory := tmp_path / "work")
    monkeypatch.chdir(directory)
    cache = kept(f"release-{request.param}-cache", lambda _: None)
    return Release(request.param, directory, {"KERNYARD_CACHE": str(cache), "PYOPENCL_NO_CACHE": "1"})
