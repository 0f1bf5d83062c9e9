"""Threads that do everything at once to shared targets: `python stress.py OPERATIONS [SEED [SPEC...]]`.

Each operation must give the right result. It may raise a kernyard Error instead, but only if a crash,
a time-out, an interrupt or a close has come to its target since the things that it uses were made.
The seed fixes what each thread does, though not how the threads interleave. It prints counts as JSON.
"""

import faulthandler
import json
import os
import random
import signal
import sys
import tempfile
import threading
import traceback
import warnings
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

import kernyard as ky

SOURCE = Path(__file__).with_suffix(".c")
SPECS = ["host", "sandbox", "exec:env", "cortex-m4"]
THREADS = 4
STUCK_SECONDS = 120


class Site:
    """A target and its module, which are replaced now and then."""

    def __init__(self, spec):
        self.spec, self.begun, self.ended = spec, 0, 0
        self.counting, self.replacing, self.capturing = threading.Lock(), threading.Lock(), threading.Lock()
        self.module = self.load(ky.connect(spec))

    def load(self, target):
        loaded = []
        loaded.append(target.load(SOURCE, imports={"outside": lambda x: loaded[0].echo(x) * 2}))
        return loaded[0]

    @contextmanager
    def disturbed(self):
        with self.counting:
            self.begun += 1
        try:
            yield
        finally:
            with self.counting:
                self.ended += 1


