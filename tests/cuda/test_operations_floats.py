"""Each instruction on floats, against the PTX manual's rule for it in exact fractions."""

import math
import operator
from fractions import Fraction
from functools import cache

import numpy as np
import pytest
from support.instructions import Instructions, operation, spelt
from support.rounding import FACTS, WHOLE, are_same, bits_of, edges, flushed, rounded, values_of

from kernyard.targets.cuda.sim.operations.spelling import width

ROUNDED, TO_WHOLE = "{rn,rz,rm,rp}", "{rni,rzi,rmi,rpi}"
RULES = {}


def rule(*patterns):
    """A rule takes the instruction's words and its sources' values, for one element of a pair."""

    def add(function):
        RULES[function] = [form for pattern in patterns for form in spelt(pattern)]

    return add


def mode_of(words):
    return next((word[:2] for word in words[1:] if word.removesuffix("i") in WHOLE), "rn")


def finished(words, exact, kind):
    kind = kind.removesuffix("x2")
    value = rounded(exact, kind, mode_of(words))
    if "sat" in words:
        value = min(value, 1.0) if value > 0 else 0.0
    if "relu" in words and value <= 0:
        value = 0.0
    if "satfinite" in words and math.isinf(value):
        value = math.copysign(float(FACTS[kind].max), value)
    return flushed(value, kind) if "ftz" in words and (words[0] != "cvt" or kind == "f32") else value


def fused(words, a, b, c):
    if not (math.isfinite(a) and math.isfinite(b)):
        return a * b + c
    if not math.isfinite(c):
        return c
    signs = {math.copysign(1, a) * math.copysign(1, b), math.copysign(1, c)}
    zero = 0.0 * signs.pop() if len(signs) == 1 else -0.0 if "rm" in words else 0.0
    return Fraction(a) * Fraction(b) + Fraction(c) or zero


@rule(
    "{add,sub,mul,fma}." + ROUNDED + ".{f32,f64}",
    "{add,mul,fma}.{rn.ftz,rn.sat,rp.ftz.sat}.f32",
    "{add,sub,mul}.{f32,f64,f16}",
    "mad.rn.{f32,f64}",
    "{add,mul,fma}.{rn.f16x2,rn.ftz.sat.f16}",
    "fma.rn{,.relu}.{f16,bf16,bf16x2}",
)
def sums_and_products(words, a, b, c=None):
    zero = math.copysign(0, a) * math.copysign(1, b)
    terms = {"add": (a, 1.0, b), "sub": (a, 1.0, -b), "mul": (a, b, zero)}.get(words[0], (a, b, c))
    return finished(words, fused(words, *terms), words[-1])


@rule("atom.{global,shared}.add.f32", "atom.global.add.{f64,noftz.f16,noftz.f16x2}")
def atomics(words, old, b):
    """Only global memory flushes floats."""
    if words[1:] == ["global", "add", "f32"]:
        words, old, b = ["atom", "ftz", "f32"], flushed(old, "f32"), flushed(b, "f32")
    return finished(words, fused(words, old, 1.0, b), words[-1])


@rule("{div,rcp}." + ROUNDED + ".{f32,f64}", "{div,rcp}.rn.ftz.f32")
def quotients(words, *values):
    a, b = (1.0, *values)[-2:]
    is_plain = a and b and math.isfinite(a) and math.isfinite(b)
    return finished(words, Fraction(a) / Fraction(b) if is_plain else float(np.divide(a, b)), words[-1])


@rule("sqrt." + ROUNDED + ".{f32,f64}", "sqrt.rn.ftz.f32")
def roots(words, a):
    if not 0 < a < math.inf:
        return float(np.sqrt(a))
    root = math.isqrt(scaled := int(Fraction(a) * 4**600))
    return finished(words, Fraction(2 * root + (root * root != scaled), 2**601), words[-1])


@rule("{abs,neg}.{f32,ftz.f32,f64,f16,ftz.f16x2,bf16,bf16x2}", "copysign.{f32,f64}")
def signs(words, a, b=None):
    return abs(a) if words[0] == "abs" else -a if words[0] == "neg" else math.copysign(b, a)


