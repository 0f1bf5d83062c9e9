import os
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import kernyard as ky
from kernyard.files import decode_text, require_output, write_whole, writing

KERNYARD = f"{sys.executable} -m kernyard"


@pytest.fixture
def earlier(tmp_path):
    (tmp_path / "out").write_bytes(b"earlier")
    return tmp_path / "out"


def shell(command, folder):
    return subprocess.run(command, shell=True, cwd=folder, capture_output=True)


def test_an_interrupted_write_leaves_the_earlier_file_and_nothing_else(earlier):
    with pytest.raises(KeyboardInterrupt), writing(earlier) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert (earlier.read_bytes(), os.listdir(earlier.parent)) == (b"earlier", ["out"])


def test_the_mode_is_kept_and_a_link_is_followed(earlier):
    earlier.chmod(0o750)
    (link := earlier.with_name("link")).symlink_to("out")
    write_whole(link, b"new")
    assert (link.is_symlink(), earlier.read_bytes(), stat.S_IMODE(earlier.stat().st_mode)) == (
        True,
        b"new",
        0o750,
    )


def test_a_pipe_stays_one(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with ThreadPoolExecutor() as pool:
        read = pool.submit(pipe.read_bytes)
        write_whole(pipe, b"data")
        assert read.result() == b"data" and pipe.is_fifo()


def test_a_descriptor_goes_on_where_it_was(earlier):
    with earlier.open("ab") as file:
        write_whole(f"/dev/fd/{file.fileno()}", b", then")
        file.write(b" more")
    assert earlier.read_bytes() == b"earlier, then more"


@pytest.mark.parametrize("make", [os.link, os.symlink])
def test_an_input_is_refused_under_any_name(earlier, make):
    make(earlier, other := earlier.with_name("other"))
    require_output(other, ["no such file", "\0", earlier.parent])
    with pytest.raises(ky.ArgumentError, match="which this command reads"):
        require_output(other, [earlier])


@pytest.mark.parametrize(
    ("name", "cause"), [(".", "it is a folder"), ("a/b", "no folder"), ("x" * 300, "too long")]
)
def test_a_path_that_cannot_be_written_is_refused_beforehand(tmp_path, name, cause):
    with pytest.raises(ky.ArgumentError, match=cause):
        require_output(tmp_path / name, [])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_text_is_the_same_in_each_encoding(encoding):
    assert decode_text("5 µs, 3 €\r\n".encode(encoding)) == "5 µs, 3 €\r\n"


def test_build_refuses_a_header_and_writes_only_the_image_to_stdout(tmp_path):
    (tmp_path / "k.h").write_text("#define K 7")
    (tmp_path / "k.c").write_text('#include "k.h"\nint f(void) { return K; }')
    assert b"would overwrite" in shell(f"{KERNYARD} build k.c -o k.h", tmp_path).stderr
    assert shell(f"{KERNYARD} build k.c -o /dev/stdout | cat >k.image", tmp_path).stderr.startswith(b"wrote")
    assert ky.load(tmp_path / "k.image").f() == 7


@pytest.mark.parametrize(("redirection", "status"), [(">&-", 0), (">&- 2>&- <&-", 0), (">/dev/full", 2)])
@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_a_closed_or_full_stdout_gives_no_traceback(tmp_path, monkeypatch, redirection, status, unbuffered):
    monkeypatch.setenv("PYTHONUNBUFFERED", unbuffered)
    (tmp_path / "k.c").write_text("int f(void) { return 1; }")
    done = shell(f"{KERNYARD} run k.c {redirection}", tmp_path)
    assert done.returncode == status and b"Traceback" not in done.stderr and b"Exception" not in done.stderr
    assert done.stderr.count(b"No space left") == bool(status)
