"""What a call costs on the link, and what it may use."""

import os
import re
import resource
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from support.remote import AARCH64, ARMV7, MUSL, over_exec
from support.system import ROOT

import kernyard as ky
from kernyard.build import cache
from kernyard.build.entries import progress

N = 50_000
VECTORS = b"""
int vectors(void) {
    int found = 0;
#if defined(__AVX2__) || defined(__ARM_FEATURE_DOTPROD) || (defined(__arm__) && defined(__ARM_FEATURE_FMA))
    found = 1;
#endif
    return found;
}
float dot(int n, const float x[n]) {
    float sum = 0;
    for (int i = 0; i < n; i++) sum += x[i] * x[i];
    return sum;
}
"""


def test_a_call_is_one_round_trip_and_arrays_go_only_the_way_they_must(tap, load):
    with tap.connect() as target:
        add, x = load(target).add, np.ones(N, np.float32)
        resident, out = target.array(x), target.empty(N, np.float32)
        for arguments, arrays in [
            ((x, x + 1, np.empty_like(x)), (2, 1)),
            ((resident, resident, out), (0, 0)),
        ]:
            up, down = tap.size("up"), tap.size("down")
            add(N, *arguments)
            [sent], [received] = tap.packets("up", up), tap.packets("down", down)
            assert 0 < sent - arrays[0] * x.nbytes < 200
            assert 0 < received - arrays[1] * x.nbytes < 200


def test_what_a_kernel_leaves_unwritten_of_an_output_is_zero(target, load):
    module = load(target)
    module.increment(x=np.full(100, 5, np.int32))
    assert module.write_first(100).tolist() == [7] + [0] * 99


def test_measure_leaves_the_link_out(tap, load):
    with tap.connect() as target:
        module = load(target)
        tap.order("up", seconds_per_byte=0.02)  # over a second for a launch
        assert 0.02 <= module.nap.measure(20).seconds < 1
        tap.order("up")


def test_arguments_and_buffers_are_bounded_by_memory(load):
    with over_exec(memory=1 << 20) as target:
        module, large = load(target), np.zeros(1 << 19, np.int32)
        with pytest.raises(ky.ArgumentError, match="memory=1048576"):
            module.increment(x=large)
        futures = module.count.submit(), module.increment.submit(x=large), module.count.submit()
        assert isinstance(futures[1].exception(), ky.ArgumentError)
        with pytest.raises(ky.TargetError, match="no room"):
            target.array(large)
        assert (futures[2].result(), target.generation) == (2, 0)


def test_a_slow_link_shows_progress_and_is_not_taken_for_a_stalled_one(tap, load):
    shown = []

    @contextmanager
    def show(what):
        yield shown.append
        shown.append("done")

    with tap.connect(link_timeout=2, timeout=0.5) as target:
        module, x = load(target), np.zeros(1 << 20, np.int32)
        tap.order("up", seconds_per_byte=6e-7)
        tap.order("down", seconds_per_byte=2e-7)
        token = progress.set(show)
        try:
            module.increment(x=x)
        finally:
            progress.reset(token)
    assert (x == 1).all()
    for verb in ("sending", "receiving"):
        shares = [int(re.search(r"(\d+)%$", line)[1]) for line in shown if line.startswith(f"{verb} 4.2 MB")]
        assert shares == sorted(shares)
        assert len(set(shares)) > 1
    assert shown[-1] == "done"


def test_a_kernel_may_run_for_longer_than_the_link_may_be_silent(load):
    with over_exec(link_timeout=1.5) as target:
        load(target).nap(2000)
        assert target.generation == 0


def test_kernels_are_confined_unless_that_is_declined(target, load):
    with pytest.raises(ky.SandboxViolation, match="open the file"):
        load(target).opens(__file__)
    assert target.capabilities.confines
    with over_exec(confine=False) as unconfined:
        assert load(unconfined).opens(__file__) == 1


def test_a_machine_that_cannot_confine_is_refused_unless_that_is_accepted():
    options = AARCH64.options()
    with over_exec(**options) as accepted:
        assert not accepted.capabilities.confines
    del options["confine"]
    with pytest.raises(ky.TargetError, match=r"cannot confine.*confine=False"), over_exec(**options):
        pass


