"""What only `host` has to get right: the interpreter lives in the same process."""

import gc
import os
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import kernyard as ky

SOURCE = b"""
#define _GNU_SOURCE
#include <kernyard.h>
#include <sched.h>
#include <stdio.h>
#include <unistd.h>
static void note(int id, int count, void *threads) { ((int *)threads)[id] = gettid(); }
void threads(int32_t ids[8]) { ky_parallel(note, ids); }
static void note_cpus(int id, int count, void *counts) {
    cpu_set_t set;
    sched_getaffinity(0, sizeof set, &set);
    ((int *)counts)[id] = CPU_COUNT(&set);
}
void cpus(int32_t counts[8]) { ky_parallel(note_cpus, counts); }
static void say(int id, int count, void *unused) { printf("%d", id); }
void chorus(void) { ky_parallel(say, 0); }
static int data = 7;
int *where(void) { return &data; }
void ky_fini(void) { puts("fini"); }
int hold(volatile int32_t flags[2]) { flags[0] = 1; while (!flags[1]) usleep(100); return data; }
"""


def run(script):
    head = f"import os, sys, numpy as np, kernyard as ky\nSOURCE = {SOURCE!r}\n"
    done = subprocess.run(
        [sys.executable, "-Wignore:This process", "-c", head + script],
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_the_gil_is_released_unless_it_is_to_be_kept():
    check = ky.load(b"int held(int (*check)(void)) { return check(); }", imports={}).held
    finder = ky.load(
        b"#define _GNU_SOURCE\n#include <dlfcn.h>\n"
        b'int held(void) { return ((int (*)(void))dlsym(RTLD_DEFAULT, "PyGILState_Check"))(); }'
    )
    assert (finder.held(), finder.held.options(release_gil=False)()) == (0, 1)
    assert check.options(release_gil=False)(lambda: 5) == 5


def test_keeping_the_gil_cannot_deadlock_threads_that_print(capsys):
    with ky.load(SOURCE, threads=3) as module:
        module.chorus.options(release_gil=False)()
    assert sorted(capsys.readouterr().out[:3]) == ["0", "1", "2"]


def test_the_group_is_bounded_reused_and_not_pinned():
    with ky.load(SOURCE, threads=4) as module:
        first, second, counts = np.zeros((3, 8), np.int32)
        module.threads(first), module.threads(second), module.cpus(counts)
    assert len(set(first[:4])) == 4
    assert set(first) == set(second) == {*first[:4], 0}
    assert counts[:4].tolist() == [len(os.sched_getaffinity(0))] * 4
    assert ky.connect().threads == len(os.sched_getaffinity(0))


def test_the_group_and_submit_work_after_fork():
    script = """
module, ids = ky.load(SOURCE, threads=3), np.zeros(8, np.int32)
module.threads.submit(ids).result()
if not os.fork():
    before = set(ids[:3])
    module.threads.submit(ids).result()
    os._exit(len(set(ids[:3]) - before))
print(os.waitstatus_to_exitcode(os.wait()[1]))"""
    assert run(script) == "3\nfini\n"


def test_closing_during_a_call_waits_for_it_to_end(capsys):
    module, flags, results = ky.load(SOURCE), np.zeros(2, np.int32), []
    caller = threading.Thread(target=lambda: results.append(module.hold(flags)))
    caller.start()
    while not flags[0]:
        os.sched_yield()
    module.close()
    assert capsys.readouterr().out == ""
    flags[1] = 1
    caller.join()
    assert (results, capsys.readouterr().out) == ([7], "fini\n")


def test_an_import_may_close_its_own_module():
    module = ky.load(
        b"void leave(void); int f(void) { leave(); return 3; }", imports={"leave": lambda: module.close()}
    )
    assert module.f() == 3
    with pytest.raises(ky.TargetError, match="closed"):
        module.f()


def test_a_pointer_keeps_its_module_until_that_is_closed():
    reader = ky.load(b"int get(const int *p) { return *p; }")
    pointer = ky.load(SOURCE).where()
    gc.collect()
    assert reader.get(pointer) == 7
    with ky.load(SOURCE) as module:
        pointer = module.where()
    with pytest.raises(ky.TargetError, match="module was closed"):
        reader.get(pointer)


def test_forgotten_modules_are_unloaded():
    def mapped():
        gc.collect()
        return Path("/proc/self/maps").read_text().count("module.so")

    source = b"int f(void) { return 1; }"
    with ky.connect() as target:
        before = mapped()
        for _ in range(10):
            assert ky.load(source).f() == target.load(source).f() == 1
        gc.collect()
        target.load(source).close()
        assert mapped() <= before


def test_at_exit_submitted_calls_finish_and_ky_fini_runs():
    assert (
        run("module = ky.load(SOURCE, threads=1)\nfor _ in range(3): module.chorus.submit()") == "000fini\n"
    )


def test_a_buffer_of_another_target_is_refused():
    with ky.connect("sandbox") as other, pytest.raises(ky.ArgumentError, match=r"another target \(sandbox\)"):
        ky.load(b"void f(float *x) {}").f(other.empty(1, np.float32))


FORKS_WITH_OPENMP = """
import signal
team = ky.load(b'''%s
int team(void) { int n = 0; _Pragma("omp parallel num_threads(2) reduction(+:n)") n += ++calls; return n; }
''', flags=["-fopenmp"]).team
def in_a_child():
    if not os.fork():
        signal.alarm(30)
        try: print(team(), flush=True)
        except ky.TargetError as error: print("refused" * ("forked" in str(error)), flush=True)
        os._exit(0)
    assert os.wait()[1] == 0
in_a_child(); print(team(), flush=True); in_a_child(); print(team())
"""


def test_openmp_works_in_a_forked_child():
    assert run(FORKS_WITH_OPENMP % "#define calls (int){0}").split() == ["2"] * 4


def test_a_forked_child_refuses_openmp_rather_than_cost_the_parent_its_threads_variables():
    assert run(FORKS_WITH_OPENMP % "static _Thread_local int calls;").split() == ["2", "2", "refused", "4"]


def test_an_error_on_a_kernels_own_thread_fails_every_call_that_it_may_belong_to():
    module = ky.load(b"""#include <kernyard.h>
    #include <pthread.h>
    static void *fail(void *unused) { ky_error("bad row"); return 0; }
    void nothing(void) {}
    void work(void (*meanwhile)(void)) {
        pthread_t thread;
        pthread_create(&thread, 0, fail, 0), pthread_join(thread, 0), meanwhile();
    }""")

    def meanwhile():
        with pytest.raises(ky.KernelError, match="bad row"):
            module.nothing()

    with pytest.raises(ky.KernelError, match=r"^work: .*bad row"):
        module.work(meanwhile)
    module.nothing()