@rule("{min,max}.{f32,ftz.f32,NaN.f32,f64,f16,ftz.NaN.f16x2,bf16x2,NaN.bf16}")
def extremes(words, a, b):
    numbers = [x for x in (a, b) if x == x]
    if len(numbers) < 1 + ("NaN" in words):
        return math.nan
    return {"min": min, "max": max}[words[0]](numbers, key=lambda x: (x, math.copysign(1, x)))


@rule("testp.{finite,infinite,number,notanumber,normal,subnormal}.{f32,f64}")
def classes(words, a):
    is_subnormal = a == a and flushed(a, words[-1]) != a
    return {
        "finite": math.isfinite(a),
        "infinite": math.isinf(a),
        "number": a == a,
        "notanumber": a != a,
        "normal": math.isfinite(a) and not is_subnormal,
        "subnormal": is_subnormal,
    }[words[1]]


@rule(
    "setp.{eq,ne,lt,le,gt,ge,equ,neu,ltu,leu,gtu,geu,num,nan}.f32",
    "setp.{ne,ltu}.{f64,ftz.f32,f16,ftz.f16x2,or.f32,xor.f16x2}",
    "set.{le,neu.and}.{u32.f32,f32.f64,f16.f32,s16.f16,u32.f16x2,f16x2.f16x2}",
)
def comparisons(words, a, b, c=None):
    relation, is_unordered = words[1], a != a or b != b
    if relation in ("num", "nan"):
        holds = is_unordered == (relation == "nan")
    else:
        holds = relation.endswith("u") if is_unordered else getattr(operator, relation[:2])(a, b)
    both = [x if c is None else getattr(operator, f"__{words[2]}__")(x, c) for x in (holds, not holds)]
    if words[0] == "set":
        return float(both[0]) if words[-2][0] == "f" else -both[0]
    return both[0] if words[-1].startswith("f16") else tuple(both)


@rule("slct{,.ftz}.b32.f32")
def selections(words, a, b, c):
    return a if c >= 0 else b


@rule(
    "cvt." + TO_WHOLE + ".{s32.f32,u64.f64}",
    "cvt.rzi.{u8,s8,u16,s16,u32,s32,u64,s64}.{f16,f32,f64}",
    "cvt.rpi.ftz.sat.s64.f32",
)
def conversions_to_integers(words, a):
    size = width(words[-2])
    if a != a:
        return -(2 ** (size - 1)) * (1 if words[-2][0] == "s" else -1) * (size == 64 or words[-1] == "f64")
    low = -(2 ** (size - 1)) if words[-2][0] == "s" else 0
    return max(low, min(WHOLE[mode_of(words)](a) if math.isfinite(a) else a, low + 2**size - 1))


@rule(
    "cvt." + ROUNDED + ".{f16.f32,bf16.f32,f16.f64,f32.f64,f16.s32,f32.s32,f32.u64,f64.s64,f64.u64}",
    "cvt.rn.{f16,f32,f64}.{s8,u16,u32,s64}",
    "cvt.{f32.f16,f64.f16,f64.f32,f32.bf16,ftz.f64.f32,sat.f32.f32,ftz.f32.f32,sat.f64.f64}",
    "cvt.rn.{ftz.f32.f64,sat.f16.f32,sat.f32.s32}",
    "cvt.{rn,rz}{,.relu,.satfinite}.{f16,bf16,f16x2,bf16x2}.f32",
)
def conversions_to_floats(words, a):
    return finished(words, a, words[-2])


@rule("cvt." + TO_WHOLE + ".{f16.f16,f32.f32,f64.f64}", "cvt.rmi.ftz.f32.f32")
def whole_numbers(words, a):
    return math.copysign(WHOLE[mode_of(words)](a), a) if math.isfinite(a) else a


@rule("cvt.rna{,.satfinite}.tf32.f32")
def conversions_to_tf32(words, a):
    if math.isfinite(a):
        step = 2.0 ** (max(math.frexp(a)[1], -125) - 11)
        a = math.copysign(math.floor(Fraction(abs(a) / step) + Fraction(1, 2)) * step, a)
    largest = (2 - 2.0**-10) * 2.0**127
    return math.copysign(largest if "satfinite" in words else math.inf, a) if abs(a) > largest else a


