"""What is called is what was declared, or the load says why not."""

import os
import subprocess

import numpy as np
import pytest
from support.system import require_program

import kernyard as ky


@pytest.fixture
def library(tmp_path):
    def compiled(name, source, *flags, compiler="gcc", suffix=".c"):
        (tmp_path / f"{name}{suffix}").write_text(source)
        command = [compiler, "-shared", "-fPIC", "-w", f"{name}{suffix}", "-o", f"lib{name}.so", *flags]
        subprocess.run(command, check=True, cwd=tmp_path)
        return str(tmp_path / f"lib{name}.so")

    return compiled


STRUCTS = "struct pair { int a; float b; }; struct node { struct node *next; int v; }; enum e { A };\n"
CONTRADICTIONS = [
    ("int f(long x)", "int f(int x)", "x has another type"),
    ("int f(unsigned x)", "int f(int x)", "x has another type"),
    ("long f(int x)", "int f(int x)", "the result"),
    ("int f(const double *x)", "int f(const float x[2])", "x has another type"),
    ("int f(int *x)", "int f(long x)", "x has another type"),
    ("int f(int **x)", "int f(int *x)", "x has another type"),
    ("int f(int x)", "int f(int x, int y)", "number of parameters"),
    ("int f(int m, int n)", "int f(int n, int m)", "another order"),
    ("int f(float x[][3])", "int f(float x[2][4])", "x has other extents"),
    ("int f(const int *x)", "int f(KY_OUT int *x)", "cannot be KY_OUT"),
    ("int f(int (*g)(double))", "int f(int (*g)(float))", "g has another type"),
    ("int f(struct pair *p)", "struct q { float b; int a; }; int f(struct q *p)", "p has another type"),
    ("int f(struct pair *p)", "struct q { int a; }; int f(struct q *p)", "p has another type"),
]
ADDITIONS = [
    ("int f(int n, float *x)", "int f(int count, const float x[count])"),
    ("int f(void *x)", "int f(KY_OUT float x[4])"),
    ("int f(struct pair *p)", "int f(void *p)"),
    ("int f(long long n, char *s, enum e k)", "int f(int64_t n, uint8_t *s, int k)"),
    ("int f(int m, int k, float x[m * k])", "int f(int m, int k, float x[m][k])"),
    ("int f(struct node *p)", "struct list { struct list *next; int value; }; int f(struct list *p)"),
    ("int f(int x)", "void f(int x)"),
]


def numbered(rows, column, ending):
    texts = (
        row[column].replace(" f(", f" f{i}(").replace("struct q", f"struct q{i}")
        for i, row in enumerate(rows)
    )
    return "".join(f"{text}{ending}\n" for text in texts)


@pytest.mark.parametrize("form", ["source", "binary", "library"])
def test_signatures_may_add_to_a_definition_but_not_contradict_it(library, form):
    rows = [*CONTRADICTIONS, *ADDITIONS]
    source, declared = STRUCTS + numbered(rows, 0, "{ return 0; }"), numbered(rows, 1, ";")
    file = source.encode() if form == "source" else library("defined", source, "-g")
    module = ky.load(
        *([[]] if form == "library" else [file]), signatures=declared, libraries=[file] * (form == "library")
    )
    for i, row in enumerate(rows):
        with pytest.raises(ky.ArgumentError) as caught:
            module[f"f{i}"](unknown=0)
        if row in CONTRADICTIONS:
            assert "does not match" in str(caught.value) and row[2] in str(caught.value), row
        else:
            assert "does not match" not in str(caught.value), row


@pytest.mark.parametrize("extent", ["n / 2", "m"])
def test_an_extent_may_not_promise_less_than_the_source_needs(extent):
    module = ky.load(
        b"void f(int m, int n, int x[n]) {}", signatures=f"void f(int m, int n, int x[{extent}]);"
    )
    with pytest.raises(ky.ArgumentError, match="x has other extents"):
        module.f(2, 4, np.zeros(2, "i"))


def test_an_import_is_declared_as_the_source_calls_it():
    with pytest.raises(ky.BuildError, match="does not match its declaration in the source"):
        ky.load(b"long g(long); long f(void) { return g(1); }", signatures="int g(int);", imports={"g": abs})


def test_debug_information_that_would_mislead_is_not_used(library):
    bare = library("bare", "double f(double x) { return 2 * x; }", "-g1")
    with pytest.raises(ky.ArgumentError, match="signature is unknown"):
        ky.load(bare).f()
    assert ky.load(bare, signatures="double f(double x);").f(2) == 4
    old = library("old", "float f(x) float x; { return 2 * x; }", "-g")
    with pytest.raises(ky.ArgumentError, match="old style"):
        ky.load(old).f(2)
    assert ky.load(old, signatures="float f(double x);").f(2) == 4


def test_debug_information_of_another_language_is_named(library):
    require_program("gfortran", "gfortran")
    source = "module m; contains; integer function twice(n) bind(c); twice = 2 * n; end; end"
    path = library("fortran", source, "-g", compiler="gfortran", suffix=".f90")
    with pytest.raises(ky.ArgumentError, match=r"Fortran.*signatures="):
        ky.load(path).twice(4)
    assert ky.load(path, signatures="int twice(const int n[1]);").twice(np.int32([4])) == 8


