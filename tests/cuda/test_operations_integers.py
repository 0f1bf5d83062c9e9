"""Each instruction on integers, against the PTX manual's rule for it in Python's integers."""

import itertools
import operator
import random

import pytest
from support.instructions import LOP3_TABLE, Instructions, operation, spelt

from kernyard.targets.cuda.sim.operations import lookup
from kernyard.targets.cuda.sim.operations.spelling import width

ALL, WORDS, BITS = "{u16,s16,u32,s32,u64,s64}", "{u32,s32}", "{b16,b32,b64}"
LONG, CONVERTED = "{u32,s32,u64,s64}", "{u8,s8,u16,s16,u32,s32,u64,s64}"
RULES = {}


def rule(*patterns):
    """A rule takes the instruction's words and its sources. It gives None where the manual says nothing."""

    def add(function):
        RULES[function] = [form for pattern in patterns for form in spelt(pattern)]

    return add


def limited(value, kind):
    low = -(2 ** (width(kind) - 1)) if kind[0] == "s" else 0
    return max(low, min(value, low + 2 ** width(kind) - 1))


def value_of(bits, size, is_signed):
    return bits % 2**size - (bits >> size - 1 & is_signed) * 2**size


def bit(value, place):
    return value >> place & 1


def of_bits(bits):
    return sum(each << place for place, each in enumerate(bits))


def summed(words, a, b, carry):
    size = 2 ** width(words[-1])
    if "sat" in words:
        return limited(a + b, "s32") if words[0] != "sub" else limited(a - b, "s32")
    total = a % size + (b % size + carry) * (-1 if words[0].startswith("sub") else 1)
    return (total, not 0 <= total < size) if "cc" in words else total


@rule("{add,sub}." + ALL, "{add,sub}.sat.s32", "{add.cc,sub.cc,addc,subc,addc.cc,subc.cc}." + LONG)
def sums(words, a, b, carry=0):
    return summed(words, a, b, carry)


@rule(
    "{mul,mad}.{lo,hi}." + ALL,
    "{mul,mad}.wide.{u16,s16,u32,s32}",
    "{mul24,mad24}.{lo,hi}." + WORDS,
    "{mad,mad24}.hi.sat.s32",
    "{mad,madc}.{lo,hi}.cc.{u32,s64}",
    "madc.{lo,hi}.{s32,u64}",
)
def products(words, a, b, c=0, carry=0):
    shift = width(words[-1])
    if words[0].endswith("24"):
        a, b, shift = value_of(a, 24, words[-1] == "s32"), value_of(b, 24, words[-1] == "s32"), 16
    return a * b + c if "wide" in words else summed(words, a * b >> shift * ("hi" in words), c, carry)


@rule("{div,rem}." + ALL)
def quotients(words, a, b):
    if b:
        quotient = abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)
        return quotient if words[0] == "div" else a - quotient * b


@rule("{abs,neg}.{s16,s32,s64}", "{min,max,sad}." + ALL)
def magnitudes(words, *values):
    return {"abs": abs, "neg": operator.neg, "min": min, "max": max}.get(
        words[0], lambda a, b, c: abs(a - b) + c
    )(*values)


@rule("{dp4a,dp2a.lo,dp2a.hi}." + WORDS + "." + WORDS)
def dot_products(words, a, b, c):
    size = 8 if words[0] == "dp4a" else 16
    left = [value_of(a >> place, size, words[-2] == "s32") for place in range(0, 32, size)]
    right = [value_of(b >> place, 8, words[-1] == "s32") for place in range(16 * ("hi" in words), 32, 8)]
    return c + sum(map(operator.mul, left, right))


@rule("{and,or,xor,not}.{pred,b16,b32,b64}", "cnot." + BITS)
def logic(words, a, b=0):
    return {"and": a & b, "or": a | b, "xor": a ^ b, "not": ~a, "cnot": a == 0}[words[0]]


@rule("lop3.b32")
def tables(words, a, b, c, _):
    return of_bits(bit(LOP3_TABLE, 4 * bit(a, i) + 2 * bit(b, i) + bit(c, i)) for i in range(32))


