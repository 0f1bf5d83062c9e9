"""A load agrees with a build from an empty cache, whatever has changed since the last."""

import os
import random
import shutil
from contextlib import nullcontext
from pathlib import Path

import pytest
from support.sgx import load_keeper

import kernyard as ky
from kernyard.build import entries
from kernyard.build.request import make_request
from kernyard.build.survey import survey

VALUE = '#include "value.h"\nint f(void) { return VALUE; }\n'
FIRST = 'extern const char w[] __attribute__((visibility("hidden")));\nint f(void) { return w[0] - 48; }\n'
INCBIN = '__asm__(".section .rodata\\nw: .incbin \\"w" ".bin\\"\\n.text");\n' + FIRST
CALLS = "int g(void); int f(void) { return g(); }"


@pytest.fixture(autouse=True)
def inside(project, monkeypatch):
    monkeypatch.chdir(project.directory)


@pytest.fixture
def builds():
    seen = []
    token = entries.progress.set(lambda what: nullcontext("k.c" in what and seen.append(what)))
    yield seen
    entries.progress.reset(token)


# The files, those that are then written, and the options.
CHANGES = {
    "incbin": ({"k.c": INCBIN, "w.bin": "1"}, {"w.bin": "2"}, {}),
    "incbin that hides another": ({"k.c": INCBIN, "inc/w.bin": "1"}, {"w.bin": "2"}, {}),
    "the assembler's include": (
        {"k.c": FIRST, "w.s": '.section .rodata\n.global w\nw: .include "w.inc"\n', "w.inc": ".byte 49\n"},
        {"w.inc": ".byte 50\n"},
        {},
    ),
    "has_include": (
        {"k.c": 'int f(void) { return\n#if __has_include("sub/v.h")\n1 +\n#endif\n1; }'},
        {"sub/v.h": ""},
        {},
    ),
    "a header that hides the system's": (
        {"k.c": "#include <stdlib.h>\nint f(void) { return EXIT_FAILURE; }"},
        {"inc/stdlib.h": "#define EXIT_FAILURE 2"},
        {},
    ),
    "a header beside a header": (
        {"k.c": '#include "sub/a.h"', "sub/a.h": VALUE, "inc/value.h": "#define VALUE 1"},
        {"sub/value.h": "#define VALUE 2"},
        {},
    ),
    "a system header of the user's": (
        {"k.c": VALUE, "own/value.h": "#define VALUE 1"},
        {"own/value.h": "#define VALUE 2"},
        {"flags": ["-isystem", "own"]},
    ),
    "a response file": (
        {"k.c": "int f(void) { return VALUE; }", "options": "-DVALUE=1"},
        {"options": "-DVALUE=2"},
        {"flags": ["@options"]},
    ),
}


@pytest.mark.parametrize("target", ["host", "cortex-m4"])
@pytest.mark.parametrize("case", CHANGES)
def test_a_change_is_noticed_and_nothing_else_builds_again(project, builds, case, target):
    files, changed, options = CHANGES[case]
    sources = [project.write(*each) for each in files.items()]
    with ky.connect(target) as opened:
        for value in (1, 1, 2, 2):
            for each in changed.items() if value == 2 else ():
                project.write(*each)
            module = opened.load([x for x in sources if x.suffix in (".c", ".s")], include=["inc"], **options)
            assert (module.f(), len(builds)) == (value, value)


def test_the_bundled_compiler_embeds_the_new_file(project):
    for value in (1, 2):
        project.write('a" b/w.bin', bytes([value]))
        source = 'const char w[] = {\n#embed "w.bin"\n}; int f(void) { return w[0]; }'
        assert project.load(source, 'a" b/k.c', target="cortex-m4").f() == value


def test_what_a_linker_script_names_is_watched(project):
    project.write("more.ld", "EXTERN(g) INPUT(-lextra)")
    for value, folder in enumerate(["late", "late", "early"]):
        member = project.compile("g.o", f"int g(void) {{ return {value}; }}")
        project.run("ar", "rc", project.write(f"{folder}/.keep", "").with_name("libextra.a"), member)
        assert project.load(CALLS, flags=["-Learly", "-Llate", "-Wl,more.ld"]).f() == value


def test_a_link_that_leads_elsewhere_is_noticed(project):
    for value in (1, 2):
        project.write(f"v{value}/value.h", f"#define VALUE {value}")
        os.symlink(f"v{value}", "new")
        os.replace("new", "the-current-version")
        assert project.load(VALUE, flags=["-isystem", os.path.abspath("the-current-version")]).f() == value


def test_the_working_directory_counts_only_if_a_file_is_found_from_it(project, monkeypatch, builds):
    embeds, plain = project.write("a/k.c", INCBIN), project.write("b/k.c", "int f(void) { return 0; }")
    for value in (1, 2):
        monkeypatch.chdir(project.write(f"{value}/w.bin", str(value)).parent)
        assert (ky.load(embeds).f(), ky.load(plain).f()) == (value, 0)
    assert len(builds) == 3


@pytest.mark.parametrize("variable", ["CPATH", "C_INCLUDE_PATH"])
def test_a_search_path_in_the_environment_is_followed(project, monkeypatch, variable):
    source = project.write("k.c", VALUE)
    monkeypatch.setenv(variable, "early:late")
    for value, name in enumerate(["one/late", "one/late", "one/early", "two/late"]):
        monkeypatch.chdir(project.write(f"{name}/value.h", f"#define VALUE {value}").parents[1])
        assert ky.load(source).f() == value


