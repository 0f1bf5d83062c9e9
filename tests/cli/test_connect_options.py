"""--option, which gives the command line every option of `connect`."""

import pytest
from support.command import kernyard  # noqa: F401

from kernyard.cli.options import Launching, with_options

# ruff: noqa: F811


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("512", 512),
        ("64K", 65536),
        ("0x2000", 0x2000),
        ("2.5", 2.5),
        ("false", False),
        ("None", None),
        ("['taskset', '-c', '0']", ["taskset", "-c", "0"]),
        ("'12'", "12"),
        ("arm-none-eabi-gcc", "arm-none-eabi-gcc"),
        ("/a b/c=d", "/a b/c=d"),
        ("__import__('os').getpid()", "__import__('os').getpid()"),
        ("", ""),
    ],
)
def test_a_value_is_a_literal_a_size_or_text(text, value):
    found = with_options({}, [f"runner={text}"], "exec:env")["runner"]
    assert (found, type(found)) == (value, type(value))


def test_a_work_size_is_read_as_any_other_value():
    launching = Launching(grid="(n + 63) / 64, 2", block="8,8", shared_bytes="48K")
    assert launching.keywords("cuda:sim") == {
        "grid": "(n + 63) / 64, 2",
        "block": (8, 8),
        "shared_bytes": 49152,
    }


@pytest.fixture
def talker(tmp_path):
    (path := tmp_path / "talk.c").write_text('#include <stdio.h>\nvoid talk(void) { puts("abcdefgh"); }')
    return path


def test_an_option_goes_to_the_targets_that_take_it(kernyard, talker):
    done = kernyard("run", talker, "--on", "host,sandbox", "--option", "max_output=3", "--repeat", 1)
    assert done.status == 0 and done.out.count("abcdefgh") == 1 and "cut after 3 bytes" in done.out


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--option", "vector_bits=128"], "it takes timeout, threads, memory"),
        (["--option", "trusted=True"], "'trusted'"),
        (["--option", "max_output"], "KEY=VALUE"),
        (["--option", "timeout=1", "--timeout", "2"], "given twice"),
    ],
)
def test_a_bad_option_is_named(kernyard, talker, words, said):
    for command in (["run"], ["check", "--against", talker]):
        done = kernyard(*command, talker, *words)
        assert done.status == 2 and said in " ".join(done.err.split())