@rule("{shl,shr}." + BITS, "shr." + ALL)
def shifts(words, a, amount):
    return a << min(amount, 64) if words[0] == "shl" else a >> amount


@rule("shf.{l,r}.{clamp,wrap}.b32")
def funnel_shifts(words, a, b, c):
    amount = min(c, 32) if "clamp" in words else c % 32
    return (b << 32 | a) >> (32 - amount if "l" in words else amount)


@rule("{popc,clz,brev}.{b32,b64}")
def counts(words, a):
    text = f"{a:0{width(words[-1])}b}"
    return {"popc": text.count("1"), "clz": len(text) - a.bit_length(), "brev": int(text[::-1], 2)}[words[0]]


@rule("bfind{,.shiftamt}." + LONG)
def highest_bits(words, a):
    place = max(a, ~a).bit_length() - 1
    return width(words[-1]) - 1 - place if "shiftamt" in words and place >= 0 else place


@rule("fns.b32")
def nth_bits(words, mask, base, offset):
    if base < 32:
        places = range(base, 32) if offset > 0 else range(base, -1, -1) if offset else [base]
        found = [place for place in places if bit(mask, place)]
        return (found[max(abs(offset) - 1, 0) :] or [-1])[0]


@rule("bfe." + LONG)
def extracted_fields(words, a, start, length):
    start, length, last = start % 256, length % 256, width(words[-1]) - 1
    sign = bit(a, min(start + length - 1, last)) if words[-1][0] == "s" and length else 0
    return of_bits(bit(a, start + i) if i < length and start + i <= last else sign for i in range(last + 1))


@rule("bfi.{b32,b64}")
def inserted_fields(words, a, b, start, length):
    start, length = start % 256, length % 256
    return of_bits(bit(a, i - start) if start <= i < start + length else bit(b, i) for i in range(64))


@rule("szext.{clamp,wrap}." + WORDS, "bmsk.{clamp,wrap}.b32")
def masks(words, a, b):
    start, length = (min(x, 32) if "clamp" in words else x % 32 for x in (a, b))
    if words[0] == "bmsk":
        return (2**length - 1) << start
    return length and value_of(a, length, words[-1] == "s32")


@rule("prmt.b32{,.f4e,.b4e,.rc8,.ecl,.ecr,.rc16}")
def permutations(words, a, b, c):
    source, k = (b << 32 | a).to_bytes(8, "little"), c % 4
    result = []
    for i in range(4):
        modes = {"f4e": k + i, "b4e": (k - i) % 8, "rc8": k, "ecl": max(i, k), "ecr": min(i, k)}
        selector = {**modes, "rc16": k % 2 * 2 + i % 2, "b32": c >> 4 * i & 15}[words[-1]]
        result.append(source[selector] if selector < 8 else 255 * bit(source[selector - 8], 7))
    return int.from_bytes(bytes(result), "little")


@rule(f"cvt.{CONVERTED}.{CONVERTED}", "cvt.sat.{u8,s8,u16}.{s16,u32,s64}", "cvt.sat.{u32,s32}.{u64,s64}")
def conversions(words, a):
    size = width(words[-2])
    return limited(a, words[-2]) if "sat" in words else value_of(a, size, words[-2][0] == "s")


@rule("cvt.sat.u64.{s8,s64}", "cvt.sat.s64.u64", "cvt.sat.s32.u32", "cvt.sat.u32.s32")
def changes_of_sign(words, a):
    return limited(a, words[-2])


@rule("cvt.pack.sat.{u16,s16}.s32", "cvt.pack.sat.{u2,s2,u4,s4,u8,s8}.s32.b32")
def packs(words, a, b, c=0):
    size = 2 ** width(words[3])
    return (c * size + limited(a, words[3]) % size) * size + limited(b, words[3]) % size


