"""Devices that users add, with nothing but read, write and execute."""

from types import SimpleNamespace

import numpy as np
import pytest
import unicorn
from support.manual import run_examples
from unicorn import arm64_const

import kernyard as ky
from kernyard.targets import registry
from kernyard.targets.micro import CPUS, Device, connect_device


def test_the_manuals_examples_do_what_it_says(tmp_path):
    run_examples("docs/microcontrollers.md", tmp_path)


def test_the_manuals_device_has_services_time_limits_and_guards(tmp_path, load_kernels, capsys):
    board = run_examples("docs/devices.md", tmp_path)["Board"]
    with connect_device(board(), timeout=5) as target:
        mod = load_kernels(target)
        assert (mod.look_up(-3), mod.churn(1, 50), mod.sized_frame.measure(900).stack_bytes > 900) == (
            4,
            0,
            True,
        )
        with pytest.raises(ky.KernelTimeout):
            mod.say_then_spin.options(timeout=0.2)()
        with pytest.raises(ky.KernelCrash, match="byte 4 of second"):
            mod.poke(1, *np.zeros((3, 1), np.int32), 1)
        with pytest.raises(ky.KernelCrash, match="stack overflow"):
            mod.sized_frame(len(target._session.backend.stack) + 8)
        assert (mod.twice(4), capsys.readouterr().out) == (8, "spinning\n")

    class Unplugged(board):
        def execute(self, start, stop, timeout):
            raise OSError("no such device")

    with pytest.raises(ky.TargetError, match="no such device"):
        connect_device(Unplugged())
    (blank := board()).cpu = "cortex-m4"
    with pytest.raises(ky.ArgumentError, match="CPUS"):
        connect_device(blank)


def test_the_manuals_plug_in_gives_a_device_a_spec(tmp_path, monkeypatch):
    provider = SimpleNamespace(**run_examples("docs/devices.md", tmp_path))
    monkeypatch.setattr(registry, "_plugins", lambda: {"myboard": SimpleNamespace(load=lambda: provider)})
    with ky.load(b"int one(void) { return 1; }", "myboard", stack=2048) as mod:
        assert mod.one() == 1


class Aarch64Host(Device):
    """Calls the monitor as bare:host does on such a machine."""

    cpu, ram, page_size, is_this_process = CPUS["aarch64"], range(1 << 37, (1 << 37) + (1 << 20)), 4096, True
    STACK, CLOCK, RETURN = 0x2000, 0x1000, 0x1100

    def __init__(self):
        self.engine = engine = unicorn.Uc(unicorn.UC_ARCH_ARM64, unicorn.UC_MODE_ARM)
        engine.mem_map(self.ram.start, len(self.ram))
        engine.mem_map(0x1000, 0x1000)
        engine.mem_write(self.CLOCK, bytes.fromhex("c0035fd6"))  # ret
        engine.hook_add(unicorn.UC_HOOK_CODE, self._tell_time, begin=self.CLOCK, end=self.CLOCK)
        self._times = iter([(5, 900_000_000), (7, 150_000_000)])

    def _tell_time(self, engine, *details):
        engine.mem_write(engine.reg_read(arm64_const.UC_ARM64_REG_X1), np.array(next(self._times)).tobytes())

    def read(self, address, size):
        return bytes(self.engine.mem_read(address, size))

    def write(self, address, data):
        self.engine.mem_write(address, bytes(data))

    def execute(self, start, stop, timeout):
        kept = {"SP": self.STACK, "X19": 19, "X29": 29, "D15": 15}
        for name, value in {**kept, "X0": self.CLOCK, "LR": self.RETURN}.items():
            self.engine.reg_write(getattr(arm64_const, f"UC_ARM64_REG_{name}"), value)
        self.engine.emu_start(start, self.RETURN)
        assert {
            name: self.engine.reg_read(getattr(arm64_const, f"UC_ARM64_REG_{name}")) for name in kept
        } == kept


def test_the_monitor_for_aarch64_hosts_keeps_registers_and_time():
    source = b"""#include <stdlib.h>
        double kept(double x) { char *volatile block = malloc(5000); free(block); return x * 2; }"""
    with connect_device(Aarch64Host()) as target:
        cost = target.load(source).kept.measure(1.5)
    assert (cost.result, cost.seconds, cost.memory["heap"] > 5000) == (3, 1.25, True)
