"""Earlier releases, installed from the repository's history beside this environment's dependencies."""

import io
import os
import subprocess
import sys
import tarfile
from dataclasses import dataclass, field
from pathlib import Path

from support.downloads import kept
from support.system import ROOT, missing, require_program

RELEASES = ["b87e5f6"]


def installed(commit):
    """The directory that holds the release's package."""

    def install(directory):
        git = [require_program("git", "git"), "-C", ROOT, "archive", commit]
        archive = subprocess.run(git, capture_output=True)
        if archive.returncode:
            missing(f"needs the commit {commit}; clone the repository with its history")
        with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
            files.extractall(directory / "checkout", filter="data")
        options = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--target", "packages"]
        command = [sys.executable, "-m", "pip", "install", *options, "./checkout"]
        subprocess.run(command, cwd=directory, env={**os.environ, "KERNYARD_WERROR": ""}, check=True)

    return kept(f"release-{commit}-{sys.implementation.cache_tag}", install) / "packages"


@dataclass
class Release:
    """Runs a release in `directory`, with the cache that `environment` names."""

    commit: str
    directory: Path
    environment: dict = field(default_factory=dict)

    def run(self, *words, status=0):
        packages = str(installed(self.commit))
        environment = {**os.environ, "PYTHONPATH": packages, "KERNYARD_WERROR": "", **self.environment}
        command = [sys.executable, *map(str, words)]
        done = subprocess.run(command, cwd=self.directory, env=environment, capture_output=True, text=True)
        assert status in (None, done.returncode), done.stdout + done.stderr
        return done.stdout

    def kernyard(self, *words, **options):
        return self.run("-m", "kernyard", *words, **options)

    def python(self, script, **options):
        """The script starts with `np` and the release's `ky`."""
        start = "import os, numpy as np, kernyard as ky\n"
        check = "assert ky.__file__.startswith(os.environ['PYTHONPATH']), ky.__file__\n"
        return self.run("-c", start + check + script, **options)