class Actor:
    """One thread's operations on one site, and what it keeps there."""

    def __init__(self, site, number, rng):
        self.site, self.own, self.rng = site, f"own{number}", rng
        self.kept = {}  # by name: the count of disturbances before it was made, its module, and itself

    def perform(self, name):
        """Whether it gave its result."""
        self.since, self.module, self.x = self.site.ended, self.site.module, self.rng.randrange(1, 1 << 20)
        try:
            getattr(self, name)(self.module, self.x)
        except ky.Error:
            self.kept.clear()
            if not self.was_disturbed():
                raise
            return False
        return True

    def was_disturbed(self):
        return self.site.begun != self.since

    def keep(self, name, make):
        if name not in self.kept or self.rng.random() < 0.1:
            self.kept[name] = self.since, self.module, make()
        self.since, module, thing = self.kept[name]
        return module, thing

    def call(self, module, x):
        assert module.echo(x) == x

    def arrays(self, module, x):
        terms = np.arange(x, x + x % 40, dtype=np.int32)[:: 1 + x % 2]
        assert (module.twice(x=terms) == 2 * terms).all()

    def text(self, module, x):
        assert module.word() == "steady"

    def measure(self, module, x):
        assert module.echo.measure(x).result == x

    def submit(self, module, x):
        futures = [module.echo.submit(x + i) for i in range(1 + x % 4)]
        if x % 3 == 0 and futures[-1].cancel():
            futures.pop()
        assert [future.result() for future in futures] == list(range(x, x + len(futures)))

    def buffers(self, module, x):
        module, (source, result) = self.keep("buffers", lambda: [module.target.empty(3, "i4") for _ in "xy"])
        source.write(np.int32([x, 1, 2]))
        future = module.twice.submit(3, source, result)
        seen = result.numpy().tolist()  # it waits its turn
        future.result()
        assert seen == [2 * x, 2, 4]

    def structs(self, module, x):
        module, total = self.keep("total", lambda: module.new("total"))
        total.terms, total.weigh = module.target.array([x, 5], "i4"), abs
        assert (module.gather(total), total.sum) == (x + 5, x + 5)

    def pointers(self, module, x):
        module, primes = self.keep("primes", module.primes)
        assert (primes.read(4).tolist(), module.third(primes)) == ([2, 3, 5, 7], 5)

    def globals(self, module, x):
        module.globals[self.own] = [x] * 4
        seen = module.globals[self.own].tolist()
        assert seen == [x] * 4 or (seen == [0] * 4 and self.was_disturbed())

    def callback(self, module, x):
        assert module.back(lambda y: y + x, 1) == x + 2

    def nested(self, module, x):
        assert (module.ask(x) if x % 2 else module.ask.submit(x).result()) == 2 * x + 1

    def failure(self, module, x):
        if x % 2:
            must_raise(ZeroDivisionError, "division", lambda: module.back(lambda y: 1 // y, 0))
        else:
            must_raise(ky.KernelError, "refused", module.refuse)

    def capture(self, module, x):
        with self.site.capturing, tempfile.TemporaryDirectory() as folder:
            with ky.capture(folder, module.captured):
                assert module.captured(x=np.int32([1, x])) == x + 2
            [launch] = ky.read_capture(folder)
            assert (launch.inputs["x"].tolist(), launch.result) == ([1, x], x + 2)

    def crash(self, module, x):
        if module.target.capabilities.survives_crash:
            with self.site.disturbed():
                must_raise(
                    ky.KernelCrash, "crash", module.crash if x % 2 else lambda: module.crash.submit().result()
                )

    def time_out(self, module, x):
        if module.target.capabilities.survives_crash:
            with self.site.disturbed():
                must_raise(ky.KernelTimeout, "hang", module.hang.options(timeout=0.005))

    def close(self, module, x):
        site = self.site
        with site.replacing, site.disturbed():
            module = site.module
            (module.close if x % 4 else module.target.close)()
            while site.module is module:
                with suppress(ky.KernelError, ky.TargetError):  # another thread's interrupt may hit the load
                    site.module = site.load(module.target if x % 4 else ky.connect(site.spec))
        must_raise(ky.TargetError, "closed", lambda: module.echo(1))

    def interrupt(self, module, x):
        """On the main thread: other operations, until a signal's handler raises somewhere in one."""
        with self.site.disturbed(), suppress(KeyboardInterrupt):
            try:  # it comes again, in case some library's finalizer swallows it
                signal.setitimer(signal.ITIMER_REAL, self.rng.uniform(1e-5, 2e-3), 1.0)
                while True:
                    with suppress(ky.Error):
                        if self.rng.random() < 0.05 and module.target.capabilities.survives_crash:
                            self.rng.choice([module.crash, module.hang])()
                        getattr(self, self.rng.choice(PLAIN))(module, x)
            finally:
                signal.setitimer(signal.ITIMER_REAL, 0)
        self.kept.clear()


def must_raise(kind, text, function):
    try:
        function()
    except kind as error:
        if text not in error.args[0]:
            raise
    else:
        raise AssertionError(f"no {kind.__name__}")


PLAIN = "call arrays text measure submit buffers structs pointers globals callback nested failure".split()
RARE = {"capture": 2, "crash": 4, "time_out": 1, "close": 1, "interrupt": 16}


def run(sites, number, seed, count, counts):
    rng = random.Random(seed * THREADS + number)
    actors = [Actor(site, number, rng) for site in sites]
    weights = dict.fromkeys(PLAIN, 40) | RARE | ({"interrupt": 0} if number else {})
    try:
        for i, name in enumerate(rng.choices(list(weights), list(weights.values()), k=count)):
            actor = actors[i // 50 % len(actors) if rng.random() < 0.9 else rng.randrange(len(actors))]
            counts[name if actor.perform(name) else "errors after a disturbance"] += 1
            if i % 100 == 0:
                faulthandler.dump_traceback_later(STUCK_SECONDS, exit=True)
    except BaseException:
        print(f"{name} on {actor.site.spec}:", file=sys.stderr)
        traceback.print_exc()
        os._exit(1)


def main(operations, seed=1, *specs):
    faulthandler.enable()
    warnings.simplefilter("error")
    warnings.simplefilter(
        "ignore", ResourceWarning
    )  # an interrupt may leave a file for the collector to close
    sys.unraisablehook = lambda e: e.exc_type is KeyboardInterrupt or sys.__unraisablehook__(e)
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    sys.setswitchinterval(2e-5)
    sites, counts = [Site(spec) for spec in specs or SPECS], [Counter() for _ in range(THREADS)]
    jobs = [
        (sites, number, int(seed), int(operations) // THREADS, counts[number]) for number in range(THREADS)
    ]
    threads = [threading.Thread(target=run, args=job) for job in jobs[1:]]
    for thread in threads:
        thread.start()
    run(*jobs[0])
    for thread in threads:
        thread.join()
    for site in sites:
        actor = Actor(site, 0, random.Random(0))
        assert all(actor.perform(name) for name in PLAIN)
        site.module.target.close()
    print(json.dumps(dict(sorted(sum(counts, Counter()).items()))))


if __name__ == "__main__":
    main(*sys.argv[1:])