@pytest.mark.parametrize(
    ("before", "attribute", "flags"),
    [
        ("", '__attribute__((scalar_storage_order("big-endian")))', []),
        ("#pragma scalar_storage_order big-endian\n", "", []),
        ("", "", ["-fsso-struct=big-endian"]),
    ],
)
@pytest.mark.parametrize("member", ["int v", "int v[2]"])
def test_a_struct_of_the_other_byte_order_is_refused(library, monkeypatch, before, attribute, flags, member):
    monkeypatch.setenv("CC", "gcc")
    source = f"""struct __attribute__((scalar_storage_order("little-endian"))) own {{ int v; }};
        {before}struct {attribute} s {{ {member}; }};
        int get(struct s *p) {{ return 0; }} int plain(struct own *p) {{ return p->v; }}"""
    for module in ky.load(source.encode(), flags=flags), ky.load(library("order", source, "-g", *flags)):
        assert module.plain({"v": 3}) == 3
        with pytest.raises(ky.ArgumentError, match="other byte order"):
            module.get(np.zeros(1, [("v", "i4")]))


def test_a_struct_that_doubles_at_each_level_is_refused_and_not_walked():
    levels = "".join(f"struct s{i + 1} {{ struct s{i} a, b; }};" for i in range(40))
    module = ky.load(
        f"struct s0 {{ char *p; }}; {levels} void f(struct s40 *p) {{}} int g(void) {{ return 1; }}".encode()
    )
    assert module.g() == 1
    with pytest.raises(ky.ArgumentError, match="over 65536 members"):
        module.f({})


def test_letters_of_any_language_name_structs_and_members():
    source = "struct données { int größe; }; typedef struct données 型; int f(型 *d) { return d->größe; }"
    assert ky.load(source.encode()).f({"größe": 2}) == 2


@pytest.mark.parametrize("target", ["host", "sandbox", "cortex-m4"])
def test_an_import_that_a_constructor_calls_answers_or_fails_the_load(target):
    source = b"""int g(void); int kept; int f(void) { return kept; }
        __attribute__((constructor)) static void start(void) { kept = g(); }"""
    if target == "cortex-m4":
        assert ky.load(source, target, imports={"g": lambda: 7}).f() == 7
    else:
        with pytest.raises(ky.LoadError, match="a constructor calls the import g"):
            ky.load(source, target, imports={"g": lambda: 7})


def test_an_error_in_a_constructor_fails_the_load():
    with pytest.raises(ky.LoadError, match="no table 3"):
        ky.load(
            b"""#include <kernyard.h>
            __attribute__((constructor)) void start(void) { ky_error("no table %d", 3); }"""
        )


@pytest.mark.parametrize("target", ["host", "sandbox", "cortex-m4"])
def test_an_import_is_called_even_if_the_compiler_knows_its_name(target):
    source = b"""#include <ctype.h>\n#include <math.h>\n#include <stdlib.h>
        double f(double x) { return fabs(x) + sqrt(4) + abs((int)x) + atoi("1") + toupper((int)x); }"""
    answers = {"fabs": 1, "sqrt": 10, "abs": 100, "atoi": 1000, "toupper": 10000}
    imports = {name: lambda _, value=value: value for name, value in answers.items()}
    assert ky.load(source, target, imports=imports).f(0) == 11111


@pytest.mark.parametrize("target", ["host", "sandbox"])
@pytest.mark.parametrize("compiler", ["gcc", "zig"])
def test_a_named_library_comes_before_the_c_library(library, monkeypatch, target, compiler):
    monkeypatch.setenv("CC", compiler)
    dice = library("dice", "long random(void) { return 4; } int daylight = 5;")
    cup = library("cup", "long random(void); long shake(void) { return random(); }", dice)
    source = b"""long random(void), shake(void); extern int daylight;
        long early, (*pointer)(void) = random;
        __attribute__((constructor)) static void start(void) { early = random(); }
        long roll(void) {
            return random() + 10 * early + 100 * pointer() + 1000 * shake() + 10000 * daylight;
        }"""
    assert ky.load(source, target, libraries=[dice, cup]).roll() == 54444


@pytest.mark.parametrize("target", ["host", "sandbox"])
def test_a_declaration_chooses_its_symbol_and_version(library, tmp_path, target):
    (tmp_path / "versions").write_text("OLD {}; NEW {};")
    source = """int pick(void) { return 1; } int other(void) { return 2; }
        int was(void) { return 3; } int is(void) { return 4; }
        __asm__(".symver was, aged@OLD"); __asm__(".symver is, aged@@NEW");"""
    path = library("pick", source, "-g", "-Wl,--version-script=versions")
    declared = 'int pick(void) __asm__("other"); int first(void) __asm__("aged@OLD"); int aged(void);'
    module = ky.load(path, target, signatures=declared)
    assert (module.pick(), module.first(), module.aged()) == (2, 3, 4)
    assert ky.load(path, target, signatures='__asm__(".symver aged, aged@OLD"); int aged(void);').aged() == 3
    with ky.capture(tmp_path / "picked"):
        module.pick()
    assert all(launch.replay().ok for launch in ky.read_capture(tmp_path / "picked"))


def test_a_system_header_chooses_the_symbol_too():
    text = np.zeros(64, np.uint8)
    assert ky.load([], signatures="#include <string.h>", exports=["strerror_r"]).strerror_r(2, text, 64) == 0
    assert text.tobytes().startswith(os.strerror(2).encode())