def drawn_element(kind, generator, count):
    """Any bits, numbers that are near each other, and numbers of few digits, which make ties."""
    size = width(kind)
    anything = generator.integers(0, 2**size, count, np.uint64)
    if kind not in FACTS:
        return anything >> generator.integers(0, size, count, np.uint64) * (generator.random(count) < 0.5)
    near = generator.normal(size=count) * 2.0 ** generator.integers(-3, 4, count)
    few = sum(
        generator.integers(-3, 4, count) * 2.0 ** -generator.choice([0, 8, 11, 24, 53], count) for _ in "abc"
    )
    few *= 2.0 ** generator.choice([0, 0, 0, 7, 15, 31, 63, -14, -24, -126], count)
    kinds = [anything, *(bits_of(x, kind) for x in (near, few, generator.choice(edges(kind), count)))]
    return np.choose(generator.choice(4, count, p=[0.2, 0.3, 0.4, 0.1]), kinds)


@cache
def drawn(kinds):
    generator, columns = np.random.default_rng(1), []
    for place, kind in enumerate(kinds):
        one = kind.removesuffix("x2")
        column = drawn_element(one, generator, 500)
        if one in FACTS and place < 2:  # every pair of the edges
            special = bits_of(edges(one), one)
            special = special if len(kinds) == 1 else (np.repeat, np.tile)[place](special, len(special))
            column = np.concatenate([special, column])
        column = np.resize(column, len(columns[0])) if columns else column
        columns.append(column | np.roll(column, 7) << 16 if one != kind else column)
    return columns


def elements(bits, kind, words=()):
    """The values of a column, or of each half of its pairs."""
    one = {"tf32": "f32"}.get(kind, kind.removesuffix("x2"))
    if one not in FACTS:
        size = width(kind)
        return [
            [
                x - (x >> size - 1 & (kind[0] == "s")) * 2**size
                for x in (bits % 2**size if size < 64 else bits).tolist()
            ]
        ]
    halves = [
        values_of(half, one).tolist() for half in ([bits, bits >> 16] if kind.endswith("x2") else [bits])
    ]
    flushes = "ftz" in words and (one == "f32" or words[0] != "cvt")
    return [[flushed(x, one) for x in half] for half in halves] if flushes else halves


# The form, the function, where it is tried, and the manual's bounds on the relative and the absolute error.
APPROXIMATE = [
    ("ex2.approx.f32", np.exp2, (-150, 128), 2**-22, 2**-149),
    ("ex2.approx.ftz.f32", np.exp2, (-150, 128), 2**-22, 2**-126),
    ("ex2.approx.f16x2", np.exp2, (-25, 15.9), 2**-9.9, 2**-24),
    ("lg2.approx.f32", np.log2, (0, 4), 2**-22, 2**-22),
    ("sin.approx.f32", np.sin, (-6.28, 6.28), 0, 2**-20.5),
    ("cos.approx.f32", np.cos, (-6.28, 6.28), 0, 2**-20.5),
    ("sin.approx.ftz.f32", np.sin, (-314, 314), 0, 2**-14.7),
    ("tanh.approx.f32", np.tanh, (-5, 5), 2**-11, 0),
    ("tanh.approx.f16", np.tanh, (-5, 5), 0, 2**-10.987),
    ("rcp.approx.f32", np.reciprocal, (-9, 9), 2**-23, 2**-149),
    ("sqrt.approx.f32", np.sqrt, (0, 9), 2**-23, 0),
    ("rsqrt.approx.f32", lambda x: 1 / np.sqrt(x), (0, 9), 2**-22.9, 0),
    ("rsqrt.approx.f64", lambda x: 1 / np.sqrt(x), (0, 9), 2**-50, 0),
]
OTHERS = spelt("div.{approx,full}.f32") + spelt("{rcp,rsqrt}.approx.ftz.f64")


@pytest.fixture(scope="module")
def instructions(cuda):
    exact = [form for forms in RULES.values() for form in forms]
    return Instructions(cuda, [*dict.fromkeys(exact), *(each[0] for each in APPROXIMATE), *OTHERS])


