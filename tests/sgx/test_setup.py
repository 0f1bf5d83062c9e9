"""What is missing is named, and keys are kept private. None of this needs the SDK."""

import os
import stat

import pytest
from support.system import require_program

import kernyard as ky
from kernyard.targets import sgx
from kernyard.targets.sgx import sdk
from kernyard.targets.sgx.signing import development_key


@pytest.fixture(autouse=True)
def _nothing_installed(monkeypatch, tmp_path):
    if os.uname().machine != "x86_64":
        pytest.skip("SGX is for x86-64")
    monkeypatch.delenv("SGX_SDK", raising=False)
    monkeypatch.setattr(sdk, "DEVICES", (str(tmp_path / "sgx_enclave"),))


def test_a_missing_sdk_and_device_are_both_named():
    with pytest.raises(
        ky.TargetError, match=r"SGX_SDK is not set; install.*there is no .*sgx_enclave.*firmware"
    ):
        ky.connect("sgx")
    with pytest.raises(ky.TargetError, match=r"SGX_SDK is not set; install.*sets SGX_SDK$"):
        ky.connect("sgx:sim")
    assert [offer.missing[:18] for offer in sgx.offers()] == ["SGX_SDK is not set"] * 2


def test_a_directory_that_is_no_sdk_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("SGX_SDK", str(tmp_path))
    with pytest.raises(ky.TargetError, match="which has no bin/x64/sgx_sign"):
        ky.connect("sgx:sim")


def test_a_device_without_permission_says_how_to_get_it(monkeypatch, tmp_path):
    (tmp_path / "sgx_enclave").touch(0)
    if os.geteuid() == 0:  # whom no mode keeps out
        monkeypatch.setattr(os, "access", lambda path, mode: False)
    with pytest.raises(ky.TargetError, match=r"may not open .*join the group"):
        ky.connect("sgx")


def test_bad_options_are_named_and_a_key_is_never_shown():
    for options, message in [
        ({"memory": 100}, "memory is 100"),
        ({"stack": "1M"}, "stack is '1M'"),
        ({"debug": "no"}, "debug is 'no'"),
        ({"product": 1 << 16}, "product is 65536"),
        ({"version": True}, "version is True"),
        ({"seal_to": "anyone"}, "seal_to is 'anyone'"),
        ({"key": "the text of a key"}, "^key names no file; give the path of a private key in PEM format$"),
    ]:
        with pytest.raises(ky.ArgumentError, match=message):
            ky.connect("sgx:sim", **options)


def test_the_development_key_is_made_once_and_kept_private(monkeypatch, tmp_path):
    require_program("openssl", "openssl")
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    path = development_key()
    before = os.stat(path)
    assert (development_key(), os.stat(path).st_ino) == (path, before.st_ino)
    assert (stat.S_IMODE(before.st_mode), os.listdir(tmp_path / "kernyard")) == (
        0o600,
        [os.path.basename(path)],
    )
    os.chmod(path, 0o644)
    with pytest.raises(ky.BuildError, match=r"others can read.*chmod 600"):
        development_key()