@pytest.mark.parametrize("target", ["host", "sandbox"])
def test_a_script_in_the_place_of_the_compiler_is_watched_with_all_that_it_uses(project, monkeypatch, target):
    script = '#!/bin/sh -e\necho >> "{0}/log"\nexec cc "$@" -DVALUE="$(cat "{0}/hundreds") + $TENS + {1}"\n'
    source = project.write("project/k.c", "int f(void) { return VALUE; }")
    with ky.connect(target) as opened:
        monkeypatch.setenv("CC", str(project.directory / "tools/wrapper"))
        for hundreds, tens, ones in [(100, 10, 1), (200, 10, 1), (200, 20, 1), (200, 20, 2)]:
            for name, text in [
                ("hundreds", str(hundreds)),
                ("wrapper", script.format(project.directory / "tools", ones)),
            ]:
                if not (path := project.directory / "tools" / name).exists() or path.read_text() != text:
                    project.write(path, text).chmod(0o755)
            monkeypatch.setenv("TENS", str(tens))
            assert opened.load(source).f() == hundreds + tens + ones
    assert [path for path, digest in survey(make_request(source)).read.items() if digest] == [str(source)]


def test_a_file_that_is_edited_under_the_compiler_is_built_again(project, monkeypatch):
    project.write("w.bin", "1")
    edit = 'case "$*" in *-c*k.c*) cmp -s w.bin next || cp next w.bin;; esac'
    project.write("next", "2")
    project.write("wrapper", f'#!/bin/sh -e\ncc "$@"\n{edit}\n').chmod(0o755)
    monkeypatch.setenv("CC", "./wrapper")
    assert project.load(INCBIN, "k.c").f() == 2


LOADS = """
from kernyard.build import entries
from contextlib import nullcontext
built = []
entries.progress.set(lambda what: nullcontext("k.c" in what and built.append(what)))
for value in "112":
    with open("w.bin", "w") as file:
        file.write(value)
    print(ky.load("k.c").f(), len(built))"""


@pytest.mark.parametrize(("without", "counts"), [("listeners", "1 1 2"), ("listeners,ptrace", "1 2 3")])
def test_where_the_compiler_cannot_be_watched_each_load_builds(project, without, counts):
    project.write("k.c", INCBIN)
    said = project.python(LOADS, without).split()
    assert (said[::2], said[1::2]) == (["1", "1", "2"], counts.split())


HEADERS, FOLDERS = ["a.h", "b.h", "sub/c.h", "stdlib.h"], ["src", "first", "second", "variable"]


def random_header(rng, later):
    """An expression. It includes only headers that come later in the list, so that there is no circle."""
    lines = [f"+ {rng.randrange(10**6)}"]
    for name in rng.sample(later, min(len(later), 2)):
        spelt = rng.choice([f'"{name}"', f"<{name}>", f'"../second/{name}"'])
        used = rng.choice([f"#include {spelt}", f"+ {rng.randrange(10**6)}"])
        lines += [f"#if __has_include({spelt})", used, "#endif"]
    return "\n".join(lines) + "\n"


def change(rng, project):
    folder, number = rng.choice(FOLDERS), rng.randrange(len(HEADERS))
    name = f"{folder}/{HEADERS[number]}"
    match rng.randrange(8):
        case 0 | 1 if existing := sorted(project.directory.glob("[fsv]*/**/*.[hb]*")):
            rng.choice(existing).unlink()
        case 2 if folder != "src":
            shutil.rmtree(folder, ignore_errors=True)
        case 3:
            project.write(f"{rng.choice(['.', 'first', 'second'])}/w.bin", str(rng.randrange(10)))
        case _ if name.endswith("stdlib.h"):  # kernyard's own C needs the real one
            project.write(name.replace("variable", "first"), f"#define EXIT_FAILURE {rng.randrange(10**6)}")
        case _:
            project.write(name, random_header(rng, HEADERS[number + 1 : -1]))


@pytest.mark.parametrize(("seed", "target"), [(1, "host"), (2, "sandbox"), (3, "cortex-m4")])
def test_random_changes_between_loads(project, monkeypatch, builds, seed, target):
    rng = random.Random(seed + int(os.environ.get("KERNYARD_SEED", 0)))
    monkeypatch.setenv("CPATH", "variable")
    terms = "".join(f'#if __has_include("{name}")\n#include "{name}"\n#endif\n' for name in HEADERS[:-1])
    text = INCBIN.replace("- 48;", f"+ EXIT_FAILURE\n{terms};")
    source = project.write("src/k.c", f"#include <stdlib.h>\n{text}")
    project.write("last/w.bin", "0")
    results = []

    def outcome(opened, **options):
        with opened.load(source, include=["first", "second", "last", "."], **options) as module:
            return module.f()

    with ky.connect(target) as opened:
        for step in range(int(os.environ.get("KERNYARD_STEPS", 8))):
            for _ in range(rng.choice([0, 1, 2, 3, 6])):
                change(rng, project)
            results.append(outcome(opened))
            # No cache has an image with this macro, while the agent and the C library need no new build.
            assert results[-1] == outcome(opened, define={"FRESH": f"x{os.urandom(8).hex()}"}), step
    assert len(set(results)) > 2
    assert len(builds) < 2 * len(results)


def test_a_kept_enclave_stands_only_for_the_files_that_it_was_built_from(own_folders):
    with open("keeper.c", "a") as file:
        file.write(INCBIN.replace("- 48;", '- 48\n#if __has_include("more.h")\n+ 10\n#endif\n;'))
    seen = []
    for name, text in [("w.bin", "1"), ("w.bin", "2"), ("w.bin", "1"), ("more.h", "")]:
        Path(name).write_text(text)
        with load_keeper(exports=["keep", "f"]) as module:
            seen.append((module.f(), module.identity.enclave))
    assert [value for value, _ in seen] == [1, 2, 1, 11]
    assert seen[0] == seen[2]
