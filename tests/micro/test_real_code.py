"""Published code, unchanged: CMSIS-DSP, and models that emlearn converts."""

from contextlib import ExitStack

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.boards import connect
from support.dsp import dsp_arguments, load_dsp
from support.system import require_program

import kernyard as ky


@pytest.fixture(scope="module")
def dsp():
    modules = {}
    with ExitStack() as stack:

        def module(spec, compiler=None):
            if (spec, compiler) not in modules:
                target = stack.enter_context(connect(spec, timeout=60, compiler=compiler))
                modules[spec, compiler] = load_dsp(target, has_helium=spec == "qemu:mps3-an547")
            return modules[spec, compiler]

        yield module


def counts(module):
    return {name: module[name].measure(**given).instructions for name, given in dsp_arguments().items()}


@pytest.mark.parametrize("spec", ["cortex-m0", "cortex-m4", "qemu:mps3-an547"])
def test_cmsis_dsp_agrees_with_numpy(dsp, spec):
    mod, (fir, product, fft) = dsp(spec), dsp_arguments().values()
    assert_allclose(mod.fir(**fir), np.convolve(fir["x"], fir["reversed_taps"][::-1])[:256], atol=1e-5)
    status, c = mod.product(**product)
    assert status == 0
    assert_allclose(c, product["a"] @ product["b"], atol=1e-5)
    spectrum = np.fft.fft(fft["x"].astype(complex))
    mod.fft(**fft)
    assert_allclose(fft["x"], spectrum, atol=1e-4)


def test_the_m55_runs_helium(dsp):
    scalar, vector = counts(dsp("cortex-m4")), counts(dsp("qemu:mps3-an547"))
    assert all(3 * vector[name] < scalar[name] for name in scalar)


def test_the_m55_has_a_profile_and_qemus_is_that_of_unicorn(dsp):
    def profile(spec):
        cost = dsp(spec).fft.measure(**dsp_arguments()["fft"])
        assert sum(cost.profile.values()) == cost.instructions
        return cost.profile

    assert "arm_cfft_f32" in profile("qemu:mps3-an547")
    assert profile("qemu:mps2-an386") == profile("cortex-m4")


def test_counts_repeat_and_agree_with_qemus(dsp):
    assert counts(dsp("cortex-m4")) == counts(dsp("cortex-m4")) == counts(dsp("qemu:mps2-an386"))


def test_the_bundled_compiler_is_close_to_gcc(dsp):
    gcc = require_program("arm-none-eabi-gcc", "gcc-arm-none-eabi")
    ours, theirs = counts(dsp("cortex-m4")), counts(dsp("cortex-m4", gcc))
    assert ours != theirs
    assert all(ours[name] <= 1.15 * theirs[name] for name in ours)


def test_emlearn_models_predict_on_the_m4_what_they_predict_on_the_host(tmp_path, monkeypatch):
    import emlearn
    from sklearn.datasets import load_digits
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.neural_network import MLPClassifier

    monkeypatch.chdir(tmp_path)  # emlearn compiles in the working directory
    features, labels = load_digits(return_X_y=True)
    models = {
        "forest": RandomForestClassifier(5, max_depth=7, random_state=0),
        "network": MLPClassifier([16], "tanh", learning_rate_init=0.02, tol=0.02, random_state=0),
    }
    for name, model in models.items():
        model.fit(features[300:], labels[300:])
        options = {"method": "inline", "dtype": "float"} if name == "forest" else {"method": "loadable"}
        emlearn.convert(model, **options).save(file=str(tmp_path / f"{name}.h"), name=name)
    (source := tmp_path / "models.c").write_text("""
        #include <kernyard.h>
        #include "forest.h"
        #include "network.h"
        void predict(int n, const float x[n][64], KY_OUT int32_t labels[2][n]) {
            for (int i = 0; i < n; i++) {
                labels[0][i] = forest_predict(x[i], 64);
                labels[1][i] = network_predict(x[i], 64);
            }
        }
    """)
    predictions = []
    for spec in ("host", "cortex-m4"):
        with ky.load(source, spec, include=[emlearn.includedir], exports=["predict"]) as mod:
            predictions.append(mod.predict(x=features[:300].astype(np.float32)))
    assert (predictions[0] == predictions[1]).all()
    assert ((predictions[1] == labels[:300]).mean(axis=1) > 0.7).all()
