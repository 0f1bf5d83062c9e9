import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path

import pytest
from support.system import missing

import kernyard as ky
from kernyard.build import cache, entries

SOURCE = '#include "value.h"\nint f(void) { return VALUE; }\n'


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("KERNYARD_CACHE", str(tmp_path / "a cache, new"))
    return Path(cache.root())


@pytest.fixture
def builds():
    """What has been built, as opposed to found in the cache."""
    seen = []
    token = entries.progress.set(lambda what: nullcontext(seen.append(what)))
    yield seen
    entries.progress.reset(token)


def test_only_a_change_of_content_builds_again(project, builds):
    header = project.write("value.h", "#define VALUE 1")
    old = project.load(SOURCE)
    assert (project.load(SOURCE).f(), len(builds)) == (1, 1)
    stamps = header.stat().st_atime_ns, header.stat().st_mtime_ns
    os.utime(project.write("value.h", "#define VALUE 2"), ns=stamps)
    assert (project.load(SOURCE).f(), old.f(), len(builds)) == (2, 1, 2)
    project.write("value.h", "#define VALUE 1")
    assert (project.load(SOURCE).f(), len(builds)) == (1, 2)
    assert project.load(SOURCE.replace("return", "return -")).f() == -1


def test_each_option_is_part_of_the_key(project):
    source = "int f(void) { return VALUE; }"
    options = [{"define": {"VALUE": 1}}, {"define": {"VALUE": 2}}, {"flags": ["-DVALUE=3"]}]
    assert [project.load(source, **each).f() for each in options] == [1, 2, 3]


@pytest.mark.parametrize("as_flags", [False, True])
def test_a_new_header_that_hides_another_is_noticed(project, as_flags):
    directories = [project.directory / "first", project.write("second/value.h", "#define VALUE 1").parent]
    options = {"flags": [f"-I{d}" for d in directories]} if as_flags else {"include": directories}
    assert project.load(SOURCE, **options).f() == 1
    project.write("first/value.h", "#define VALUE 2")
    assert project.load(SOURCE, **options).f() == 2


def test_a_file_that_the_flags_name_is_watched(project):
    for value in (1, 2):
        extra = project.compile("extra.o", f"int g(void) {{ return {value}; }}")
        assert project.load("int g(void); int f(void) { return g(); }", flags=[str(extra)]).f() == value


def test_an_edited_library_or_dependency_loads_as_its_new_self(project):
    def load():
        source = "int outer(void), fixed(void); int f(void) { return outer() + fixed(); }"
        return project.load(source, libraries=["outer", "fixed"], flags=[f"-L{project.directory}"])

    def make_inner(value):
        project.compile("libinner.so", f"int inner(void) {{ return {value}; }}", "-Wl,-soname,libinner.so")

    def make_outer(value):
        source = f"int inner(void); int outer(void) {{ return inner() + {value}; }}"
        project.compile("libouter.so", source, "-L.", "-linner", "-Wl,-rpath,$ORIGIN")

    def make_archive(value):
        project.run(
            "ar", "rc", "libfixed.a", project.compile("fixed.o", f"int fixed(void) {{ return {value}; }}")
        )

    make_inner(1), make_outer(10), make_archive(100)
    modules = [load()]
    for make, value in [(make_inner, 2), (make_outer, 20), (make_archive, 200)]:
        make(value)
        modules.append(load())
    assert [module.f() for module in modules] == [111, 112, 122, 222]


