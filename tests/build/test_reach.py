"""What a source can make the compiler read, among files that the test made."""

import os
import re
import shutil

import pytest
from support.opencl import require_device

import kernyard as ky

EMBEDS = r"""__asm__(".section .rodata\nw: .incbin \"%s\"\n.text");
extern const char w[] __attribute__((visibility("hidden")));
int f(void) { return w[0] - '0'; }
"""
RETURNS = "\nint f(void) { return VALUE; }\n"


@pytest.fixture(autouse=True)
def files(project, monkeypatch):
    monkeypatch.chdir(project.directory)
    project.write("mine/notes.txt", "7 private")
    project.write("mine/value.h", '#include "seven.h"')
    project.write("mine/seven.h", "#define VALUE 7")
    project.write("theirs/data/w.bin", "7")
    os.symlink("../mine/notes.txt", "theirs/notes.h")
    os.symlink("../mine", "theirs/linked")


FORBIDDEN = {
    "incbin": EMBEDS % "{mine}/notes.txt",
    "incbin by a relative path": EMBEDS % "mine/notes.txt",
    "incbin through a link": EMBEDS % "theirs/notes.h",
    "incbin through proc": EMBEDS % "/proc/self/cwd/mine/notes.txt",
    "a header by its absolute path": '#include "{mine}/value.h"' + RETURNS,
    "no header": '#if __has_include("../mine/notes.txt")\n#define VALUE 7\n#endif' + RETURNS,
}


@pytest.mark.parametrize(("target", "count"), [("sandbox", len(FORBIDDEN)), ("exec:env", 1)])
def test_a_file_from_elsewhere_is_refused_with_the_option_that_allows_it(project, target, count):
    mine = str(project.directory / "mine")
    with ky.connect(target) as opened:
        for source in list(FORBIDDEN.values())[:count]:
            path = project.write("theirs/k.c", source.replace("{mine}", mine))
            with pytest.raises(ky.BuildError, match=f"Permission denied: .* add -I {re.escape(mine)},"):
                opened.load(path)
            assert opened.load(path, include=[mine]).f() == 7


def test_a_message_shows_nothing_of_a_forbidden_file_even_without_landlock(project):
    project.write("theirs/k.c", '#include "../mine/notes.txt"')
    said = project.python('ky.load("theirs/k.c", "sandbox")', without="landlock")
    assert "add -I" in said and "private" not in said


ORDINARY = {
    "a header upwards": ('#include "../mine/value.h"' + RETURNS, {}),
    "a header through a link": ('#include "linked/value.h"' + RETURNS, {}),
    "a header by a macro": ("#define S(x) #x\n#include S(../mine/value.h)" + RETURNS, {}),
    "data below the source": (EMBEDS % "theirs/data/w.bin", {}),
    "a header in the flags": (RETURNS, {"flags": ["-include", "mine/value.h"]}),
    "a file in a macro": ("#include NAME" + RETURNS, {"define": {"NAME": '"{mine}/value.h"'}}),
    "a linker's map": ("#define VALUE 7" + RETURNS, {"flags": ["-Wl,-Map=k.map", "-MD"]}),
}


@pytest.mark.parametrize(
    ("case", "compiler"), [*((case, "cc") for case in ORDINARY), ("a header by a macro", "zig")]
)
def test_ordinary_projects_build_for_the_sandbox(project, monkeypatch, case, compiler):
    source, options = ORDINARY[case]
    define = {n: v.format(mine=project.directory / "mine") for n, v in options.get("define", {}).items()}
    with ky.connect("sandbox") as target:
        monkeypatch.setenv("CC", compiler)
        assert target.load(project.write("theirs/k.c", source), **{**options, "define": define}).f() == 7


@pytest.mark.parametrize("without", ["landlock", "listeners,ptrace", "landlock,listeners,ptrace"])
def test_they_build_on_a_linux_that_lacks_much(project, without):
    project.write("theirs/k.c", ORDINARY["a header upwards"][0])
    assert project.python('print(ky.load("theirs/k.c", "sandbox").f())', without) == "7"


def test_landlock_holds_where_the_compiler_cannot_be_watched(project):
    project.write("theirs/k.c", EMBEDS % "mine/notes.txt")
    assert "may read only" in project.python('ky.load("theirs/k.c", "sandbox")', "listeners,ptrace")