@pytest.mark.parametrize("options", [dict, lambda: {"confine": False}, AARCH64.options, MUSL.options])
def test_every_way_of_printing_arrives_in_order_and_is_bounded(options, load, capsys):
    with over_exec(max_output=1000, **options()) as target:
        module = load(target)
        module.speak(2)
        assert capsys.readouterr() == ("printf 0\nprintf 1\nwrite\n", "stderr\n")
        for speak in (module.speak, lambda lines: module.speak.submit(lines).result()):
            speak(100_000)
            printed = capsys.readouterr().out
            assert (printed.count("output cut"), len(printed) < 1100) == (1, True)


def test_openmp_and_a_system_library_travel(target):
    source = b"int team(void) { int n = 0;\n#pragma omp parallel reduction(+:n)\n n++;\nreturn n; }"
    assert target.load(source, flags=["-fopenmp"]).team() == target.threads


def has_vectors(target, **options):
    module = target.load(VECTORS, **options)
    assert module.dot(x=np.ones(100, np.float32)) == 100
    return module.vectors()


@pytest.mark.parametrize(
    "opener",
    [
        lambda **options: ky.connect("host", **options),
        lambda **options: ky.connect("sandbox", **options),
        over_exec,
        lambda **options: over_exec(**MUSL.options(), **options),
    ],
    ids=["host", "sandbox", "remote", "musl"],
)
def test_cpu_native_builds_for_the_machines_vectors(opener):
    expected = bool(re.search(r" (avx2|asimddp)\b", Path("/proc/cpuinfo").read_text()))
    with opener() as portable, opener(cpu="native") as native:
        assert (has_vectors(portable), has_vectors(native)) == (0, expected)


@pytest.mark.parametrize(
    ("foreign", "processor", "expected"),
    [(AARCH64, "cortex-a53", 0), (AARCH64, "max", 1), (ARMV7, "cortex-a9", 0), (ARMV7, "cortex-a15", 1)],
)
def test_native_means_the_remote_processor(foreign, processor, expected):
    with over_exec(**foreign.options("-cpu", processor)) as target:
        assert has_vectors(target, flags=["-march=native"]) == expected


def test_a_new_worker_inherits_neither_earlier_data_nor_the_environment(load):
    secret = b"never to be seen again"
    with over_exec(f"env 'TOKEN={secret.decode()}'", memory=1 << 20) as target:
        module, x = load(target), np.frombuffer(secret.ljust(32) * 100, np.float32)
        module.add(a=x, b=np.zeros_like(x))
        module.globals["note"] = x[:64]
        assert secret in memory_of(module.process())
        with pytest.raises(ky.KernelCrash):
            module.crash()
        assert secret not in memory_of(module.process())


def memory_of(process):
    parts = []
    with open(f"/proc/{process}/mem", "rb", buffering=0) as memory:
        for line in Path(f"/proc/{process}/maps").read_text().splitlines():
            if line.split()[1] == "rw-p":
                begin, end = (int(address, 16) for address in line.split()[0].split("-"))
                parts.append(os.pread(memory.fileno(), end - begin, begin))
    return b"".join(parts)


def test_capture_replay_and_the_command_line_reach_a_remote_target(target, tmp_path, monkeypatch, kernyard):
    monkeypatch.setenv("KERNYARD_CACHE", cache.root())
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    matmul, a = target.load(ROOT / "examples/kernels.c").matmul, np.eye(3, dtype=np.float32)
    with ky.capture(tmp_path / "launches"):
        matmul.submit(a=a, b=target.array(2 * a)).result()
    [launch] = ky.read_capture(tmp_path / "launches")
    assert launch.outputs["c"].tolist() == (2 * a).tolist()
    with over_exec(**AARCH64.options()) as board:
        assert launch.replay(target=board).ok
    done = kernyard(
        "run", ROOT / "examples/kernels.c", "-k", "matmul", "m=2", "n=2", "k=2", "--on", "exec:env"
    )
    assert done.status == 0, done.err
    assert list(tmp_path.glob("kernyard-*/agent-*"))


@pytest.mark.parametrize("confine", [True, False])
def test_only_a_confined_worker_is_short_of_descriptors(confine, load):
    """On SGX hardware, whose worker is not confined, each enclave keeps one open."""
    with over_exec(confine=confine) as target:
        limits = resource.prlimit(load(target).process(), resource.RLIMIT_NOFILE)
    assert limits[0] == (32 if confine else resource.getrlimit(resource.RLIMIT_NOFILE)[1])
