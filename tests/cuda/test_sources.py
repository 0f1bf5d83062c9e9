"""From .cu and .ptx files to images: names, Signatures, flags and errors. Nothing here runs a kernel."""

import random
import re
from pathlib import Path

import pytest
from support.manual import run_examples

import kernyard as ky
from kernyard.build.request import as_project, make_request
from kernyard.signature.model import ArrayType, Scalar
from kernyard.targets.cuda.sources import build_image, find_nvcc
from kernyard.targets.cuda.sources.clang import entry_of
from kernyard.targets.cuda.sources.mending import mended
from kernyard.targets.cuda.sources.options import read_options

FLOAT, HALF = Scalar("float", 4), Scalar("float", 2)
NAMES = """
#include <kernyard.h>
#include <cuda_bf16.h>
constexpr int WIDTH = 5;
struct Body { float3 place; half mass; int *tags; };

__global__ void saxpy(int n, float a, const float x[n], KY_OUT float y[n]) { y[0] = a * x[0]; }
extern "C" __global__ void shapes(int m, int k, const half a[m][k], KY_OUT KY_SIZE(m, WIDTH) float4 *o,
                                  float3 v, nv_bfloat162 *pairs, Body body) {}
namespace v2 { static __global__ void hidden(int *x) {} namespace { __global__ void nameless(int *x) {} } }
__global__ void fill(int *x) {}
__global__ void fill(float *x) {}
template <class T, int N> __global__ void tile(KY_SIZE(N) T *x) { x[0] = N; }
template __global__ void tile<int, 3>(int *);
__global__ void by_reference(const Body &body) {}
__constant__ half2 table[3];
__device__ Body first;
__device__ const int limit = 7;
__device__ float helper(float x) { return x; }
void reference(float *x) { *x = 1; }
extern "C" void solve(float *x) {}
"""
BY_HAND = """
.version 8.0
.target sm_80
.address_size 64
.visible .entry bare(.param .u64 where, .param .f32 by) { ret; }
"""


def build(files, **options):
    return build_image(make_request(files.encode() if isinstance(files, str) else files, **options))


def ptx_of(image):
    return Path(image.path(image.details["ptx"][0])).read_text()


@pytest.fixture(scope="module")
def names():
    return build(NAMES)


def test_each_kernel_is_offered_under_its_plain_name_and_nothing_else(names):
    assert set(names.interface.names) == {
        *("saxpy", "shapes", "v2::hidden", "v2::nameless", "by_reference", "solve"),
        *("fill(int*)", "fill(float*)", "tile<int, 3>"),
    }
    entries = set(re.findall(r"\.entry (\w+)", ptx_of(names)))
    assert {names.interface.symbols.get(name, name) for name in names.details["kernels"]} == entries
    problems = {
        x: problem for x in names.interface.names if (problem := names.interface.signature(x).problem)
    }
    assert problems.keys() == {"by_reference", "solve"} and "launches nothing" in problems["solve"]


def test_extents_and_outputs_are_as_in_c(names):
    *_, x, y = names.interface.signature("saxpy").parameters
    assert (x.extents, x.type.const, y.extents, y.out) == (("n",), True, ("n",), True)
    assert names.interface.signature("tile<int, 3>").parameters[0].extents == (3,)


def test_halves_are_numbers_and_vectors_are_rows(names):
    _, _, a, o, v, pairs, body = names.interface.signature("shapes").parameters
    assert (a.type.to, a.extents, o.type.to, o.extents) == (HALF, ("m", "k"), FLOAT, ("m", 5, 4))
    assert (v.type, pairs.type.to) == (ArrayType(FLOAT, 3), Scalar("bfloat", 2))
    assert [(x.offset, x.type) for x in body.type.fields[:2]] == [(0, ArrayType(FLOAT, 3)), (12, HALF)]


def test_variables_of_the_device_have_their_types(names):
    types = {name: variable.type for name, (_, variable) in names.interface.variables.items()}
    assert types.keys() == {"table", "first"}
    assert (types["table"], types["first"].size) == (ArrayType(ArrayType(HALF, 2), 3), 24)


def test_exports_make_instances_and_choose_overloads():
    image = build(NAMES, exports=["tile<double, 7>", "fill(float *)"])
    assert image.interface.names == ["tile<double, 7>", "fill(float*)"]
    assert f".entry {image.interface.symbols['tile<double, 7>']}(" in ptx_of(image)
    assert image.interface.signature("tile<double, 7>").parameters[0].extents == (7,)