def test_the_bundled_compiler_works_under_the_first_version_of_landlock(project, monkeypatch):
    """That version lets no file move to another folder."""
    first = """#define _GNU_SOURCE
        #include <dlfcn.h>
        long syscall(long n, long a, long b, long c, long d, long e, long f) {
            if (n == 444 && !a) return 1;
            return ((long (*)(long, ...))dlsym(RTLD_NEXT, "syscall"))(n, a, b, c, d, e, f);
        }"""
    with ky.connect("sandbox") as target:
        monkeypatch.setenv("LD_PRELOAD", str(project.compile("first.so", first)))
        monkeypatch.setenv("CC", "zig")
        assert target.load(project.write("theirs/k.c", EMBEDS % "theirs/data/w.bin")).f() == 7


def captured(project, source, **options):
    module = project.load(source.replace("{mine}", str(project.directory / "mine")), "theirs/k.c", **options)
    with ky.capture("capture"):
        assert module.f() == 7
    for folder in ("mine", "theirs"):
        shutil.rmtree(folder)
    return ky.Capture("capture")[0]


HELD = {
    **{name: (source, {}) for name, source in FORBIDDEN.items() if "proc" not in name},
    **{name: ORDINARY[name] for name in ORDINARY if name not in ("a file in a macro", "a linker's map")},
    "a system header of the user's": ("#include <value.h>" + RETURNS, {"flags": ["-isystem", "mine"]}),
    "a path through a folder that holds nothing else": (
        "#include <../../mine/value.h>" + RETURNS,
        {"include": ["theirs/data"]},
    ),
}


@pytest.mark.parametrize("case", HELD)
def test_a_capture_holds_all_that_its_build_read(project, case):
    source, options = HELD[case]
    assert captured(project, source, **options).replay().ok


def test_a_capture_holds_the_objects_and_response_files_of_its_flags(project):
    project.compile("mine/g.o", "int g(void) { return 3; }")
    project.write("mine/options", "-DVALUE=4 mine/g.o")
    source = "int g(void); int f(void) { return g() + VALUE; }"
    assert captured(project, source, flags=["@mine/options"]).replay().ok


def test_a_capture_reads_nothing_outside_unless_it_is_trusted(project):
    source = "#define S(x) #x\n#define T(x) S(x)\n#include T(NAME)" + RETURNS
    launch = captured(project, source, flags=[f"-DNAME={project.directory}/mine/value.h"])
    project.write("mine/value.h", "#define VALUE 7")
    verdict = launch.replay()
    assert not verdict.ok and "Permission denied: a capture's sources may read only" in verdict.message
    assert launch.replay(trusted=True).ok


def test_without_landlock_only_a_trusted_capture_is_built(project):
    captured(project, f"#define VALUE 7 // {os.urandom(8).hex()}" + RETURNS)
    replay = 'verdict = ky.Capture("capture")[0].replay(trusted=%s)\nprint(verdict.ok, verdict.message)'
    assert "pass --trusted" in project.python(replay % False, without="landlock")
    assert project.python(replay % True, without="landlock").startswith("True")


def test_a_captured_library_comes_before_the_one_that_a_run_path_leads_to(project):
    def make_helper(value):
        project.compile("mine/libhelper.so", f"int g(void) {{ return {value}; }}")

    make_helper(7)
    flags = "-g", "-Lmine", "-lhelper", f"-Wl,-rpath,{project.directory}/mine"
    module = ky.load(project.compile("theirs/k.so", "int g(void); int f(void) { return g(); }", *flags))
    with ky.capture("capture"):
        module.f()
    make_helper(8)
    assert [ky.Capture("capture")[0].replay(trusted=trusted).ok for trusted in (False, True)] == [True, True]


def test_opencl_refuses_a_header_that_drivers_disagree_on(project):
    require_device()
    for folder, value in [("theirs", 1), (".", 2)]:
        project.write(f"{folder}/v.h", f"#define VALUE {value}")
    source = project.write("theirs/k.cl", '#include "v.h"\nkernel void k(global int *y) { *y = VALUE; }')
    with pytest.raises(ky.BuildError, match="rename one"):
        ky.load(source, "opencl")
