"""Threads, signals, closes and exits: nothing hangs, and nothing ends the interpreter."""

import concurrent.futures
import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import kernyard as ky

HERE = Path(__file__).parent
ISOLATED = ["sandbox", "exec:env", "cortex-m4"]
HOLDS = b"""
#include <stdio.h>
#include <unistd.h>
static int data = 7;
struct source { const int *value; };
int *where(void) { return &data; }
static void hold(volatile int *flags) { flags[0] = 1; while (!flags[1]) usleep(100); }
int late(volatile int flags[2], const int *p) { hold(flags); return *p; }
int later(volatile int flags[2], struct source *s) { const int *p = s->value; hold(flags); return *p; }
void ky_fini(void) { data = 0; }
"""


def load(spec, outside=abs):
    return ky.load(HERE / "stress.c", spec, imports={"outside": outside})


def run(script, spec):
    head = f"""import os, signal, sys, threading, time, kernyard as ky
module = ky.load({str(HERE / "stress.c")!r}, {spec!r}, imports={{"outside": abs}})\n"""
    done = subprocess.run([sys.executable, "-c", head + script], capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_threads_mix_every_operation_with_crashes_interrupts_and_closes():
    operations = "40000"
    done = subprocess.run([sys.executable, HERE / "stress.py", operations], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    counts = json.loads(done.stdout)
    assert sum(counts.values()) == int(operations)
    assert counts.pop("errors after a disturbance") < int(operations) / 5
    assert len(counts) == 17
    assert min(counts.values()) >= 10


@pytest.mark.parametrize("spec", ISOLATED)
@pytest.mark.parametrize("wait", [lambda f: f.result(), lambda f: concurrent.futures.wait([f])])
def test_an_import_that_waits_for_its_own_target_is_an_error(spec, wait):
    with load(spec, lambda x: wait(module.echo.submit(x))) as module:
        for ask in (module.ask, lambda x: module.ask.submit(x).result()):
            with pytest.raises(ky.TargetError, match="could never end"):
                ask(1)
        assert (module.echo.submit(2).result(), module.target.generation) == (2, 0)


@pytest.mark.parametrize("spec", ["host", "sandbox"])
def test_a_futures_callback_that_waits_for_a_later_call_is_an_error(spec):
    outcome, may_end = concurrent.futures.Future(), threading.Event()

    def wait_for_another(_):
        try:
            module.echo.submit(1).result()
        except ky.TargetError as error:
            outcome.set_result(str(error))

    with load(spec, lambda x: may_end.wait()) as module:
        module.ask.submit(1).add_done_callback(wait_for_another)
        may_end.set()
        assert "could never end" in outcome.result(60)


def test_imports_that_wait_for_each_others_targets_are_an_error():
    both_inside = threading.Barrier(2)

    def cross(other):
        both_inside.wait()
        return modules[other].echo(5)

    modules = [load("sandbox", cross) for _ in range(2)]
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        futures = [pool.submit(modules[i].ask, 1 - i) for i in range(2)]
    errors = [future.exception() for future in futures if future.exception() or future.result() != 6]
    assert errors
    assert all("could never begin" in str(error) for error in errors)
    assert [module.echo(1) for module in modules] == [1, 1]


def test_an_import_waits_for_what_was_submitted_to_another_target():
    with load("sandbox", lambda x: threading.Event().wait(0.2) + x) as other:
        result = other.target.empty(1, "i4")

        def outside(x):
            other.ask.submit(0)
            other.twice.submit(1, np.int32([x]), result)
            return int(result.numpy()[0])

        assert load("host", outside).ask(20) == 41


@pytest.mark.parametrize("spec", ["host", *ISOLATED])
@pytest.mark.parametrize("work", ["module.hang", "lambda: module.hang.submit().result()"])
def test_a_daemon_thread_in_a_kernel_does_not_hold_up_exit(spec, work):
    assert run(f"threading.Thread(target={work}, daemon=True).start(); time.sleep(0.1)", spec) == ""


@pytest.mark.parametrize("spec", ISOLATED)
def test_a_signals_handler_cannot_break_into_a_call_but_may_close_the_target(spec):
    script = """
def handle(*_):
    try: module.echo(1)
    except ky.TargetError as error: print("handler" in str(error))
    module.target.close()
    sys.exit()
signal.signal(signal.SIGALRM, handle); signal.setitimer(signal.ITIMER_REAL, 0.1); module.hang()"""
    assert run(script, spec) == "True\n"


@pytest.mark.parametrize("spec", ISOLATED)
def test_ctrl_c_reaches_a_submitted_kernel(spec):
    script = """
signal.signal(signal.SIGALRM, signal.default_int_handler); signal.setitimer(signal.ITIMER_REAL, 0.3)
future = module.hang.submit()
try: module.echo(1)
except KeyboardInterrupt: print(isinstance(future.exception(), ky.KernelError), module.echo(2))"""
    assert run(script, spec) == "True 2\n"


def test_a_forked_child_does_not_wait_for_its_parents_calls():
    script = """
may_end = threading.Event()
future = module.back.submit(lambda x: may_end.wait(), 0)
if not os.fork():
    try: future.result()
    except ky.TargetError: print(module.echo.submit(3).result(), flush=True)
    os._exit(0)
os.wait(); may_end.set(); print(future.result())"""
    assert run("import warnings; warnings.simplefilter('ignore')" + script, "host") == "3\n2\n"


def during(kernel, argument, action):
    """The kernel's result, if the action comes while it runs."""
    flags = np.zeros(2, np.int32)
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        future = pool.submit(kernel, flags, argument)
        while not flags[0]:
            os.sched_yield()
        action()
        flags[1] = 1
        return future.result()


@pytest.mark.parametrize("how", [lambda k: k, lambda k: lambda *a: k.measure(*a).result])
def test_a_call_on_host_holds_what_its_arguments_point_to(how):
    reader, owner = ky.load(HOLDS), ky.load(HOLDS)
    assert during(how(reader.late), owner.where(), owner.close) == 7
    large = np.full(1 << 24, 9, np.int32)  # its memory goes back to the system when it is freed
    source = reader.new("source", value=reader.target.array(large))
    reader.later(np.int32([0, 1]), source)

    def replace():
        source.value = None
        reader.target.empty(1, "i4")

    assert during(how(reader.later), source, replace) == 9