@pytest.mark.parametrize(
    "entry", ["_Z1kPi", "_ZN2v21kEPi", "_ZN3a111kEPi", "_ZN2v2L12kkkkkkkkkkkkEv", f"_ZN2v190{'k' * 90}Ev"]
)
def test_the_digits_that_end_a_namespace_are_not_taken_for_a_length(entry):
    name = re.search("k+", entry)[0]
    stub = entry.replace(f"{len(name)}{name}", f"{len(name) + 15}__device_stub__{name}")
    assert stub != entry and entry_of(stub) == entry


def test_ptx_tells_what_its_names_and_parameters_show(names):
    image = build(ptx_of(names))
    assert set(image.interface.names) == set(names.details["kernels"])
    n, a, x, y = (each.type for each in image.interface.signature("saxpy").parameters)
    assert (n, a, x.to, x.const, y.const) == (Scalar("int", 4), FLOAT, FLOAT, True, False)


def test_ptx_that_does_not_mark_its_pointers_needs_signatures():
    assert "whether where is a pointer" in build(BY_HAND).interface.signature("bare").problem
    crlf = "\ufeff" + BY_HAND.replace("\n", "\r\n")
    declared = build(crlf, signatures="__global__ void bare(KY_SIZE(2) half2 *x, float by);")
    assert declared.interface.signature("bare").parameters[0].extents == (2, 2)
    for wrong, said in (("float *x, double by", "by is a .f32"), ("float *x", "has 2 parameters")):
        with pytest.raises(ky.BuildError, match=said):
            build(BY_HAND, signatures=f"void bare({wrong});")


def test_options_reach_the_device_and_an_edited_header_is_seen(tmp_path):
    (folder := tmp_path / "headers").mkdir()
    (source := tmp_path / "k.cu").write_bytes(
        b'\xef\xbb\xbf#include "more.cuh"\r\n__global__ void k(int n, float *x) { x[N] = expf(x[MORE]); }\r\n'
    )
    options = {
        "include": [folder],
        "define": {"N": 11},
        "flags": "-O3 --use_fast_math -arch=sm_80 -std=c++17 -lineinfo -Xptxas -v -lcudart".split(),
        "signatures": "__global__ void k(int n, float x[n]);",
    }
    for more in (5, 6):
        (folder / "more.cuh").write_text(f"#define MORE {more}\n")
        image = build(source, **options)
        assert all(word in ptx_of(image) for word in ("+44]", f"+{4 * more}]", "ex2.approx", str(source)))
    assert image.interface.signature("k").parameters[1].extents == ("n",)
    assert build(source, **options).directory == image.directory


@pytest.mark.parametrize(
    ("flags", "device", "chosen"),
    [
        ("", 90, "80"),
        ("", 75, "75"),
        ("-arch sm_52", 80, "80"),
        ("--gpu-architecture=sm_90a", 90, "90a"),
        ("-gencode arch=compute_80,code=sm_80 -gencode=arch=compute_90,code=sm_90", 80, "80"),
    ],
)
def test_code_is_for_the_newest_architecture_asked_for_that_the_device_runs(flags, device, chosen):
    assert read_options(make_request([], flags=flags.split()), device).architecture == chosen


@pytest.mark.parametrize(
    ("flag", "said"),
    [
        ("-arch=sm_90", "for sm_90, but this device is an sm_80"),
        ("-arch=ampere", "such as sm_80"),
        ("-rdc=true", "does not link device code"),
        ("--fmad=maybe", "true or false"),
        ("-Xcompiler", "needs a value"),
        ("--no-such-flag", "unknown argument: '--no-such-flag'"),
    ],
)
def test_a_flag_that_cannot_be_honoured_is_refused(flag, said):
    with pytest.raises((ky.ArgumentError, ky.BuildError), match=said):
        build("__global__ void k() {}", flags=[flag])


@pytest.mark.parametrize(
    ("header", "said"),
    [
        ("cub/cub.cuh", "NVIDIA's CUB.*nvcc"),
        ("curand.h", "toolkit"),
        ("torch/extension.h", "PyTorch's.*take pointers"),
    ],
)
def test_a_library_that_we_lack_is_named(header, said):
    with pytest.raises(ky.BuildError, match=said):
        build(f"#include <{header}>\n__global__ void k() {{}}")


def test_a_name_that_our_headers_lack_is_explained():
    with pytest.raises(ky.BuildError, match=r"^kernyard's headers have no cudaGraph_t"):
        build("cudaGraph_t graph;")


