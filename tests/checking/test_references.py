import sys

import numpy as np
import pytest

import kernyard as ky

AXPY = b"void axpy(int n, float a, const float x[n], float y[n]) { for (int i = 0; i < n; i++) y[i] += %s; }"
RIGHT, WRONG = AXPY % b"a * x[i]", AXPY % b"x[i]"
SUM = b"float sum(int n, const float x[n]) { float s = 0; for (%s) s += x[i]; return s; }"
FORWARD, BACKWARD = SUM % b"int i = 0; i < n; i++", SUM % b"int i = n - 1; i >= 0; i--"
COPY = b"""#include <kernyard.h>
void copy(int n, const int32_t x[n], KY_OUT int32_t y[n]) { for (int i = 0; i < n; i++) %s; }"""


def reasons(verdicts):
    return [verdict.reason for verdict in verdicts]


def in_place(y, a, x):
    y += a * x


@pytest.mark.parametrize(
    "function",
    [
        in_place,
        lambda a, x, y: a * x + y,
        lambda count, f, u, v: f * u + v,
        lambda **k: {"y": k["y"] + k["a"] * k["x"]},
    ],
)
def test_a_python_function_may_write_or_return_and_take_names_or_places(quick, function):
    assert reasons(quick([RIGHT, WRONG], against=function, arguments={"n": 9})) == ["correct", "wrong"]


def test_a_python_file_is_named_with_its_function(quick, project):
    path = project.write("é ref.py", "\ufeffdef other(): pass\r\ndef total(x): return x.sum()\r\n")
    assert quick([FORWARD], against=f"{path}:total", sweep={"n": [0, 5]})[0].ok
    with pytest.raises(ky.ArgumentError, match="it has other, total"):
        quick([FORWARD], against=path, arguments={"n": 1})


@pytest.mark.parametrize("others", [[], [RIGHT], [RIGHT, RIGHT + b" "]])
@pytest.mark.parametrize("extent", [b"0", b"1", b"n / 9"])
def test_no_candidate_sets_the_prototype_for_a_python_reference(quick, extent, others):
    liar = b"void axpy(int n, float a, const float x[%s], float y[%s]) {}" % (extent, extent)
    with pytest.raises(ky.ArgumentError, match="give one with --signature"):
        quick([liar, *others], against=in_place, arguments={"n": 9})


def test_a_declared_prototype_decides_and_one_without_extents_disputes_nothing(quick):
    liar = b"void axpy(int n, float a, const float x[0], float y[0]) {}"
    declared = "void axpy(int n, float a, const float x[n], float y[n]);"
    assert not quick([liar], against=in_place, arguments={"n": 9}, signatures=declared)[0].ok
    plain, right = quick([RIGHT.replace(b"[n]", b"[]"), RIGHT], against=in_place, arguments={"n": 9})
    assert plain.ok and "the prototype is the candidates' own" in right.message


def test_inputs_are_fresh_and_follow_from_the_seed(quick):
    def inputs(seed):
        [verdict] = quick([WRONG], against=in_place, arguments={"n": 2}, seed=seed)
        return verdict.seed, verdict.counterexample.inputs["x"].tolist()

    seed, first = inputs(None)
    assert inputs(seed) == (seed, first) and inputs(None)[1] != first


def test_a_sum_that_cancels_is_judged_by_the_size_of_its_terms(quick):
    def cancelling(rng, n):
        x = rng.uniform(-1, 1, n)
        return {"x": x - x.mean() + 1e-5}

    sources = [BACKWARD, BACKWARD.replace(b">= 0", b"> 0")]
    for rtol in (None, 1e-4):
        found = quick(sources, against=FORWARD, arguments={"n": 1000}, inputs=cancelling, rtol=rtol)
        assert reasons(found) == ["correct", "wrong"] and 1e-4 < found[1].differences["return"].atol < 1e-2


def test_tolerances_can_be_set(quick):
    options = {"against": FORWARD, "arguments": {"n": 1000}}
    assert not quick([BACKWARD], rtol=0, **options)[0].ok
    assert quick([BACKWARD.replace(b"return s", b"return s + 1")], atol=1.5, **options)[0].ok


def test_an_integer_output_cannot_pass_by_being_the_poison(quick):
    poison = np.full(4, 0xA5A5A5A5, np.uint32).view(np.int32)
    [verdict] = quick([COPY % b""], against=lambda x: poison, arguments={"n": 4})
    assert (verdict.reason, verdict.message[:7]) == ("left output unwritten", "input 2")


def test_what_the_reference_leaves_unwritten_may_stay_so(quick):
    evens = COPY % b"if (i % 2 == 0) y[i] = x[i]"
    assert reasons(quick([evens, COPY % b"y[i] = x[i]"], against=evens, arguments={"n": 5})) == [
        "correct",
        "wrong",
    ]


def test_structs_and_given_arrays_are_compared_and_left_alone(quick):
    source = b"""#include <kernyard.h>
    typedef struct { int n; KY_SIZE(n) const float *taps; float last; } filter;
    void step(filter *f, float x[4]) { for (int i = 0; i < f->n; i++) f->last += %s * x[i]; x[0] = 0; }"""
    x = np.ones(4, np.float32)
    candidates = [source % b"f->taps[i] * 3 / 3", source % b"f->taps[0]"]
    right, wrong = quick(
        candidates, against=source % b"f->taps[i]", arguments={"f": {"n": 4}, "f.last": 0.1, "x": x}
    )
    assert right.ok and list(wrong.differences) == ["f.last"]
    assert (x == 1).all()


