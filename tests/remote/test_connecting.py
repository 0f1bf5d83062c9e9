"""From a spec to a running agent."""

import os
import re
import shlex
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support.manual import run_examples
from support.remote import AARCH64, ARMV7, MUSL, free_port, over_exec
from support.system import require_program

import kernyard as ky
from kernyard.build import cache
from kernyard.build.pipeline import build
from kernyard.build.request import make_request
from kernyard.build.shared import MAIN, SharedLinker
from kernyard.build.toolchain import native_toolchain
from kernyard.targets.agent.program import build_agent
from kernyard.targets.remote.bootstrap import AGENT_SOURCES
from kernyard.targets.remote.platforms import Platform, find_platform, named_platform

ANSWER = b"int answer(void) { return %d; }"


def wrapped(script, *before):
    """An exec: command that runs a line of shell first."""
    return shlex.join([*before, "sh", "-c", f'{script} && exec "$@"', "sh"])


def with_mounts(script):
    """The same, in a mount namespace of its own."""
    unshare = [require_program("unshare", "util-linux"), "-Urm"]
    if subprocess.run([*unshare, "mount", "-t", "tmpfs", "none", "/mnt"], check=False).returncode:
        pytest.skip("this machine allows no user namespaces")
    return wrapped(script, *unshare)


def answer_on(target, value=42):
    return target.load(ANSWER % value).answer()


def private(directory):
    return directory / f"kernyard-{os.getuid()}"


def test_a_second_connection_sends_neither_agent_nor_module(tap):
    sizes = []
    for _ in range(2):
        before = tap.size("up")
        with tap.connect() as target:
            assert answer_on(target) == answer_on(target) == 42
        sizes.append(tap.size("up") - before)
    kept = sorted(file.stat().st_size for file in private(tap.directory).iterdir())
    assert len(kept) == 2
    assert sizes[0] > sum(kept)
    assert sizes[1] < kept[0]
    assert private(tap.directory).stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize("damage", [lambda data: data[:100], lambda data: data[:-1] + b"?", lambda _: b""])
def test_damaged_files_are_sent_again(tmp_path, damage):
    with over_exec(directory=tmp_path) as target:
        answer_on(target)
    good = {file: file.read_bytes() for file in private(tmp_path).iterdir()}
    for file, data in good.items():
        file.write_bytes(damage(data))
    with over_exec(directory=tmp_path) as target:
        assert answer_on(target) == 42
    assert {file: file.read_bytes() for file in private(tmp_path).iterdir()} == good


def test_an_agent_that_is_damaged_on_the_way_is_not_kept(tap):
    tap.order("up", flip_at=20_000, flip=1)
    with pytest.raises(ky.TargetError, match="damaged on the way"):
        tap.connect()
    assert not list(private(tap.directory).iterdir())


def test_files_that_were_long_unused_go(tmp_path):
    private(tmp_path).mkdir()
    old, other = private(tmp_path) / ("a" * 64), private(tmp_path) / "notes.txt"
    for file in (old, other):
        file.touch()
        os.utime(file, (0, 0))
    with over_exec(directory=tmp_path):
        assert (old.exists(), other.exists()) == (False, True)


def test_clients_that_start_together_do_not_disturb_each_other(tmp_path):
    def client(value):
        with over_exec(directory=tmp_path) as target:
            return [answer_on(target, value), answer_on(target, 42)]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(client, [1, 2, 1, 2])) == [[1, 42], [2, 42]] * 2


@pytest.mark.parametrize("banner", ["Welcome!\\n", "no newline", "\\377\\0kernyard:done\\r\\n"])
def test_a_banner_is_passed_over(banner):
    with over_exec(wrapped(f"printf '{banner}'; echo warning >&2")) as target:
        assert answer_on(target) == 42


def test_a_runner_may_print_around_the_agent():
    with over_exec(runner=["sh", "-c", 'echo before; "$@"; echo after', "sh"]) as target:
        assert answer_on(target) == 42


