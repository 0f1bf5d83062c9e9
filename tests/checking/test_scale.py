import json
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

import pytest
from support.system import missing, require_program

import kernyard as ky
from kernyard.checking.candidates import make_candidate, pack, unpack
from kernyard.checking.target import owning_machine, sharing_machine

ADD = "int add(int n, const int x[n]) { return x[0] + %d; }"
SOURCES = [(ADD % number).encode() for number in (1, 2, 1, 3)]
OPTIONS = {"against": SOURCES[0], "arguments": {"n": 1}}
REASONS = ["correct", "wrong", "correct", "wrong"]


class Counting(ThreadPoolExecutor):
    """Counts the candidates that it is given, and is interrupted at one of them."""

    def __init__(self, interrupt_at=None):
        super().__init__(1)
        self.examined, self._interrupt_at = 0, interrupt_at

    def submit(self, function, *arguments):
        self.examined += function.__name__ == "examine"
        if self.examined == self._interrupt_at:
            raise KeyboardInterrupt
        return super().submit(function, *arguments)


def test_an_interrupted_run_resumes_with_its_seed_and_a_finished_one_does_not(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sources = [(ADD % number).encode() for number in range(6)]
    with pytest.raises(KeyboardInterrupt), Counting(interrupt_at=5) as executor:
        ky.check(sources, executor=executor, **OPTIONS)
    runs = []
    for _ in range(2):
        with Counting() as executor:
            runs.append((ky.check(sources, executor=executor, rank=False, **OPTIONS), executor.examined))
    (resumed, examined), (fresh, examined_afresh) = runs
    assert examined <= 3 and examined_afresh == 6 and resumed[0].seed != fresh[0].seed
    with Counting() as executor:
        assert ky.check(sources, executor=executor, rank=False, seed=resumed[0].seed, **OPTIONS) == resumed


def test_kept_results_serve_only_what_has_not_changed(project):
    header = project.write("step.h", "#define STEP 1")
    paths = [
        project.write("a.c", '#include "step.h"\n' + ADD.replace("%d", "STEP")),
        project.write("b.c", ADD % 1),
    ]
    results = project.directory / "results.jsonl"

    def run(**options):
        with Counting() as executor:
            verdicts = ky.check(paths, executor=executor, results=results, **{**OPTIONS, **options})
        return verdicts, executor.examined

    first, _ = run()
    results.write_bytes(results.read_bytes() + b'{"key": "cut sh')
    assert run() == (first, 0)
    header.write_text("#define STEP 2")
    verdicts, examined = run(rank=False)
    assert ([verdict.ok for verdict in verdicts], examined) == ([False, True], 1)
    assert run(against=SOURCES[1], rank=False)[1] == 2
    with pytest.raises(ky.ArgumentError, match="something else than results"):
        ky.check(paths, results=header, **OPTIONS)
    assert header.read_text() == "#define STEP 2"


def test_a_new_candidate_in_a_file_of_results_meets_new_inputs(quick, tmp_path):
    def run(sources, seed=None):
        return quick(sources, results=tmp_path / "kept", seed=seed, **OPTIONS)

    [first] = run(SOURCES[:1])
    old, new = run(SOURCES[:2])
    assert old == first and new.seed != first.seed and run(SOURCES[:2]) == [old, new]
    assert run(SOURCES[3:])[0].seed not in (first.seed, new.seed)
    assert [verdict.seed for verdict in run(SOURCES[:2], seed=new.seed)] == [new.seed] * 2


def test_the_standard_process_pool_works():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        assert [verdict.reason for verdict in ky.check(SOURCES, executor=executor, **OPTIONS)] == REASONS


def test_a_process_of_the_default_pool_may_be_killed():
    def children():
        return {
            int(n) for path in Path("/proc/self/task").glob("*/children") for n in path.read_text().split()
        }

    def kill_them(stage, done, total):
        if (stage, done) == ("checking", 1):
            killed.extend(children() - others)
            for child in killed:
                os.kill(child, signal.SIGKILL)

    others, killed = children(), []
    verdicts = ky.check(SOURCES, jobs=1, rank=False, progress=kill_them, **OPTIONS)
    assert killed and [verdict.reason for verdict in verdicts] == REASONS
    assert children() <= others


def test_an_open_target_is_restarted_for_each_candidate():
    with ky.connect("sandbox") as target:
        verdicts = ky.check([*SOURCES, "absent.c"], target=target, rank=False, **OPTIONS)
        assert [verdict.reason for verdict in verdicts] == [*REASONS, "does not build"]
        assert target.generation >= len(SOURCES)


def test_nothing_is_built_while_something_is_timed():
    has_built = threading.Event()

    def build():
        with sharing_machine():
            has_built.set()

    with owning_machine():
        (thread := threading.Thread(target=build)).start()
        assert not has_built.wait(0.2)
    thread.join()
    assert has_built.is_set()


def test_a_candidate_travels_with_its_headers(project):
    project.write("files/shared/step.h", "#define STEP 5")
    project.write("files/own/own.h", "#include <step.h>")
    path = project.write("files/own/add.c", '#include "own.h"\n' + ADD.replace("%d", "STEP"))
    bundle = pack(make_candidate(path, {"include": [project.directory / "files/shared"]}).code)
    shutil.rmtree(project.directory / "files")
    request, _ = unpack(bundle)
    assert ky.load(request.files, include=request.include).add(1, memoryview(bytes(4)).cast("i")) == 5


def test_on_a_ray_cluster_that_loses_a_node_every_candidate_gets_one_verdict(tmp_path):
    """The cluster has a network of its own, with loopback alone, and ends with its process namespace."""
    if not find_spec("ray"):
        missing("needs Ray; install the extra [ray]")
    unshare, ip = require_program("unshare", "util-linux"), require_program("ip", "iproute2")
    apart = [unshare, "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    if subprocess.run([*apart, "true"], capture_output=True).returncode:
        missing("needs user namespaces")
    script = Path(__file__).with_name("on_a_cluster.py")
    done = subprocess.run(
        [*apart, sys.executable, script, ip, tmp_path], capture_output=True, text=True, timeout=240
    )
    assert done.returncode == 0, done.stderr[-3000:]
    found = json.loads((tmp_path / "found.json").read_text())
    assert found["reasons"] == ["wrong" if number % 5 == 4 else "correct" for number in range(20)]
    assert found["ranked"] == 16 and found["progress"] == list(range(21))
    assert sorted(found["stored"]) == sorted(f"candidate {number}" for number in range(20))
    assert found["lost tasks"] >= 1 and found["nodes"] == [False, True]
    assert "the last node with cortex-m0 has left the Ray cluster" in found["board gone"]
    assert found["boards taken"] == 1
    assert "no node has the board" in found["absent board"]


def test_tasks_that_are_always_lost_cost_no_other_verdict():
    class Losing(ThreadPoolExecutor):
        def submit(self, function, *arguments):
            is_second = function.__name__ == "examine" and SOURCES[1] in arguments[1].request.files
            return super().submit(
                *([os.close, -1] if is_second or function.__name__ == "race" else [function, *arguments])
            )

    with Losing(1) as executor, pytest.warns(UserWarning, match="not ranked"):
        verdicts = ky.check(SOURCES, executor=executor, **OPTIONS)
    assert [verdict.reason for verdict in verdicts] == ["correct", "failed", "correct", "wrong"]
