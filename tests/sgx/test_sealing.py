"""Sealed data is not lost. All but the first test need SGX_SDK."""

import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from support.sgx import load_keeper, simulation

import kernyard as ky
from kernyard.build.request import make_request
from kernyard.runtime.backend import Settings
from kernyard.targets.sgx.keeping import request_name
from kernyard.targets.sgx.options import make_options

SECRET = np.uint8([4, 2])
BUILD = ["build", "keeper.c", "--on", "sgx:sim", "--export", "keep,reveal,work", "--memory", "4M", "--json"]


def kept(folders):
    return sorted((folders / "data/kernyard/enclaves").glob("*.enclave"))


def install_another_compiler(monkeypatch, script='exec cc "$@" -fno-omit-frame-pointer'):
    Path("../other-cc").write_text(f"#!/bin/sh\n{script}\n")
    os.chmod("../other-cc", 0o755)
    monkeypatch.setenv("CC", os.path.abspath("../other-cc"))


def test_the_name_under_which_a_choice_is_kept_never_changes():
    request = make_request(b"int f;", exports=["b", "a"], define={"N": 1}, flags=["-O1"])
    options = make_options(Settings("sgx", None, None, None))
    assert request_name(request, options)[:16] == "63eb99f41f5b887c"


def test_the_same_sources_get_the_same_enclave_under_another_compiler(own_folders, monkeypatch, kernyard):
    first = load_keeper()
    sealed = first.keep(secret=SECRET)
    shutil.rmtree(own_folders / "cache")
    install_another_compiler(monkeypatch)
    assert kernyard(*BUILD, "-o", "new").json["enclave"] != first.identity.enclave
    assert len(kept(own_folders)) == 2
    assert load_keeper().reveal(sealed=sealed).tolist() == [4, 2]
    monkeypatch.chdir(shutil.move(own_folders / "work", own_folders / "moved"))
    assert load_keeper().reveal(sealed=sealed).tolist() == [4, 2]
    install_another_compiler(monkeypatch, 'case "$*" in *keeper.c*) exit 1;; esac; exec cc "$@"')
    module = load_keeper()
    with ky.capture("capture"):
        assert module.reveal(sealed=sealed).tolist() == [4, 2]
    ky.read_capture("capture")[0].extract("extracted")
    assert sorted(os.listdir("extracted")) == ["keeper.c", "keeper.h"]


def test_an_edit_gets_a_new_enclave_whose_error_names_the_old_one(own_folders):
    sealed = load_keeper().keep(secret=SECRET)
    (old,), header = kept(own_folders), Path("keeper.h").read_text()
    Path("keeper.h").write_text(header.replace("LEVEL 100", "LEVEL 200"))
    edited = load_keeper()
    assert edited.work(0) == 201
    with pytest.raises(ky.KernelError, match="another enclave") as refused:
        edited.reveal(sealed=sealed)
    assert re.findall(r"/\S+\.enclave", str(refused.value)) == [str(old)]
    moved = edited.keep(secret=ky.load(old, "sgx:sim").reveal(sealed=sealed))
    assert edited.reveal(sealed=moved).tolist() == [4, 2]
    Path("keeper.h").write_text(header)
    assert load_keeper().reveal(sealed=sealed).tolist() == [4, 2]


def test_only_enclaves_that_seal_and_are_no_candidates_are_kept(own_folders):
    load_keeper(exports=["reveal", "work"])
    source = (
        Path("keeper.c").read_text() + "int size(int x) { uint8_t s[564]; return ky_seal(&x, 4, s, 564); }"
    )
    Path("candidate.c").write_text(source)
    options = {"target": "sgx:sim", "exports": ["size"], "rank": False, "trusted": True}
    assert ky.check(
        ["candidate.c"], against=b"int size(int x) { return 564; }", sweep={"x": [1, 2]}, **options
    )[0].ok
    assert kept(own_folders) == []


