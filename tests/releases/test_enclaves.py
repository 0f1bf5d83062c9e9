"""They need SGX_SDK."""

import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from support.sgx import load_keeper, signing_key

import kernyard as ky

SEAL = """module = ky.load(%r, "sgx:sim", **{"exports": ["keep", "reveal", "work"], "memory": 4 << 20, **%r})
np.save("sealed", module.keep(secret=np.uint8([4, 2])))
print(module.identity.enclave)"""
BUILD = [
    "build",
    "keeper.c",
    "--on",
    "sgx:sim",
    "--export",
    "keep,reveal,work",
    "--memory",
    "4M",
    "-o",
    "built",
]


@pytest.fixture
def earlier(release, own_folders):
    """The release, with the cache and data folder that this tree will find."""
    del release.environment["KERNYARD_CACHE"]
    return release


def seal(release, files="keeper.c", **options):
    return release.python(SEAL % (files, options)).strip()


def opens(module):
    return module.reveal(sealed=np.load("sealed.npy")).tolist() == [4, 2]


def test_a_built_enclave_opens_its_data_even_after_it_is_built_over(earlier, own_folders, kernyard):
    earlier.kernyard(*BUILD)
    seal(earlier, "built")
    shutil.copy("built", "copy")
    shutil.rmtree(own_folders / "cache")
    assert kernyard(*BUILD).status == 0
    with pytest.raises(ky.KernelError, match="kept enclaves may open it") as refused:
        opens(load_keeper("built"))
    (named,) = re.findall(r"/\S+\.enclave", str(refused.value))
    assert opens(load_keeper(named)) and opens(load_keeper("copy"))


def test_an_enclave_in_the_cache_is_taken_over_however_old(earlier, own_folders, kernyard):
    measurement = seal(earlier, define={"FACTOR": "3.5f"}, threads=2)
    for path in (own_folders / "cache").rglob("*"):
        os.utime(path, (0, 0))
    assert ky.load(b"int one(void) { return 1; }").one() == 1  # which prunes the cache
    assert kernyard(*BUILD, "-DFACTOR=3.5f", "--threads", 2).status == 0
    for _ in range(2):
        module = load_keeper(define={"FACTOR": "3.5f"}, threads=2)
        assert opens(module) and module.identity.enclave == measurement
        shutil.rmtree(own_folders / "cache")


@pytest.mark.parametrize("flags", [["-O0"], ["-O2", "-fno-plt"], ["-Os", "-ftls-model=initial-exec"]])
def test_it_is_taken_over_however_it_was_compiled(earlier, flags):
    seal(earlier, flags=flags)
    assert opens(load_keeper(flags=flags))


def test_cxx_objects_archives_and_embedded_files_are_followed(earlier):
    Path("weights").write_text("1")
    Path("more.cpp").write_text(r"""#include <algorithm>
        __asm__(".section .rodata\nw: .incbin \"weights\"\n.text");
        extern "C" const char w[] __attribute__((visibility("hidden")));
        extern "C" int archived(void);
        struct Shape { virtual int sides() { return w[0] - '0'; } };
        static Shape *volatile shape = new Shape;
        extern "C" int more(int x) { int a[] = {x, 3, archived()};
            std::sort(a, a + 3); return shape->sides(); }""")
    Path("archived.c").write_text("int archived(void) { return 2; }")
    assert os.system("cc -fPIC -O2 -c archived.c && ar rc libarchived.a archived.o") == 0
    options = {"files": ["keeper.c", "more.cpp", "libarchived.a"], "exports": ["keep", "reveal", "more"]}
    seal(earlier, **options)
    assert opens(load_keeper(**options))
    Path("weights").write_text("2")
    assert load_keeper(**options).more(1) == 2


def test_an_enclave_with_other_code_or_settings_is_not_taken_for_this_one(earlier):
    measurement = seal(earlier)
    macros = {"START": 2, "ROOM": 5, "FIRST_CALL": 2, "NAME": '"uno"', "FUNCTION": "tanf", "PREPARED": 8}
    macros |= {"GREETING": '"hallo"', "FACTOR": "3.5f", "HOOK": 1, "CONSTRUCTOR": 1}
    others = [{"define": {name: value}} for name, value in macros.items()]
    others += [{"flags": ["-O1"]}, {"threads": 2}, {"seal_to": "signer"}, {"version": 1}, {"debug": False}]
    others += [{"memory": 5 << 20, "stack": 1 << 19}, {"key": signing_key("second")}]
    others += [{"exports": ["keep", "reveal"]}]
    assert [x for x in others if load_keeper(**x).identity.enclave == measurement] == []
    assert opens(load_keeper(define={"UNUSED": 1}))


@pytest.mark.parametrize("macro", ["HOOK", "CONSTRUCTOR"])
def test_an_enclave_with_more_code_is_not_taken_for_this_one(earlier, macro):
    assert seal(earlier, define={macro: 1}) != load_keeper().identity.enclave


def test_what_was_sealed_to_the_signer_opens_in_a_new_enclave(earlier):
    measurement = seal(earlier, seal_to="signer")
    module = load_keeper(seal_to="signer", define={"START": 2}, version=1)
    assert opens(module) and module.identity.enclave != measurement