def test_bash_serves_as_the_shell(tmp_path):
    (tmp_path / "sh").symlink_to(require_program("bash", "bash"))
    with over_exec(shlex.join(["env", f"PATH={tmp_path}:{os.environ['PATH']}"])) as target:
        assert answer_on(target) == 42


def test_a_system_of_busybox_and_musl_alone_is_recognised_and_confined(tmp_path, load):
    MUSL.options()
    for name in ("bin", "dev", "lib", "tmp"):
        (tmp_path / name).mkdir()
    shutil.copy(require_program("busybox", "busybox-static"), tmp_path / "bin")
    shutil.copy(MUSL.loader, tmp_path / "lib")
    for name in ("sh", "uname", "mkdir", "chmod", "head", "cat", "mv", "rm"):
        (tmp_path / "bin" / name).symlink_to("busybox")
    chroot = shlex.join([require_program("chroot", "coreutils"), str(tmp_path)])
    command = with_mounts(f"mount --rbind /dev {tmp_path}/dev && unset HOME XDG_CACHE_HOME TMPDIR")
    with ky.connect(f"exec:{command} {chroot}", confine=True) as target:
        module = load(target)
        assert module.relay(-2) == 2001
        with pytest.raises(ky.SandboxViolation, match="open the file /bin/sh"):
            module.opens("/bin/sh")


def test_a_path_never_becomes_shell_syntax(tmp_path):
    name = "-é $(touch x) `touch x`; 'a' \"b\" *\\\nkernyard:failed"
    with over_exec(shlex.join(["env", "-C", str(tmp_path)]), directory=name) as target:
        assert answer_on(target) == 42
    assert [path.name for path in tmp_path.iterdir()] == [name]


@pytest.mark.parametrize(
    ("options", "cause"), [("noexec", "noexec"), ("size=8k", "No space left"), ("ro", "Read-only")]
)
def test_an_unusable_directory_is_named_or_passed_over(tmp_path, options, cause):
    bad, good = tmp_path / "bad", tmp_path / "good"
    bad.mkdir()
    command = with_mounts(f"mount -t tmpfs -o {options} none {bad}")
    with pytest.raises(ky.TargetError, match=f"directory=(?s:.*){cause}"):
        ky.connect(f"exec:{command}", directory=bad)
    with ky.connect(f"exec:{command} env XDG_CACHE_HOME={bad} TMPDIR={good}") as target:
        assert answer_on(target) == 42
    assert len(list(good.glob("kernyard-*/agent-*"))) == 1


def test_a_module_that_does_not_fit_leaves_the_target_working(tmp_path):
    with over_exec(with_mounts(f"mount -t tmpfs -o size=400k none {tmp_path}"), directory=tmp_path) as target:
        with pytest.raises(ky.TargetError, match="No space left"):
            target.load(b"char large[500000] = {1};")
        assert (answer_on(target), target.generation) == (42, 0)


def test_a_directory_that_is_a_link_is_not_used(tmp_path):
    private(tmp_path).symlink_to(tmp_path)
    with pytest.raises(ky.TargetError, match="not a directory of this user's own"):
        ky.connect("exec:env", directory=tmp_path)


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("kernyard-no-such-program", "there is no program kernyard-no-such-program"),
        ("sh -c 'echo no such container >&2; exit 3'", "status 3\\)\n  no such container"),
        ("sh -c 'exec \"$@\" </dev/null' sh", "docker's -i"),
        ("sh -c 'exec sleep 60'", "no answer came within 1 s"),
        ("yes", "without end"),
    ],
)
def test_a_command_that_gives_no_shell_says_why(command, cause):
    with pytest.raises(ky.TargetError, match=cause):
        ky.connect(f"exec:{command}", link_timeout=1)