def run(instructions, form, columns):
    return np.array(instructions.run(form, np.transpose(columns).tolist()), np.uint64).T


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("function", RULES, ids=lambda function: function.__name__)
def test_an_instruction_follows_the_manual(instructions, function):
    for form in RULES[function]:
        words, found = form.split("."), operation(form)
        columns = drawn(found.sources)
        sources = [elements(*each, words) for each in zip(columns, found.sources, strict=True)]
        bits = run(instructions, form, columns)
        results = [x for each in zip(bits, found.results, strict=True) for x in elements(*each)]
        if form.endswith(".u32.f16x2"):
            results = [elements(half, "s16")[0] for half in (bits[0], bits[0] >> 16)]
        if words[0] == "cvt" and len(sources) == 2:  # the first goes to the high half
            sources = [[sources[1][0], sources[0][0]]]
        halves = max(map(len, sources))
        for half in range(halves):
            given = zip(*(each[half % len(each)] for each in sources), strict=True)
            for values, *got in zip(given, *results[half::halves], strict=True):
                expected = function(words, *values)
                for one, other in zip(
                    got, expected if isinstance(expected, tuple) else [expected], strict=True
                ):
                    is_right = (
                        are_same(one, other)
                        if isinstance(one, float)
                        else (one - other) % 2 ** width(found.results[0]) == 0
                    )
                    assert is_right, f"{form} of {values} is {got}, not {expected}"


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("case", APPROXIMATE, ids=lambda case: case[0])
def test_an_approximation_is_within_the_manuals_error(instructions, case):
    form, function, (low, high), relative, absolute = case
    kind = form.split(".")[-1].removesuffix("x2")
    special = [x for x in edges(kind) if not (function in (np.sin, np.cos) and 9 < abs(x) < math.inf)]
    bits = bits_of([*special, *np.random.default_rng(1).uniform(low, high, 5000)], kind)
    given = np.array(elements(bits, kind, form.split("."))[0])
    got, exact = values_of(run(instructions, form, [bits])[0], kind), function(given)
    expected = np.where(abs(exact) > float(FACTS[kind].max), exact * math.inf, exact)
    is_near = abs(got - expected) <= np.maximum(relative * abs(expected), absolute)
    is_right = np.where(np.isfinite(expected) & (given != 0), is_near, list(map(are_same, got, expected)))
    assert is_right.all(), (given[~is_right], got[~is_right])


@pytest.mark.parametrize(
    ("form", "values", "expected"),
    [
        ("fma.rn.f16", [3, 683, 2.0**-24], 2050),
        ("fma.rn.bf16", [7, 37, -(2.0**-100)], 258),
        ("fma.rn.f32", [97, 172961, 2.0**-100], 2**24 + 2),
        ("cvt.rn.f16.f64", [2049 + 2.0**-40], 2050),
    ],
)
def test_what_is_just_off_a_tie_is_rounded_only_once(instructions, form, values, expected):
    found = operation(form)
    (bits,) = run(
        instructions, form, [bits_of([x], kind) for x, kind in zip(values, found.sources, strict=True)]
    )
    assert values_of(bits, found.results[0]) == expected


def test_only_the_full_division_takes_a_huge_divisor(instructions):
    columns = [bits_of([6, 2.0**127, -(2.0**127), math.inf], "f32"), bits_of([3, *[2.0**127] * 3], "f32")]
    quick, full = (
        values_of(run(instructions, f"div.{how}.f32", columns)[0], "f32") for how in ("approx", "full")
    )
    np.testing.assert_allclose(quick, [2, 0, 0, math.nan], rtol=2**-22)
    np.testing.assert_allclose(full, [2, 1, -1, math.inf], rtol=2**-22)


@pytest.mark.parametrize(("name", "power"), [("rcp", -1), ("rsqrt", -0.5)])
def test_a_coarse_double_has_only_a_high_word(instructions, name, power):
    given = [3, 1e300, 5e-324, math.inf, math.nan]
    (bits,) = run(instructions, f"{name}.approx.ftz.f64", [bits_of(given, "f64")])
    np.testing.assert_allclose(values_of(bits, "f64")[:4], [3**power, 1e300**power, math.inf, 0], rtol=2**-18)
    assert not any(bits % 2**32) and bits[4] == 0x7FFFFFFF00000000
