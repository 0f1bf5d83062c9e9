"""Processes, descriptors and memory last as long as the target, and no longer."""

import ctypes
import gc
import os
import random
import select
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import kernyard as ky

CHILD = """
import os, sys, time, kernyard as ky
module = ky.load(b'''#include <stdio.h>
#include <unistd.h>
int process(void) { return getpid(); }
int one(void) { return 1; }
void spin(void) { printf("%d\\\\n", getpid()); for (;;) __asm__ volatile(""); }''', "sandbox")
"""


def start_child(script):
    return subprocess.Popen([sys.executable, "-c", CHILD + script], stdout=subprocess.PIPE, text=True)


def handle_of(process):
    """os.pidfd_open, which some builds of Python lack."""
    handle = ctypes.CDLL(None).syscall(434, process, 0)
    assert handle >= 0
    return handle


def ends(process_handle):
    try:
        return bool(select.select([process_handle], [], [], 20)[0])
    finally:
        os.close(process_handle)


def test_ctrl_c_interrupts_a_running_kernel():
    script = "try: module.spin()\nexcept KeyboardInterrupt: print(module.one(), module.target.generation)"
    with start_child(script) as child:
        worker = handle_of(int(child.stdout.readline()))
        child.send_signal(signal.SIGINT)
        assert child.stdout.read() == "1 1\n"
    assert ends(worker)


@pytest.mark.parametrize("wait", ["module.one()", "future.result()"])
def test_ctrl_c_interrupts_a_submitted_kernel(wait):
    script = f"""
try:
    with module.target:
        future = module.spin.submit()
        {wait}
except KeyboardInterrupt: print(type(future.exception()).__name__)"""
    with start_child(script) as child:
        child.stdout.readline()
        child.send_signal(signal.SIGINT)
        assert child.stdout.read() == "KernelCrash\n"


def test_the_worker_dies_with_its_parent_even_if_a_forked_child_lives_on():
    script = "if not os.fork(): sys.stdin.read(); os._exit(0)\nmodule.spin()"
    command = [sys.executable, "-c", CHILD + script]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        worker = handle_of(int(child.stdout.readline()))
        child.kill()
        assert ends(worker)


def test_a_forked_child_is_refused_and_leaves_the_parents_target_alone():
    script = """
if not os.fork():
    try: module.one()
    except ky.TargetError as error: print(error)
    sys.exit()
os.wait()
print(module.one(), module.target.generation)"""
    with start_child(script) as child:
        refusal, outcome = child.stdout.read().splitlines()
    assert "forked" in refusal
    assert outcome == "1 0"


def test_the_worker_outlives_the_thread_that_started_it(load_rogue):
    with ThreadPoolExecutor(1) as pool:
        rogue = pool.submit(lambda: load_rogue(ky.connect("sandbox"))).result()
    worker = rogue.process()
    time.sleep(0.05)
    assert rogue.process() == worker
    handle = handle_of(worker)
    del rogue, pool
    gc.collect()
    assert ends(handle)


def test_an_idle_sandbox_is_never_scheduled(rogue):
    worker = Path(f"/proc/{rogue.process()}")
    agent = Path("/proc") / (worker / "stat").read_text().rpartition(")")[2].split()[1]

    def runs():
        return [(process / "status").read_text().partition("voluntary")[2] for process in (worker, agent)]

    while "State:\tS" not in (worker / "status").read_text():
        time.sleep(0.01)
    time.sleep(0.05)
    before = runs()
    time.sleep(0.2)
    assert runs() == before


def test_threads_that_share_a_target_get_only_their_own_faults(rogue):
    def work(seed):
        a = np.full(100, seed, np.float32)
        for turn in range(100):
            if seed == 0 and turn % 10 == 0:
                with pytest.raises(ky.KernelCrash):
                    rogue.aborts(x=np.zeros(1, np.int32))
            assert (rogue.add(a=a, b=a) == 2 * seed).all()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert rogue.target.generation == 10


def resources():
    gc.collect()
    tasks = Path("/proc/self/task").iterdir()
    children = sum(len((task / "children").read_text().split()) for task in tasks if task.exists())
    mappings = Path("/proc/self/maps").read_text().count("memfd:kernyard")
    return children, len(os.listdir("/proc/self/fd")), mappings


def test_a_soak_of_good_and_bad_calls_leaks_nothing(load_rogue):
    faults = ["null_write", "aborts", "exits", "traps", "forks", "opens", "writes_before", "opens_socket"]
    rng, x = random.Random(1), np.zeros(5, np.int32)
    at_start = resources()
    with ky.connect("sandbox", timeout=20) as target:
        rogue = load_rogue(target)
        for turn in range(10_000):
            if turn == 1000:
                rogue.process()
                early, blocks = resources(), sys.getallocatedblocks()
            if rng.random() < 0.05:
                with pytest.raises(ky.KernelError):
                    rogue[rng.choice(faults)](x=x)
            else:
                a = np.full(rng.randrange(200), turn, np.float32)
                b = target.array(a) if turn % 50 == 0 else a
                assert (rogue.add(a=a, b=b) == 2 * turn).all()
        rogue.process()
        assert resources() == early
        assert sys.getallocatedblocks() - blocks < 500  # there were about 450 restarts
        agent = target._session.backend._agent[0].pid
        assert len(Path(f"/proc/{agent}/task/{agent}/children").read_text().split()) == 1
        assert len(os.listdir(f"/proc/{agent}/fd")) < 12
    assert not x.any()
    assert resources() == at_start


def test_a_process_without_free_descriptors_gets_a_target_error():
    script = """
import resource
for spec in ("sandbox", "exec:env", "cortex-m4"): ky.connect(spec).close()
limits = resource.getrlimit(resource.RLIMIT_NOFILE)
for room in range(3, 16):
    resource.setrlimit(resource.RLIMIT_NOFILE, (room, limits[1]))
    for spec in ("sandbox", "exec:env", "cortex-m4"):
        try: ky.connect(spec).close()
        except ky.Error: refused = True
resource.setrlimit(resource.RLIMIT_NOFILE, limits)
print(refused, module.one())"""
    with start_child(script) as child:
        assert child.stdout.read() == "True 1\n"