def test_ssh_says_why_it_cannot_log_in(server):
    with pytest.raises(ky.TargetError, match="login was refused"):
        server.connect(ssh_options=server.ssh_options(identity="stranger"))
    with pytest.raises(ky.TargetError, match="key is unknown"):
        server.connect(ssh_options=server.ssh_options(known_hosts="empty"))
    stranger = (server.directory / "stranger.pub").read_text()
    (server.directory / "changed").write_text(f"[127.0.0.1]:{server.port} {stranger}")
    with pytest.raises(ky.TargetError, match="key has changed"):
        server.connect(ssh_options=server.ssh_options(known_hosts="changed"))
    with pytest.raises(ky.TargetError, match="Connection refused"):
        ky.connect(f"ssh://127.0.0.1:{free_port()}", ssh_options=server.ssh_options())


def test_the_users_config_and_jump_host_apply(server, tmp_path):
    settings = [option[2:] for option in server.ssh_options()[2:]]
    lines = ["Host board", "ProxyJump gateway", "RequestTTY force", "RemoteCommand false"]
    lines += ["SessionType none", "StdinNull yes", "ForkAfterAuthentication yes", "Host *"]
    (tmp_path / "config").write_text(
        "\n".join([*lines, "HostName 127.0.0.1", f"Port {server.port}", *settings])
    )
    before = server.logins()
    with ky.connect("ssh://board", ssh_options=["-F", tmp_path / "config"], directory=tmp_path) as target:
        assert answer_on(target) == 42
    assert server.logins() == before + 2


@pytest.mark.parametrize(
    "rest",
    ["", "-oProxyCommand=x", "-l@host", "a@-host", "a;b", "$(x)", "a b", "`x`@host", "host\n", "host:0",
     "host:99999", "host/path", "::1", "user:password@host"],
)  # fmt: skip
def test_a_host_never_becomes_an_option_or_shell_syntax(rest, monkeypatch):
    monkeypatch.setenv("PATH", "")  # should one be accepted, there is no ssh to give it to
    with pytest.raises(ky.ArgumentError, match=r"ssh://\[USER@\]HOST"):
        ky.connect(f"ssh://{rest}")


@pytest.mark.parametrize(
    ("spec", "options", "named"),
    [
        ("exec:", {}, "needs a command"),
        ("exec:env 'a", {}, "quotation"),
        ("exec:env", {"ssh_options": ["-v"]}, "for ssh://"),
        ("exec:env", {"runner": "nice -n 1"}, "list of arguments"),
        ("exec:env", {"directory": "a\0b"}, "NUL"),
        ("exec:env", {"link_timeout": 0}, "link_timeout is 0"),
        ("exec:env", {"confine": "no"}, "confine is"),
        ("exec:env", {"platform": "sparc"}, "aarch64-linux-gnu"),
        ("exec:env", {"cpu": "fast"}, "'native'"),
    ],
)
def test_bad_options_are_named(spec, options, named):
    with pytest.raises(ky.ArgumentError, match=named):
        ky.connect(spec, **options)


GLIBC_64, GLIBC_ARM = "ld-linux-aarch64.so.1", "ld-linux-armhf.so.3"
GLIBC_X86, MUSL_X86 = "ld-linux-x86-64.so.2", "ld-musl-x86_64.so.1"


def facts(machine, loaders, running="", glibc="", system="Linux"):
    return {
        "system": [system],
        "machine": [machine],
        "loader": loaders,
        "running": [running],
        "glibc": [glibc],
    }


@pytest.mark.parametrize(
    ("found", "expected"),
    [
        (facts("aarch64", [GLIBC_64, GLIBC_ARM], GLIBC_64, "glibc 2.36"), "aarch64-linux-gnu.2.36"),
        (facts("aarch64", [GLIBC_64, GLIBC_ARM], GLIBC_ARM, "glibc 2.36"), "arm-linux-gnueabihf.2.36"),
        (facts("aarch64", [GLIBC_ARM], "ld-2.28.so"), "arm-linux-gnueabihf.2.28"),
        (facts("armv7l", [GLIBC_ARM]), "arm-linux-gnueabihf"),
        (facts("x86_64", [GLIBC_X86, MUSL_X86], MUSL_X86), "x86_64-linux-musl"),
        (facts("x86_64", [GLIBC_X86, GLIBC_64, MUSL_X86], "", "glibc 2.17"), "x86_64-linux-gnu.2.17"),
    ],
)
def test_the_platform_is_that_of_the_programs_and_not_the_kernels(found, expected):
    assert find_platform("board", found) == named_platform(expected)


