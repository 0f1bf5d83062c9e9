"""The cost of a call into a simulated enclave, beside the SDK's own empty call from C."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

import kernyard as ky
from benchmarks.harness import SOURCES, Figure, Sampler, UnavailableError, race, ratio, timed
from benchmarks.host import ADD
from kernyard.runtime.backend import Settings
from kernyard.targets.sgx.options import make_options
from kernyard.targets.sgx.sdk import Sdk, find_sdk
from kernyard.targets.sgx.signing import sign

HERE = SOURCES / "sgx"


def run(work: Path) -> Iterator[Figure]:
    try:
        sdk = find_sdk()
    except ky.TargetError as error:
        raise UnavailableError(f"needs Intel's SGX SDK ({error})") from error
    key = str(work / "key.pem")
    subprocess.run(["openssl", "genrsa", "-3", "-out", key, "3072"], check=True, capture_output=True)

    def load(spec: str, **options: object) -> ky.Module:
        return ky.load(SOURCES / "host/add.c", spec, signatures=ADD, exports=["add"], **options)

    cpus = sorted(os.sched_getaffinity(0))
    if len(cpus) < 2:
        raise UnavailableError("needs two CPUs")
    with load("sgx:sim", key=key) as enclave, load("sandbox") as sandbox, empty_call(sdk, key, work) as rival:
        for where, cpu, goal in (("a core each", cpus[1], 3), ("one core for both", cpus[0], None)):
            with pinned(cpus[0], cpu, enclave):
                times = race({"sgx:sim": adding(enclave, 16), "SDK": rival}, seconds=2)
            yield ratio(
                f"16-float add / the SDK's empty call, {where}", times, "sgx:sim", "SDK", at_most=goal
            )
        for what, n in (("16-float add", 16), ("add of 4 MiB arrays", 1 << 20)):
            with pinned(cpus[0], cpus[1], enclave, sandbox):
                times = race({"sgx:sim": adding(enclave, n), "sandbox": adding(sandbox, n)})
            yield ratio(f"{what} / the same on sandbox", times, "sgx:sim", "sandbox")


@contextmanager
def pinned(own: int, theirs: int, *modules: ky.Module) -> Iterator[None]:
    """Puts this process on one CPU, and the modules' workers on another."""
    before = os.sched_getaffinity(0)
    for module in modules:
        os.sched_setaffinity(module.target._session.backend.started.process, {theirs})
    os.sched_setaffinity(0, {own})
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def adding(module: ky.Module, n: int) -> Sampler:
    a, b, out = np.random.default_rng(0).random((3, n), np.float32)
    sampler = timed("add(a, b, out, n)", add=module.add, a=a, b=b, out=out, n=n)
    assert (out == a + b).all()
    return sampler


@contextmanager
def empty_call(sdk: Sdk, key: str, work: Path) -> Iterator[Sampler]:
    """An enclave and a host as the SDK's manual has them written, signed with the same settings."""
    toolchain = sdk.toolchain()
    inside = [*toolchain.c, *toolchain.flags, HERE / "inside.c", "empty_t.c", *sdk.enclave_flags(True)]
    outside = [*toolchain.c, "-O2", HERE / "outside.c", "empty_u.c", *sdk.host_flags(True)]
    for command in (
        [sdk.path("bin/x64/sgx_edger8r"), HERE / "empty.edl"],
        [*inside, "-I.", "-o", "unsigned.so"],
        [*outside, "-I.", "-o", "outside"],
    ):
        subprocess.run(command, cwd=work, check=True)
    options = make_options(Settings("sgx:sim", None, None, None))
    sign(sdk, options, key, str(work / "unsigned.so"), str(work / "signed.so"), is_bound=False)
    command = [work / "outside", work / "signed.so"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
        os.sched_setaffinity(process.pid, {min(os.sched_getaffinity(0))})  # where the caller will be

        def sample() -> float:
            process.stdin.write(b"\n")
            return float(process.stdout.readline())

        sample()  # until its enclave is made, it would compete with whatever is being timed
        yield sample
