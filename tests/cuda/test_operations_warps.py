"""What a warp computes together, against the PTX manual's rules and layouts."""

import functools
import operator
from pathlib import Path

import numpy as np
import pytest
from support.instructions import Kernels, kernel, operation, registers, spelt
from support.rounding import FACTS, bits_of, values_of

import kernyard as ky
from kernyard.build.cache import NATIVE
from kernyard.build.processor import local_toolchain
from kernyard.targets.cuda.sim.operations.spelling import width

SHUFFLES = spelt("shfl.sync.{up,down,bfly,idx}.b32")
OF_MEMBERS = [
    *spelt("vote.sync.{all.pred,any.pred,uni.pred,ballot.b32}"),
    *spelt("match.{any,all}.sync.{b32,b64}"),
    *spelt("redux.sync.{add.s32,min.s32,max.s32,min.u32,max.u32,and.b32,or.b32,xor.b32}"),
]
TRANSPOSE = "movmatrix.sync.aligned.m8n8.trans.b16"
PRODUCTS = [
    form
    for pattern in (
        "{m16n8k8,m16n8k16}.row.col.{f32.f16.f16.f32,f16.f16.f16.f16,f32.bf16.bf16.f32}",
        "{m16n8k4,m16n8k8}.row.col.f32.tf32.tf32.f32",
        "m8n8k4.row.col.f64.f64.f64.f64",
        "m8n8k4.{row.col.f32.f16.f16.f32,col.row.f16.f16.f16.f16,row.row.f32.f16.f16.f16}",
        "{m8n8k16,m16n8k16,m16n8k32}.row.col.{s32.s8.u8,satfinite.s32.u8.s8}.s32",
        "{m8n8k32,m16n8k32,m16n8k64}.row.col.{s32.s4.s4,satfinite.s32.u4.u4}.s32",
        "{m8n8k128,m16n8k128,m16n8k256}.row.col.s32.b1.b1.s32.{xor,and}.popc",
    )
    for form in spelt("mma.sync.aligned." + pattern)
]
FORMS = [*SHUFFLES, *OF_MEMBERS, TRANSPOSE, *PRODUCTS]
STORES = 8
# After a lane's sources: which to read from unwritten memory, a mask of results to drop, and the instruction.
UNWRITTEN, DROPPED, WHICH = 12, 13, 14
LANES = np.arange(32)


def types_of(form):
    """Of D, A, B and C."""
    return [word for word in form.split(".")[6:] if word[-1].isdigit()]


def shape_of(form):
    rows, depth = form.split(".")[3][1:].split("n8k")
    return int(rows), int(depth)