@pytest.mark.parametrize(
    ("written", "shown"),
    [
        ("k<float> << <a >> 1, b<c>() >\n> > (x);", "k<float> <<< a >> 1, b<c>() \n >>> (x);"),
        ('asm volatile("mov %0, %laneid;" "%%tid.x %n1" : "=r"(x));', "%%laneid"),
        ("static texture <float> t;", "static __device__ texture"),
        ("k<<<1, 2>>>(x); out << a<b<c<d> > >(e);", None),
        ('asm("mov %r1, %laneid;"); printf("%ld", x); a = texture < 3;', None),
    ],
)
def test_mending_changes_only_what_clang_would_refuse(written, shown):
    copy = mended(written.encode()).decode()
    assert shown in copy if shown else copy == written
    assert "%%%" not in copy and "%%n1" not in copy and copy.count("\n") == written.count("\n")


def test_the_headers_live_with_the_bundled_libraries_too(monkeypatch):
    """They are newer than most systems', and serve where there is no g++."""
    monkeypatch.setenv("CC", "zig")
    code = (
        "__host__ __device__ float f(float x) { return std::exp(x) + rsqrtf(x) + std::pow(x, 2) + sqrt(2); }"
    )
    image = build(f"#include <cmath>\n{code}\n__global__ void k(float *x) {{ *x = f(*x); }}")
    assert "rsqrt.approx" in ptx_of(image)


def test_a_source_has_as_much_of_the_standard_library_unasked_as_nvcc_gives_it():
    image = build("__global__ void k(int *x) { *x = std::min(*x, std::numeric_limits<short>::max() + 0); }")
    assert "32767" in ptx_of(image)


def test_mending_any_text_keeps_its_lines_and_words():
    rng, pieces = (
        random.Random(1),
        ["<", "<<", ">", ">>", " ", "\n", "(", ";", "k", 'asm("', "%tid", '":', "%0"],
    )
    texts = ["".join(rng.choices(pieces, k=40)).encode() for _ in range(3000)]
    for text in [*texts, b"< " * 100_000]:
        copy = mended(text)
        assert copy.count(b"\n") == text.count(b"\n")
        assert re.sub(rb"[\s%]", b"", copy) == re.sub(rb"[\s%]", b"", text)
    assert sum(mended(text) != text for text in texts) > 5


def test_a_confined_source_reads_no_other_file_even_only_for_the_device(tmp_path):
    (secret := tmp_path / "secret.txt").write_text("7")
    (project := tmp_path / "project").mkdir()
    (source := project / "k.cu").write_text(
        f'__global__ void k(int *x) {{\n#ifdef __CUDA_ARCH__\n*x =\n#include "{secret}"\n;\n#endif\n}}'
    )
    with pytest.raises(ky.BuildError, match=r"secret\.txt: Permission denied"):
        build_image(as_project(make_request(source)))


WITH_TOOLKIT = """
#include <cuComplex.h>
#include <cuda_fp16.h>
#include <kernyard.h>
template <int N> __global__ void total(KY_SIZE(N) const float *x, KY_OUT float *sum) {
    atomicAdd(sum, cuCabsf(make_cuComplex(x[threadIdx.x], 1)));
}
static __global__ void clear(int n, KY_SIZE(n) half2 *pairs) {}
extern "C" void solve(const float *x, float *sum) { total<32><<<1, 32>>>(x, sum); }
"""


@pytest.mark.skipif(not find_nvcc(), reason="needs nvcc, which no package of Debian's main has")
def test_for_a_real_gpu_nvcc_builds_what_needs_its_headers():
    image = build_image(as_project(make_request(WITH_TOOLKIT.encode())), may_use_nvcc=True)
    assert (set(image.details["kernels"]), image.details["launchers"]) == ({"total<32>", "clear"}, ["solve"])
    assert all(f".entry {symbol}(" in ptx_of(image) for symbol in image.interface.symbols.values())
    x, total = image.interface.signature("total<32>").parameters
    assert (x.name, x.extents, total.name, total.out) == ("x", (32,), "sum", True)
    pairs = image.interface.signature("clear").parameters[1]
    assert (pairs.type.to, pairs.extents) == (HALF, ("n", 2))
    assert not image.interface.signature("solve").problem


def test_other_targets_say_where_cuda_runs(tmp_path):
    (source := tmp_path / "k.cu").write_text("__global__ void k() {}")
    with pytest.raises(ky.LoadError, match="cuda:sim"):
        ky.load(source, "host")


def test_the_examples_do_what_the_page_says(tmp_path):
    run_examples("docs/cuda-sources.md", tmp_path)
