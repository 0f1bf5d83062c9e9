"""The manual's plug-in, installed as a package of its own and used far from the checkout."""

import ctypes
import json
import os
import re
import subprocess
import sys

import numpy as np
import pytest
from support.manual import code_blocks
from support.system import ROOT

import kernyard as ky
from kernyard.targets import plugin

PAGE = "docs/plugins.md"
USES = f"""
import numpy as np, kernyard as ky
from kernyard.targets.registry import traits_of
with ky.connect("logged:7", prefix="*", timeout=30) as target:
    imports = {{"outside": lambda x: module.echo(x)}}
    module = target.load({str(ROOT / "tests/runtime/stress.c")!r}, imports=imports)
    assert target.spec == "logged:7" and target.capabilities.confines and traits_of("logged").is_this_machine
    buffer = target.array([1, 2, 3], "i4")
    assert module.twice(x=buffer).tolist() == [2, 4, 6]
    assert module.ask.submit(4).result() == 5
    module.globals["own0"] = [1, 2, 3, 4]
    assert module.globals["own0"].tolist() == [1, 2, 3, 4]
    try: module.crash()
    except ky.KernelCrash: pass
    assert (module.echo.measure(6).result, target.generation, module.globals["own0"].sum()) == (6, 1, 0)
    try: buffer.numpy()
    except ky.TargetError: print("lost")
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    home = tmp_path_factory.mktemp("plugin")
    (project := home / "project").mkdir()
    (project / "logged_target.py").write_text(*code_blocks(PAGE, "python"))
    (project / "pyproject.toml").write_text(*code_blocks(PAGE, "toml"))

    def run(*words):
        environment = {**os.environ, "PYTHONPATH": str(home / "installed")}
        done = subprocess.run(
            [sys.executable, *words], cwd=home, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    options = ["--no-deps", "--no-index", "--no-build-isolation", "--disable-pip-version-check"]
    run("-m", "pip", "install", *options, "--target", "installed", project)
    return run


def test_an_installed_plug_in_calls_imports_crashes_and_restarts(run):
    names = ["twice", "ask", "echo", "crash", "echo"]
    logged = [f"* {name}, which may write {12 * (name == 'twice')} bytes" for name in names]
    assert run("-c", USES).splitlines() == [*logged, "lost"]


def test_the_commands_know_an_installed_plug_in(run):
    assert "logged" in [
        offer["spec"] for offer in json.loads(run("-m", "kernyard", "targets", "--json"))["targets"]
    ]
    run("-m", "kernyard", "build", ROOT / "examples/kernels.c", "-o", "image")
    words = ["image", "--kernel", "matmul", "a=1,2;3,4", "b=5,6;7,8", "--on", "logged"]
    assert "launch matmul, which may write 16 bytes" in run("-m", "kernyard", "run", *words)


def test_a_plug_in_can_run_a_library_by_its_own_means():

    class Table(ctypes.Structure):
        _fields_ = [
            ("counts", ctypes.c_uint32 * 2),
            ("thunks", ctypes.POINTER(ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p))),
            ("symbols", ctypes.POINTER(ctypes.c_void_p)),
        ]

    class Own(plugin.Instance):
        symbol = unload = lambda *_: None

        def __init__(self, image, importer):
            get_table = ctypes.CDLL(plugin.library_of(image)).ky_get_table
            get_table.restype = ctypes.POINTER(Table)
            self.table = get_table().contents

        def launch(self, launch):
            copies = [data.copy() for data, *_ in launch.regions]
            launch.addresses = [copy.ctypes.data for copy in copies]
            for holder, offset, region in launch.links:
                copies[holder][offset : offset + 8].view(np.uint64)[0] = launch.addresses[region]
            self.table.thunks[launch.number](self.table.symbols[launch.number], launch.addresses[0])
            for copy, (data, flags, *_) in zip(copies, launch.regions, strict=True):
                if flags & plugin.WRITES:
                    data[:] = copy

    settings = plugin.Settings("own", None, None, None)
    builder = plugin.backend_for("sandbox", settings)

    class OwnBackend(plugin.Backend):
        capabilities = plugin.Capabilities(raw_pointers=False)
        build, load, close = staticmethod(builder.build), Own, staticmethod(builder.close)
        allocate = free = read = write = None

    with ky.Target(OwnBackend(), settings) as target:
        x = np.int32([1, 2])
        assert target.load(b"int flip(int x[2]) { x[0] = -x[0]; return x[1]; }").flip(x) == 2
        assert x.tolist() == [-1, 2]


def test_the_page_names_every_public_name_and_every_method_to_implement():
    words = set(re.findall(r"\w+", (ROOT / PAGE).read_text()))
    methods = plugin.Backend.__abstractmethods__ | plugin.Instance.__abstractmethods__
    fields = {*plugin.Capabilities.__dataclass_fields__, *plugin.Traits.__dataclass_fields__}
    assert {*plugin.__all__, *methods, *fields} - words == set()