@pytest.mark.parametrize(
    ("found", "named"),
    [
        (facts("arm64", [], system="Darwin"), "Darwin on arm64"),
        (facts("armv6l", [GLIBC_ARM]), "armv6l"),
        (facts("aarch64", ["ld-musl-aarch64.so.1"]), "ld-musl-aarch64"),
        (facts("x86_64", [GLIBC_X86], "", "glibc 2.12"), "glibc 2.12"),
    ],
)
def test_an_unsupported_machine_is_described(found, named):
    with pytest.raises(ky.TargetError, match=named):
        find_platform("board", found)


def test_a_glibc_that_is_newer_than_the_compiler_can_be_built_for(tmp_path):
    toolchain = Platform("aarch64-linux-gnu", (2, 999)).toolchain()
    assert "999" not in toolchain.c[3]
    (tmp_path / "a.c").write_text("#include <stdio.h>\n__GLIBC_MINOR__")
    assert 36 <= int(toolchain.run([*toolchain.c, "-E", "-P", str(tmp_path / "a.c")]).split()[-1]) < 999


@pytest.mark.parametrize("platform", ["x86_64-linux-gnu.2.17", "arm-linux-gnueabihf.2.17"])
def test_the_usual_headers_compile_and_link_for_the_oldest_glibc(platform):
    headers = """assert complex ctype dlfcn errno fcntl fenv float inttypes limits locale math pthread sched
        semaphore setjmp signal stdatomic stdio stdlib string sys/mman sys/stat time unistd wchar""".split()
    source = "".join(f"#include <{name}.h>\n" for name in headers)
    source += """static void *same(void *p) { return p; }
        long f(char *s, double x) {
            int i; pthread_t thread; struct stat status; struct timespec now;
            sscanf(s, "%d", &i); pthread_create(&thread, 0, same, 0); pthread_join(thread, 0);
            stat(s, &status); clock_gettime(0, &now); fcntl(i, F_GETFD); fesetround(i); assert(s);
            return strtol(s, 0, 0) + isalpha(i) + pow(x, x) + fmod(x, i) + cabs(cexp(x)) + !dlsym(0, s);
        }"""
    request = make_request(source.encode(), flags=["-D_GNU_SOURCE"])
    image = build(request, named_platform(platform).toolchain(), SharedLinker())
    needed = subprocess.check_output(["readelf", "-V", image.path(MAIN)], text=True)
    assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", needed))) == 17


def test_a_glibc_of_unknown_version_gets_files_that_need_only_the_oldest(load, tmp_path):
    with over_exec(**ARMV7.options(), directory=tmp_path) as target:
        assert load(target).relay(-3) == 3001
    for file in private(tmp_path).iterdir():
        needed = subprocess.run(["readelf", "-V", file], capture_output=True, text=True, check=True).stdout
        assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", needed))) <= 17


@pytest.mark.parametrize(
    "foreign", [None, AARCH64, ARMV7, MUSL], ids=lambda each: getattr(each, "name", "native")
)
def test_the_agent_builds_without_warnings(foreign):
    toolchain = named_platform(foreign.platform).toolchain() if foreign else native_toolchain()
    assert (
        Path(build_agent(toolchain, AGENT_SOURCES, ["-Wall", "-Wextra", "-Werror"])).stat().st_size < 200_000
    )


def test_the_manuals_examples_run(tmp_path, monkeypatch):
    monkeypatch.setenv("KERNYARD_CACHE", cache.root())
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    run_examples("docs/remote.md", tmp_path)