DAMAGE = {
    "emptied": lambda data: b"",
    "cut": lambda data: data[: len(data) // 2],
    "zeroed": lambda data: data[:100] + bytes(len(data))[100:],
    "replaced": lambda data: b"[1]",
    "one bit off": lambda data: (
        data[: len(data) // 2] + bytes([data[len(data) // 2] ^ 1]) + data[len(data) // 2 + 1 :]
    ),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damaged_entries_are_built_again(root, damage):
    source = b"""char large[1 << 19] = {[1 << 18] = 5};
        int f(void) { int s = 0; for (int i = 0; i < 1 << 19; i++) s += large[i]; return s; }"""
    ky.load(source).close()
    for patterns in (["*.so", "*.o", "*.c", "launcher"], ["image.json"], ["record.json"]):
        paths = [path for pattern in patterns for path in root.rglob(pattern)]
        assert len(paths) >= len(patterns)
        for path in paths:
            path.write_bytes(DAMAGE[damage](path.read_bytes()))
        with ky.load(source) as module:
            assert module.f() == 5


def test_a_damaged_agent_is_built_again(root):
    ky.connect("sandbox").close()
    [agent] = root.rglob("agent")
    os.truncate(agent, 5000)
    assert ky.load(b"int f(void) { return 5; }", "sandbox").f() == 5


def test_the_cache_can_be_deleted_under_a_loaded_module(root):
    source = b"static int count; int f(void) { return ++count; }"
    old = ky.load(source)
    shutil.rmtree(root)
    assert [old.f(), ky.load(source).f(), old.f()] == [1, 1, 2]


def test_processes_and_threads_can_build_the_same_file_at_once(project, root):
    path = project.write("k.c", "int f(void) { return 6; }")
    script = "import sys, kernyard; print(flush=True); input(); sys.exit(kernyard.load(sys.argv[1]).f())"
    command = [sys.executable, "-c", script, path]
    children = [subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) for _ in range(3)]
    for child in children:
        child.stdout.readline()
    with ThreadPoolExecutor(5) as pool:
        answers = pool.map(lambda child: child.communicate(b"\n") and child.returncode, children)
        loads = [pool.submit(lambda: ky.load(path).f()) for _ in range(2)]
    assert [*answers, *(load.result() for load in loads)] == [6] * 5
    assert len(list(root.rglob("image.json"))) == 1


def test_a_cached_load_runs_no_program_and_imports_no_parser(project):
    path = project.write("k.c", "int f(void) { return 7; }")
    ky.load(path)
    script = (
        "import sys, kernyard; print(kernyard.load(sys.argv[1]).f(), "
        "{'subprocess', 'pycparser', 'elftools'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, path], text=True) == "7 set()\n"


def test_what_has_long_been_unused_is_removed(root):
    ky.load(b"int old(void) { return 1; }").close()
    (old,) = root.rglob("image.json")
    for path in (old.parent, root / "v2/pruned/stamp"):
        os.utime(path, (time.time() - 15 * 86400,) * 2)
    ky.load(b"int new(void) { return 1; }").close()
    assert not old.exists() and len(list(root.rglob("image.json"))) == 1


def test_a_cache_that_cannot_be_written_says_what_to_set(project, monkeypatch):
    monkeypatch.setenv("KERNYARD_CACHE", str(project.write("a file", "") / "cache"))
    with pytest.raises(ky.BuildError, match="set KERNYARD_CACHE"):
        project.load("void f(void) {}")


def test_what_the_user_keeps_in_the_same_folder_is_watched_and_never_removed(root):
    for folder in ("work", "files", "images"):
        (root / folder).mkdir(parents=True)
        (root / folder / "value.h").write_text("#define VALUE 1")
        os.utime(root / folder / "value.h", (0, 0))
    for value in (1, 2):
        assert ky.load(SOURCE.encode(), include=[root / "work"]).f() == value
        (root / "work/value.h").write_text("#define VALUE 2")
    assert len(list(root.glob("*/value.h"))) == 3


def test_any_character_can_be_in_the_path_of_the_cache_and_of_a_source(project, monkeypatch):
    odd = os.fsdecode(b"""-a" b'c,d:e;f=g$h%s#\\i\n@\xff\xc3\xa9*""")
    monkeypatch.setenv("KERNYARD_CACHE", str(project.directory / odd / "cache"))
    for value in (1, 2):
        project.write(f"{odd}/value.h", f"#define VALUE {value}")
        assert project.load(SOURCE, f"{odd}/k.c", target="sandbox").f() == value


def on_a_mount(project, options, then, script):
    """What a script says with its cache on a file system of its own."""
    if subprocess.run(["unshare", "-Urm", "true"], capture_output=True).returncode:
        missing("needs user namespaces")
    (project.directory / "mount").mkdir()
    project.write(
        "script.py",
        "import sys, kernyard as ky\ntry:\n    print(ky.load(sys.argv[1].encode()).f())\n"
        "except ky.Error as error:\n    print(error)",
    )
    shell = f"""load() {{ "$0" script.py "int f(void) {{ return $1; }}"; }}
        mount -t tmpfs -o {options} none mount; {then}; {script}"""
    environment = {**os.environ, "KERNYARD_CACHE": "mount/cache"}
    command = ["unshare", "-Urm", "sh", "-ec", shell, sys.executable]
    return subprocess.check_output(command, cwd=project.directory, env=environment, text=True).splitlines()


def test_a_read_only_cache_serves_what_it_has(project):
    first, again, new = on_a_mount(project, "rw", "load 1; mount -o remount,ro mount", "load 1; load 2")
    assert first == again == "1"
    assert "(Read-only file system); set KERNYARD_CACHE" in new


@pytest.mark.parametrize("room", ["8k", "60k"])
def test_a_full_disk_is_named_and_leaves_nothing_wrong(project, room):
    full, after = on_a_mount(project, f"size={room}", "load 1; mount -o remount,size=50m mount", "load 1")
    assert "(No space left on device); set KERNYARD_CACHE" in full
    assert after == "1"


def test_a_cache_from_which_nothing_can_run_says_so(project):
    [said] = on_a_mount(project, "noexec", "true", "load 1")
    assert "mounted noexec; set KERNYARD_CACHE" in said


def test_a_damaged_library_of_the_bundled_compiler_is_built_again(root, monkeypatch):
    monkeypatch.setenv("CC", "zig")
    source = b"#include <math.h>\ndouble f(double x) { return cbrt(x) + %d; }"
    assert ky.load(source % 0).f(8) == 2
    [library] = root.glob("zig/*/o/*/libm.so*")
    library.write_bytes(b"")
    assert ky.load(source % 1).f(8) == 3


def test_an_upgrade_or_an_edit_of_a_checkout_meets_no_stale_entry(tmp_path):
    def version_in(folder):
        program = "from kernyard.build import cache; print(cache.PACKAGE, cache.own_version())"
        environment = {**os.environ, "PYTHONPATH": str(tmp_path / folder)}
        package, version = subprocess.check_output([sys.executable, "-c", program], env=environment).split()
        assert os.fsdecode(package) == str(tmp_path / folder / "kernyard")
        return version

    def install(folder):
        shutil.copytree(cache.PACKAGE, tmp_path / folder / "kernyard", dirs_exist_ok=True)
        return version_in(folder)

    assert install("site-packages") == version_in("site-packages") != install("site-packages")
    before = install("src")
    assert version_in("src") == before
    with open(tmp_path / "src/kernyard/native/core/abi.h", "a") as header:
        header.write("\n")
    assert version_in("src") != before
