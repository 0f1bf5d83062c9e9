from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import kernyard as ky
from kernyard.checking.candidates import make_candidate
from kernyard.checking.tuning import make_variants

SOURCE = """#include <unistd.h>
#include "unit.h"
#ifndef STEP
#define STEP 5
#endif
int sum(int n, const int x[n]) {
    int total = 0;
    for (int i = 0; i + STEP <= n; i += STEP)
        for (int j = 0; j < STEP; j++) total += x[i + j] * UNIT;
    return total;
}
int step(void) { return STEP; }
int is_optimised(void) {
#ifdef __OPTIMIZE__
    return 1;
#endif
    return 0;
}
"""


@pytest.fixture
def source(project, monkeypatch):
    monkeypatch.chdir(project.directory)
    project.write("source/unit.h", "#define UNIT 1")
    return project.write("source/sum.c", "\ufeff" + SOURCE.replace("\n", "\r\n"))


def tune(source, **options):
    with ThreadPoolExecutor(1) as executor:
        return ky.tune(
            source, against=lambda x: x.sum(), kernel="sum", arguments={"n": 12}, executor=executor, **options
        )


def test_the_best_come_first_the_wrong_last_and_the_winner_is_a_file(source):
    verdicts = tune(source, vary={"STEP": [5, 2, 3]}, output="best.c")
    assert [verdict.ok for verdict in verdicts] == [True, True, False]
    assert verdicts[0].cost.seconds <= verdicts[1].cost.seconds and verdicts[2].variant == {"STEP": 5}
    assert ky.load("best.c").step() == verdicts[0].variant["STEP"]


def test_an_object_keeps_the_winners_flags_and_swap_takes_it(source):
    [best] = tune(source, vary={"STEP": [1], "flags": ["-O0 -fwrapv"]}, output="best.o")
    assert best.name == "STEP=1 -O0 -fwrapv" and ky.load("best.o").is_optimised() == 0
    module, x = ky.load(source), np.ones(3, np.int32)
    with ky.swap("sum", "best.o"):
        assert module.sum(3, x) == 3
    assert module.sum(3, x) == 0


def test_a_budget_samples_a_grid_that_is_too_large_to_list():
    base = make_candidate(b"A B C D E F G H I J", {})
    vary = dict.fromkeys("ABCDEFGHIJ", range(100))
    names = [[each.name for each in make_variants(base, vary, 50, seed)] for seed in (1, 1, 2)]
    assert len(set(names[0])) == 50 and names[0] == names[1] != names[2]
    with pytest.raises(ky.ArgumentError, match="give a budget"):
        make_variants(base, vary, None, 0)


def test_a_budget_of_time_stops_the_search(source):
    assert len(tune(source, vary={"STEP": range(1, 1000)}, budget="0s")) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"vary": {"STPE": [1]}}, "does not use the macro STPE"),
        ({"vary": {"UNIT": [1]}}, "#ifndef UNIT"),
        ({"vary": {}}, "nothing to vary"),
        ({"budget": "soon"}, "number of variants"),
        ({"output": "source/sum.c"}, "would overwrite"),
        ({"output": "best.txt"}, "must end in"),
    ],
)
def test_a_search_that_could_not_work_is_refused(source, options, message):
    with pytest.raises(ky.ArgumentError, match=message):
        tune(source, **{"vary": {"STEP": [1]}, **options})
