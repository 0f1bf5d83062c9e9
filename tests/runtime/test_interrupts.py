"""A Ctrl-C at each point where Python could run a signal's handler, one after the other."""

import sys
from contextlib import suppress
from itertools import count, cycle
from pathlib import Path

import numpy as np
import pytest

import kernyard as ky

SOURCE = Path(__file__).with_name("stress.c")
# An interrupt may leave a file for the collector to close, or come within another library's finalizer.
pytestmark = pytest.mark.filterwarnings(
    "ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning"
)


def crash_and_restart(module):
    with suppress(ky.KernelCrash):
        module.crash()
    module.echo(1)


def use_a_struct(module):
    module.gather(module.new("total", terms=module.target.array(np.int32([1, 2])), weigh=abs))


def is_interrupted(step, module, point):
    """Raises at the start of a Python function, or the end of one in C, as a handler would."""
    points = count()

    def watch(frame, event, function):
        if event in ("call", "c_return") and next(points) == point:
            raise KeyboardInterrupt

    try:
        sys.setprofile(watch)
        step(module)
    except KeyboardInterrupt:
        pass
    finally:
        sys.setprofile(None)
    return next(points) > point


@pytest.mark.parametrize(
    "step",
    [lambda m: m.ask.measure(1), lambda m: m.echo.submit(1).result(), use_a_struct, crash_and_restart],
    ids=["measure", "submit", "struct", "crash"],
)
@pytest.mark.parametrize(("spec", "stride"), [("host", 1), ("sandbox", 2), ("exec:env", 3), ("cortex-m4", 5)])
def test_the_target_works_after_an_interrupt_at_any_point(spec, stride, step):
    if spec == "host" and step is crash_and_restart:
        step = lambda m: m.primes().read(4)  # noqa: E731
    with ky.load(SOURCE, spec, imports={"outside": lambda x: module.echo(x)}) as module:
        step(module)
        for order, point in zip(cycle((1, -1)), count(0, stride), strict=False):
            if not is_interrupted(step, module, point):
                break
            uses = [lambda: module.echo(1), lambda: module.ask.submit(0).result(30)]
            assert [use() for use in uses[::order]] == [1, 1]
            assert module.twice(x=module.target.array(np.int32([point]))).tolist() == [2 * point]
    assert point > 20