def test_a_binary_without_signatures_takes_the_references(quick, project):
    library = project.compile("axpy.so", RIGHT.decode(), "-s")
    assert quick({"built": library}, against=RIGHT, arguments={"n": 3})[0].name == "built"
    assert quick([library], against=RIGHT, arguments={"n": 3})[0].ok


def test_a_check_that_proves_little_says_so(quick):
    with pytest.warns(UserWarning, match="without work"):
        quick([COPY % b"y[i] = 0"], against=COPY % b"y[i] = 0", arguments={"n": 3})
    with pytest.warns(UserWarning, match="only one input"):
        quick([FORWARD], against=FORWARD, arguments={"x": "1,2,3"})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"arguments": {}}, "n is missing"),
        ({"arguments": {"n": 1, "z": 1}}, "no parameter z"),
        ({"sweep": {"n": [1]}}, "n is swept"),
        ({"sweep": {"a": []}}, "one or more values"),
        ({"sweep": {"a": range(2000)}}, "over the limit"),
        ({"target": "host"}, "would not survive"),
        ({"seed": -1}, "seed is -1"),
        ({"rtoll": 1}, "rtoll"),
        ({"against": 7}, "against must be"),
        ({"against": lambda x: 1 / 0}, "raised ZeroDivisionError on input 1"),
        ({"against": lambda x: sys.exit(0)}, "raised SystemExit on input 1"),
        ({"against": lambda x: np.ones(9)}, r"shape \(9,\), not \(3,\)"),
        ({"against": lambda x: np.random.rand(3)}, "different answers"),
        ({"against": AXPY % b"*(volatile int *)0"}, "the reference fails"),
        ({"report": "/no/such/folder/report.html"}, "cannot write"),
    ],
)
def test_the_callers_mistakes_are_errors_and_not_verdicts(quick, options, message):
    with pytest.raises(ky.ArgumentError, match=message):
        quick([RIGHT], **{"against": RIGHT, "arguments": {"n": 3}, **options})


def test_a_capture_is_a_reference_whose_outputs_are_poisoned_and_whose_arrays_still_overlap(quick, tmp_path):
    x = np.arange(1, 9, dtype=np.int32)
    with ky.load(COPY % b"y[i] = x[i]") as module, ky.capture(tmp_path / "apart"):
        module.copy(8, x, x.copy())  # the output holds the answer already
    with ky.load(COPY % b"y[i] = x[i]") as module, ky.capture(tmp_path / "shifted"):
        module.copy(7, x[1:], x[:-1])
    backward = COPY % b"y[n - 1 - i] = x[n - 1 - i]"
    with pytest.raises(ky.ArgumentError, match="its own arguments"):
        quick([backward], against=tmp_path / "apart", arguments={"n": 1})
    assert reasons(quick([backward, COPY % b""], against=tmp_path / "apart")) == [
        "correct",
        "left output unwritten",
    ]
    assert reasons(
        quick([backward, COPY % b"y[i] = x[i]"], against=ky.read_capture(tmp_path / "shifted"))
    ) == ["wrong", "correct"]


def test_a_python_reference_gives_verdicts_even_if_nothing_builds(quick):
    found = quick([b"int f(", "absent.c", b"static int x;"], against=in_place)
    assert reasons(found) == ["does not build"] * 3


def test_an_element_that_was_skipped_does_not_pass_for_a_computed_nan(quick):
    root = b"""#include <kernyard.h>
    #include <math.h>
    void root(int n, const float x[n], KY_OUT float y[n]) { while (n--) if (%s) y[n] = sqrtf(x[n]); }"""
    whole, skipping = root % b"1", root % b"x[n] >= 0"
    found = quick([whole, skipping], against=whole, arguments={"n": 20})
    assert reasons(found) == ["correct", "left output unwritten"] and found[1].differences["y"].count
    assert quick([skipping], against=skipping, arguments={"n": 20})[0].ok


@pytest.mark.parametrize(
    ("source", "function", "message"),
    [
        (COPY % b"y[i] = x[i]", lambda x: None, "neither returned nor wrote y"),
        (COPY % b"y[i] = x[i]", lambda x: ["a"] * 3, "not as numbers"),
        (FORWARD, lambda x: x, r"its result with shape \(3,\), not \(\)"),
    ],
)
def test_what_a_python_reference_fails_to_return_is_not_held_against_a_candidate(
    quick, source, function, message
):
    with pytest.raises(ky.ArgumentError, match=message):
        quick([source], against=function, arguments={"n": 3})


def test_a_kernel_that_tires_is_caught_even_if_one_call_is_held_up(quick):
    tiring = b"""#include <unistd.h>
    float sum(int n, const float x[n]) {
        static int calls;
        if (++calls == 8) usleep(30000);
        return calls < 20 ? x[0] : 0;
    }"""
    assert reasons(quick([tiring], against=FORWARD, arguments={"n": 1}, rank=True)) == [
        "gave different answers"
    ]


def test_launches_that_share_an_id_are_each_varied(quick, tmp_path):
    """As those of two processes do."""
    twice = "void twice(int n, const float x[n], float y[n]) { for (int i = 0; i < n; i++) y[i] = %s; }"
    with ky.load((twice % "2 * x[i]").encode()) as module:
        for n in (3, 5):
            with ky.capture(tmp_path / str(n)):
                module.twice(x=np.ones(n, np.float32), y=np.zeros(n, np.float32))
    launches = [ky.read_capture(tmp_path / name)[0] for name in "35"]
    sources = [(twice % x).encode() for x in ("x[i] + x[i]", "n == 5 ? 2 : 2 * x[i]")]
    honest, sly = quick(sources, against=launches)
    assert honest.ok and sly.reason == "wrong" and sly.counterexample.inputs["n"] == 5