def statement(form):
    found = operation(form)
    results, sources = registers("d", found.results), registers("s", found.sources)
    if form not in PRODUCTS:
        return f"{form} {'|'.join(results)}, {', '.join(sources)};"
    (rows, depth), copies = shape_of(form), 4 if "m8n8k4" in form and "f16" in form else 1
    a, b = (
        max(copies * size * depth * width(types_of(form)[1]) // 1024 // (1 + ("f64" in form)), 1)
        for size in (rows, 8)
    )
    lists = (results, sources[:a], sources[a : a + b], sources[a + b :])
    return f"{form} {', '.join('{' + ', '.join(each) + '}' for each in lists)};"


@pytest.fixture(scope="module")
def run(cuda):
    body = [
        f"setp.eq.u32 %p, %s32_{UNWRITTEN}, {i + 1}; @%p ld.shared.b32 %s32_{i}, [cells];" for i in range(10)
    ]
    for i, form in enumerate(FORMS):
        body.append(f"setp.ne.u32 %p, %s32_{WHICH}, {i}; @%p bra past{i}; {statement(form)} past{i}:")
    for i in range(STORES):
        body.append(f"and.b32 %n, %s32_{DROPPED}, {1 << i}; setp.ne.u32 %p, %n, 0; @%p mov.b32 %d32_{i}, 0;")
    kernels = Kernels(cuda, [kernel("together", WHICH + 1, STORES, body)])

    def run(form, columns, members=2**32 - 1, unwritten=0, dropped=0):
        rows = np.zeros((32, WHICH + 1), np.uint64)
        for place, column in enumerate(columns):
            rows[:, place] = column
        rows[:, UNWRITTEN], rows[:, DROPPED] = unwritten, dropped
        rows[:, WHICH] = np.where(members >> LANES & 1, FORMS.index(form), len(FORMS))
        return kernels.run("together", rows, STORES).T[: len(operation(form).results)]

    return run


@pytest.mark.parametrize("form", SHUFFLES)
def test_a_shuffle_reads_the_lane_that_the_manual_computes(run, form):
    generator = np.random.default_rng(1)
    for _ in range(20):
        a, b, c = generator.integers(0, 2**32, (3, 32))
        amount, segment = b & 31, c >> 8 & 31
        limit = LANES & segment | c & 31 & ~segment
        by_mode = {"up": LANES - amount, "down": LANES + amount, "bfly": LANES ^ amount}
        other = by_mode.get(form.split(".")[2], LANES & segment | amount & ~segment)
        is_inside = other >= limit if ".up" in form else other <= limit
        expected = [a[np.where(is_inside, other, LANES)], is_inside]
        np.testing.assert_array_equal(run(form, [a, b, c, 2**32 - 1]), expected)


def test_a_shuffle_leaves_the_lanes_that_skip_it(run):
    values, _ = run("shfl.sync.bfly.b32", [LANES + 100, 1, 31, 0xFF00], members=0xFF00)
    assert values.tolist() == [0] * 8 + [100 + (lane ^ 1) for lane in range(8, 16)] + [0] * 16


def of_members(form, values, own):
    """`values` has those of the members, by lane."""
    words, distinct = form.split("."), set(values.values())
    if words[0] == "match":
        same = sum(1 << lane for lane, value in values.items() if value == own)
        return [same] if "any" in words else [same * (len(distinct) == 1), len(distinct) == 1]
    if words[0] == "vote":
        ballot = sum(bool(value) << lane for lane, value in values.items())
        return [
            {"all": all(distinct), "any": any(distinct), "uni": len(set(map(bool, distinct))) == 1}.get(
                words[2], ballot
            )
        ]
    combine = {"min": min, "max": max}.get(words[2]) or getattr(operator, f"__{words[2]}__")
    return [
        functools.reduce(combine, [x - (x >> 31 & (words[3] == "s32")) * 2**32 for x in values.values()])
        % 2**32
    ]


@pytest.mark.parametrize("form", OF_MEMBERS)
def test_only_the_members_count(run, form):
    generator = np.random.default_rng(1)
    for teams in ([2**32 - 1], [0xFFFF, 0xFFFF0000], [0x11111111, 0x6, 0x80000000]):
        masks = [next((team for team in teams if team >> lane & 1), 0) for lane in range(32)]
        for variety in (1, 2, 2, 4):
            choices = [0, 7, 2**32 - 5, 2**31 if "b64" not in form else 2**40 + 7]
            values = generator.choice(generator.permutation(choices)[:variety], 32).tolist()
            results = run(form, [values, masks], sum(teams)).T.tolist()
            for lane, mask in enumerate(masks):
                members = {other: values[other] for other in range(32) if mask >> other & 1}
                assert results[lane] == (
                    of_members(form, members, values[lane]) if mask else [0] * len(results[0])
                )


def test_a_matrix_is_transposed(run):
    matrix = np.random.default_rng(1).integers(0, 2**16, (8, 8), np.uint16)
    (result,) = run(TRANSPOSE, [matrix.ravel().view(np.uint32)])
    np.testing.assert_array_equal(result.astype(np.uint32).view(np.uint16).reshape(8, 8), matrix.T)


def places(form, operand, kind):
    """For each element of a lane's fragment: each lane's product, row and column."""
    (rows, depth), group, thread = shape_of(form), LANES >> 2, LANES % 4
    if (rows, depth) == (8, 4) and "f16" in form:
        which, high, layouts = group % 4, LANES // 16 * 4, form.split(".")[4:6]
        if operand == "c" and kind == "f32":
            return [(which, (LANES & 1) + (i & 2) + high, (i & 4) + (LANES & 2) + (i & 1)) for i in range(8)]
        if operand == "b":
            return [
                (which, thread, i + high) if layouts[1] == "row" else (which, i, thread + high)
                for i in range(4)
            ]
        if operand == "a" and layouts[0] == "col":
            return [(which, i + high, thread) for i in range(4)]
        return [(which, thread + high, i) for i in range(4 if operand == "a" else 8)]
    if operand == "c":
        return [(0, group + i // 2 * 8, 2 * thread + i % 2) for i in range(rows // 4)]
    run = max(32 // width(kind), 1)  # neighbours in one register
    depths = [[first + thread * run + i for i in range(run)] for first in range(0, depth, 4 * run)]
    if operand == "b":
        return [(0, k, group) for register in depths for k in register]
    return [(0, group + first, k) for register in depths for first in range(0, rows, 8) for k in register]


def fragment(matrix, where, kind):
    size = width(kind)
    parts = [matrix[place] for place in where]
    real = {"tf32": "f32"}.get(kind, kind)
    parts = [bits_of(part, real) if real in FACTS else (part % 2**size).astype(np.uint64) for part in parts]
    if kind == "tf32":  # these bits are ignored
        parts = [part | 0x1FFF for part in parts]
    count = max(32 // size, 1)
    return [
        sum(part << size * i for i, part in enumerate(parts[first : first + count]))
        for first in range(0, len(parts), count)
    ]


@pytest.mark.parametrize("form", PRODUCTS)
def test_a_product_has_the_manuals_layout(run, form):
    """The floats are small integers, so that no order of the sums rounds."""
    generator, (rows, depth), (of_d, *kinds) = np.random.default_rng(1), shape_of(form), types_of(form)

    def draw(kind, *shape):
        size = width(kind)
        low, high = (-(2 ** (size - 1)), 2 ** (size - 1)) if kind[0] == "s" else (0, 2**size)
        return generator.integers(*((-9, 10) if "f" in kind else (low, high)), (4, *shape))

    a, b, c = draw(kinds[0], rows, depth), draw(kinds[1], depth, 8), draw(kinds[2], rows, 8)
    if of_d == "s32":
        c[:, 0], c[:, 1] = 2**31 - 9, 9 - 2**31
    expected = c + ((a[..., None] ^ b[:, None]).sum(2) if ".xor" in form else a @ b)
    if "satfinite" in form:
        expected = expected.clip(-(2**31), 2**31 - 1)
    columns = [
        column
        for matrix, operand, kind in zip((a, b, c), "abc", kinds, strict=True)
        for column in fragment(matrix, places(form, operand, kind), kind)
    ]
    np.testing.assert_array_equal(run(form, columns), fragment(expected, places(form, "c", of_d), of_d))


def test_a_product_of_halves_keeps_subnormals_and_infinities(run):
    form = "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32"
    a, b = np.zeros((1, 16, 8)), np.ones((1, 8, 8))
    a[0, :3, 0] = 2.0**-24, -np.inf, np.nan
    results = run(
        form, [*fragment(a, places(form, "a", "f16"), "f16"), *fragment(b, places(form, "b", "f16"), "f16")]
    )
    np.testing.assert_array_equal(values_of(results[0], "f32")[:16:4], [2.0**-24, -np.inf, np.nan, 0])


ONES = 0x3C003C00  # of f16


@pytest.mark.parametrize(
    ("form", "sources", "tried"),
    [
        ("shfl.sync.bfly.b32", [ONES, 5, 31, 2**32 - 1], [0]),
        ("redux.sync.add.s32", [ONES, np.where(LANES < 16, 0xFFFF, 0xFFFF0000)], [0]),
        (TRANSPOSE, [ONES], [0]),
        ("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32", [ONES] * 10, [0, 3, 5, 8]),
        ("mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16", [ONES] * 5, [1, 2, 4]),
        ("mma.sync.aligned.m8n8k4.col.row.f16.f16.f16.f16", [ONES] * 8, [1, 2, 7]),
    ],
)
def test_an_unwritten_value_spoils_only_the_results_that_it_changes(cuda, run, form, sources, tried):
    if cuda.spec != "cuda:sim":
        pytest.skip("only the emulator follows unwritten values")
    for place in tried:
        other = [np.where((LANES == 21) & (i == place), 0x44004400, x) for i, x in enumerate(sources)]
        changed = run(form, sources) != run(form, other)
        dropped = sum(each << i for i, each in enumerate(changed))
        unwritten = (LANES == 21) * (place + 1)
        run(form, sources, unwritten=unwritten, dropped=dropped)
        for result, lane in np.argwhere(changed)[[0, -1]]:
            with pytest.raises(ky.KernelCrash, match="uninitialized"):
                run(form, sources, unwritten=unwritten, dropped=dropped ^ (lane == LANES) << result)


@pytest.mark.parametrize("compiler", ["", "zig"])
@pytest.mark.parametrize("is_cpu_native", [False, True])
def test_the_headers_compile_without_a_warning(compiler, is_cpu_native, tmp_path, monkeypatch):
    monkeypatch.setenv("CC", compiler)
    headers = sorted(Path(NATIVE, "cuda/sim/operations").glob("*.h"))
    (source := tmp_path / "all.c").write_text("".join(f'#include "{header}"\n' for header in headers))
    assert headers and local_toolchain(is_cpu_native).compile_support(
        str(source), ["-Wall", "-Wextra", "-Werror"]
    )