@rule(
    "setp.{eq,ne,lt,le,gt,ge}.{s16,u32,s64}",
    "setp.{lo,ls,hi,hs}.{u16,u64}",
    "setp.{eq,ne}.b32",
    "setp.lt.{and,or,xor}.s32",
    "set.{eq,lt.xor}.{u32,s32,f32,f16}.{s32,u64}",
)
def comparisons(words, a, b, c=None):
    holds = getattr(operator, {"lo": "lt", "ls": "le", "hi": "gt", "hs": "ge"}.get(words[1], words[1]))(a, b)
    both = [x if c is None else getattr(operator, f"__{words[2]}__")(x, c) for x in (holds, not holds)]
    return (
        tuple(both) if words[0] == "setp" else both[0] * {"f32": 0x3F800000, "f16": 0x3C00}.get(words[-2], -1)
    )


@rule("selp." + BITS, "slct.{b16,u32,s64}.s32")
def selections(words, a, b, c):
    return a if (c if words[0] == "selp" else c >= 0) else b


@rule(
    "atom.global.{add,min,max}.{u32,s32,u64}",
    "atom.shared.{min.s64,inc.u32,dec.u32,and.b32,or.b64,xor.b32,exch.b32,exch.b64}",
    "atom.global.cas." + BITS,
)
def atomics(words, old, b, c=None):
    counted = {"inc": 0 if old >= b else old + 1, "dec": b if old == 0 or old > b else old - 1}
    logical = {"and": old & b, "or": old | b, "xor": old ^ b, "exch": b, "cas": c if old == b else old}
    return {**counted, **logical, "add": old + b, "min": min(old, b), "max": max(old, b)}[words[2]]


def drawn(kinds):
    """Every pair of the edges, and then a mix of edges, small amounts and any bits."""
    generator = random.Random(1)
    sizes = [width(kind) for kind in kinds]
    edges = [
        [x % 2**size for x in (0, 1, -1, 2 ** (size - 1), 2 ** (size - 1) - 1, 32, 64)] for size in sizes
    ]

    def any_of(size, special):
        near_power = 2 ** generator.randrange(size) + generator.randint(-1, 1)
        choices = [generator.choice(special), generator.randint(-4, 70), near_power, -near_power]
        return generator.choice([*choices, *[generator.getrandbits(size)] * 2]) % 2**size

    rows = [[any_of(*each) for each in zip(sizes, edges, strict=True)] for _ in range(400)]
    return rows + [[*pair, *row[2:]] for pair, row in zip(itertools.product(*edges[:2]), rows, strict=False)]


@pytest.fixture(scope="module")
def instructions(cuda):
    return Instructions(cuda, [form for forms in RULES.values() for form in forms])


@pytest.mark.parametrize("function", RULES, ids=lambda function: function.__name__)
def test_an_instruction_follows_the_manual(instructions, function):
    for form in RULES[function]:
        found = operation(form)
        rows = drawn(found.sources)
        for row, results in zip(rows, instructions.run(form, rows), strict=True):
            values = [
                value_of(x, width(kind), kind[0] == "s") for x, kind in zip(row, found.sources, strict=True)
            ]
            if (expected := function(form.split("."), *values)) is not None:
                expected = expected if isinstance(expected, tuple) else (expected,)
                sizes = [16 if width(kind) == 8 else width(kind) for kind in found.results]
                assert results == [x % 2**size for x, size in zip(expected, sizes, strict=True)], (
                    form,
                    values,
                )


@pytest.mark.parametrize(
    "form",
    """add add.s8 add.s32.s32 add.sat.u32 add.rn.s32 add.cc.s16 add.rn.rz.f32 add.ftz.f64
    add.rn.bf16 add.f32x2 mul.s32 mul.wide.u64 fma.f32 div.f32 min.relu.s32 max.xorsign.abs.f32
    setp.lt.b32 setp.lo.s32 setp.ltu.s32 cvt.f32.s32 cvt.s32.f32 cvt.f32.f64 cvt.rn.f64.f32
    cvt.rn.satfinite.e4m3x2.f32 shfl.idx.b32 redux.sync.min.f32
    mma.sync.aligned.m16n8k16.col.row.f32.f16.f16.f32 vadd.s32.s32.s32""".split(),
)
def test_a_form_that_sm_80_lacks_is_not_taken_for_another(form):
    opcode, *modifiers = form.split(".")
    assert lookup(opcode, tuple(modifiers)) is None
