import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import kernyard as ky
from kernyard.checking.candidates import make_candidate
from kernyard.checking.tuning import make_variants, read_condition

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


def test_a_source_keeps_the_macros_of_the_winners_flags(source):
    vary = {"STEP": [5], "flags": ["-Wall -D STEP=3", "-DSTEP=7"]}
    assert tune(source, vary=vary, output="best.c", rounds=1)[0].variant["flags"] == "-Wall -D STEP=3"
    assert ky.load("best.c", flags=["-Werror"]).step() == 3


def test_an_object_is_built_for_the_target_that_it_won_on(source):
    source.write_text(SOURCE.replace("#include <unistd.h>", ""))
    tune(source, vary={"STEP": [3], "flags": ["-O0"]}, output="best.o", target="cortex-m4")
    module = ky.load("best.o", "cortex-m4")
    assert (module.step(), module.is_optimised()) == (3, 0)


def test_a_file_that_is_edited_during_the_search_wins_nothing(source):
    def edit(stage, done, total):
        if (stage, done) == ("checking", 1):
            source.write_text(SOURCE.replace("total = 0", "total = 1"))

    [verdict] = tune(source, vary={"STEP": [1]}, output="best.c", progress=edit)
    assert "was edited" in verdict.message and not verdict.ok and not Path("best.c").exists()


def test_where_leaves_variants_out(source):
    verdicts = tune(source, vary={"STEP": ["1", 4, "0x5", 6]}, where="STEP > 1 && n % STEP == 0", rounds=1)
    assert {(verdict.name, verdict.ok) for verdict in verdicts} == {("STEP=4", True), ("STEP=6", True)}


def test_where_holds_at_every_size_and_a_budget_counts_only_what_it_leaves():
    base, vary = make_candidate(b"A B", {}), {"A": range(1, 1000), "B": range(1000)}
    is_wanted = read_condition("n % A == 0, B < A", vary, {}, {"m, n": ["24", 36]})
    variants = [each.variant for each in make_variants(base, {**vary, "B": range(20)}, 10, 1, is_wanted)]
    assert len({*map(str, variants)}) == 10 and all(12 % x["A"] == 0 and x["B"] < x["A"] for x in variants)


@pytest.mark.parametrize("target", ["host", "cortex-m4"])
def test_no_macro_breaks_the_header_or_the_generated_code(target):
    texts = [
        (Path(ky.get_include()) / name).read_text() for name in ("kernyard.h", "ky_model.h", "../core/abi.h")
    ]
    words = set(re.findall(r"\b[a-z]\w*", " ".join(texts))) | {"a0", "r", "thunks", "symbols", "names"}
    of_c = (
        "char const defined double else enum extern float for if int long return short signed static struct"
    )
    of_c += " typedef union unsigned void while do sizeof volatile inline"
    names = [x for x in words - set(of_c.split()) if not re.match(r"ky_|\w+_t$", x)]
    source = b"#include <kernyard.h>\nint F(int N, KY_OUT int Y[N]) { Y[0] = ky_failed() + size; return 1; }"
    assert ky.load(source, target, define=dict.fromkeys(names, 7)).F(1)[1] == [7]


def test_a_budget_samples_a_grid_that_is_too_large_to_list():
    base = make_candidate(b"A B C D E F G H I J", {})
    vary = dict.fromkeys("ABCDEFGHIJ", range(100))
    names = [[each.name for each in make_variants(base, vary, 50, seed)] for seed in (1, 1, 2)]
    assert len(set(names[0])) == 50 and names[0] == names[1] != names[2]
    with pytest.raises(ky.ArgumentError, match="give a budget"):
        make_variants(base, vary, None, 0)


def test_a_budget_of_time_stops_the_search_and_the_builds(source):
    class Counting(ThreadPoolExecutor):
        tasks = 0

        def submit(self, *task):
            self.tasks += 1
            return super().submit(*task)

    with Counting(1) as executor:
        options = {"kernel": "sum", "arguments": {"n": 12}, "executor": executor, "budget": "0s"}
        verdicts = ky.tune(source, against=lambda x: x.sum(), vary={"STEP": range(1, 1000)}, **options)
    assert len(verdicts) == 1 and executor.tasks < 20


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"vary": {"STPE": [1]}}, "does not use the macro STPE"),
        ({"vary": {"UNIT": [1]}}, "#ifndef UNIT"),
        ({"vary": {}}, "nothing to vary"),
        ({"budget": "soon"}, "number of variants"),
        ({"output": "source/sum.c"}, "would overwrite"),
        ({"output": "best.txt"}, "must end in"),
        ({"output": "best.cpp"}, "must end in .c,"),
        ({"vary": {"flags": ["-DSTEP=1", "-O1"]}, "output": "best.c"}, "could not keep flags such as -O1"),
        ({"flags": ["-ffast-math"], "output": "best.c"}, "write a .o file"),
        ({"where": "STEP > 1"}, "true for none"),
        ({"where": "STPE > 1"}, "there is no STPE"),
        ({"where": "n / (STEP - 1)"}, "divides by zero for STEP=1, n=12"),
        ({"vary": {"STEP": ["sizeof(int)"]}, "where": "STEP"}, "is no integer"),
        ({"where": lambda STEP: True}, "must be a C expression"),  # noqa: N803
    ],
)
def test_a_search_that_could_not_work_is_refused(source, options, message):
    with pytest.raises(ky.ArgumentError, match=message):
        tune(source, **{"vary": {"STEP": [1]}, **options})


def test_a_sweep_may_be_read_only_once(source):
    options = {"against": lambda x: x.sum(), "kernel": "sum", "where": "n % STEP == 0", "rounds": 1}
    [verdict] = ky.tune(source, vary={"STEP": [2, 3]}, sweep={"n": iter([4, 6])}, jobs=1, **options)
    assert (verdict.name, verdict.ok) == ("STEP=2", True)