def test_an_enclave_that_cannot_be_kept_is_refused_and_a_damaged_one_is_restored(own_folders):
    (blocked := own_folders / "data/kernyard/enclaves").touch()
    with pytest.raises(ky.Error, match=r"cannot keep an enclave.*XDG_DATA_HOME"):
        load_keeper()
    blocked.unlink()
    sealed = load_keeper().keep(secret=SECRET)
    (path,) = kept(own_folders)
    whole = path.read_bytes()
    path.write_bytes(whole[:5000])
    assert load_keeper().reveal(sealed=sealed).tolist() == [4, 2]
    assert path.read_bytes() == whole


def test_the_largest_secret_that_seals_also_opens(own_folders):
    module, low, high = load_keeper(memory=1 << 20), 1, 1 << 19
    while high - low > 1:
        try:
            module.keep(secret=np.ones(middle := (low + high) // 2, np.uint8))
            low = middle
        except (ky.KernelError, ky.ArgumentError):
            high = middle
    assert low > 0.32 * (1 << 20)
    assert module.reveal(sealed=module.keep(secret=np.ones(low, np.uint8))).sum() == low
    with pytest.raises(ky.KernelError, match=r"would take a heap of.*memory="):
        module.keep(secret=np.ones(high, np.uint8))


def test_a_full_heap_is_not_taken_for_tampering_and_any_alignment_opens():
    source = b"""#include <kernyard.h>
        #include <stdlib.h>
        int round_trip(int shift, int spare) {
            static char sealed[600];
            int secret = 42, got = 0;
            ky_seal(&secret, 4, sealed + shift, 564);
            void *volatile gap = malloc(spare), **held = 0;
            for (int size = 1 << 20; size >= 8; size /= 2)
                for (void **more; (more = malloc(size)); held = more) *more = held;
            free(gap);
            ky_unseal(sealed + shift, 564, &got, 4);
            for (void **next; held; held = next) next = *held, free(held);
            return got;
        }"""
    with simulation(memory=1 << 20) as target:
        module = target.load(source, exports=["round_trip"])
        for spare in range(1, 16 << 10, 97):
            with pytest.raises(ky.KernelError, match="heap is too full"):
                module.round_trip(0, spare)
        assert [module.round_trip(shift, 17 << 10) for shift in range(17)] == [42] * 17


def test_a_signer_s_data_opens_only_in_its_product_from_its_version_on(own_folders):
    def keeper(product, version):
        return load_keeper(seal_to="signer", product=product, version=version)

    module = keeper(7, 2)
    report, sealed = module.identity.report(b""), module.keep(secret=SECRET)
    assert (module.identity.product, module.identity.version, report.product, report.version) == (7, 2, 7, 2)
    assert keeper(7, 3).reveal(sealed=sealed).tolist() == [4, 2]
    for other, message in [(keeper(8, 2), "another enclave"), (keeper(7, 1), "later version=")]:
        with pytest.raises(ky.KernelError, match=message):
            other.reveal(sealed=sealed)


def test_options_that_a_built_enclave_does_not_keep_are_refused(own_folders, kernyard):
    built = kernyard(*BUILD, "--product", 7, "--version-number", 2, "--seal-to", "signer", "-o", "built").json
    assert (built["product"], built["version"]) == (7, 2)
    assert load_keeper("built", seal_to="signer", product=7).identity.version == 2
    for name, value in {"seal_to": "enclave", "product": 0, "version": 3}.items():
        with pytest.raises(ky.LoadError, match=f"was built with {name}="):
            load_keeper("built", **{name: value})


def test_thread_local_variables_last_between_calls_and_too_many_callers_are_refused(own_folders, kernyard):
    Path("count.c").write_text("static _Thread_local int n = 10; int count(void) { return ++n; }")
    kernyard("build", "count.c", "--on", "sgx:sim", "--export", "count", "--memory", "1M", "-o", "count")
    source = b"""#include <kernyard.h>
        int visit(void);
        static void each(int id, int count, void *unused) { visit(); }
        void visit_all(void) { ky_parallel(each, 0); }"""
    with simulation(threads=4, timeout=30) as target:
        counter = target.load("count")
        assert [counter.count() for _ in range(3)] == [11, 12, 13]
        wide = target.load(source, exports=["visit_all"], imports={"visit": counter.count})
        with pytest.raises(ky.ArgumentError, match=r"thread-local variables.*more threads="):
            for _ in range(100):
                wide.visit_all()
        assert counter.count() > 13
        counter.close()
