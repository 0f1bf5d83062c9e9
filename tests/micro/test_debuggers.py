"""GDB servers, QEMU's process and debug probes, also when they misbehave."""

import os
import random
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from support.boards import connect, gdb_server, require_qemu
from support.probe import FLASH, FLASH_SIZE, RAM, RAM_SIZE, EmulatedProbe

import kernyard as ky
from kernyard.targets.micro import packets

TWICE = b"int twice(int x) { return 2 * x; }"


def framed(body):
    return b"$%s#%02x" % (body, sum(body) % 256)


@contextmanager
def server(serve):
    """Gives the spec of a server on loopback that hands one connection to `serve`."""

    def run():
        with suppress(OSError), listener.accept()[0] as channel:
            channel.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            serve(channel)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=run, daemon=True)
        thread.start()
        yield f"gdb://127.0.0.1:{listener.getsockname()[1]}"
        thread.join(10)


def answering(reply):
    def serve(channel):
        while data := channel.recv(4096):
            if data != b"+":
                channel.sendall(reply)

    return serve


def flooding(data):
    def serve(channel):
        while True:
            channel.sendall(data)

    return serve


def test_a_missing_server_is_reported():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(ky.TargetError, match="cannot reach the GDB server at"):
            ky.connect(f"gdb://127.0.0.1:{unused.getsockname()[1]}")


@pytest.mark.parametrize(
    ("serve", "message"),
    [
        (lambda channel: channel.recv(99), "closed the connection"),
        (answering(b""), "did not answer"),
        (answering(b"HTTP/1.1 400 Bad Request\r\n"), "does not speak.*HTTP"),
        (answering(b"+$OK#00"), "damaging"),
        (answering(b"-"), "damaging"),
        (answering(b"+" + framed(b"nonsense")), "does not speak.*nonsense"),
        (answering(b"+$never ends"), "did not answer"),
        (flooding(b"$" * 65536), "does not speak"),
        (flooding(b"+" * 64), "did not answer"),
        (flooding(framed(b"O6869")), "did not answer|dropped"),
    ],
)
def test_a_server_that_drops_or_sends_garbage_gives_an_error(serve, message, monkeypatch):
    monkeypatch.setattr(packets, "REPLY_SECONDS", 0.3 if "answer" in message else 10)
    with server(serve) as spec, pytest.raises(ky.TargetError, match=message):
        ky.connect(spec)


def test_random_replies_give_nothing_but_target_errors(monkeypatch):
    monkeypatch.setattr(packets, "REPLY_SECONDS", 0.3)
    words = b"OK S05 T05 E01 m l 00 ff * } ; \xff PacketSize= <reg xx O".split()
    for seed in range(40):
        generator = random.Random(seed)

        def serve(channel, generator=generator):
            while data := channel.recv(4096):
                noise = b"".join(generator.choices(words, k=generator.randint(0, 3)))
                channel.sendall(framed(b"S05" if b"$?" in data else noise) if b"$" in data else b"")

        with server(serve) as spec, pytest.raises(ky.TargetError):
            ky.connect(spec, cpu="cortex-m4" if seed % 2 else None)


def test_replies_may_be_compressed_escaped_and_unacknowledged():
    """As those of OpenOCD and J-Link are. A relay makes QEMU's so."""

    def relay(channel):
        ours = packets.Connection(channel, "kernyard")
        with (
            socket.create_connection(("127.0.0.1", int(spec.rpartition(":")[2]))) as board,
            suppress(ky.Error),
        ):
            board.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            qemu = packets.Connection(board, "QEMU")
            while request := ours.receive(10):
                if request == b"QStartNoAckMode":
                    ours.send(b"OK")
                    ours.acknowledges = False
                    continue
                reply = qemu.ask(request)
                reply = b"PacketSize=100;QStartNoAckMode+" if request.startswith(b"qSupported") else reply
                assert len(request) <= 0x100
                ours.send(b"O")
                ours.send(reply.replace(b"0" * 5, b"0*!").replace(b"<", b"}\x1c"))

    with gdb_server() as (spec, _), server(relay) as relayed, ky.load(TWICE, relayed) as mod:
        assert mod.twice(1 << 20) == 1 << 21


@pytest.mark.parametrize(
    ("board", "macro"), [("mps2-an385", 7), ("mps2-an500", 714), ("mps3-an547", 814), ("riscv", 0)]
)
def test_the_core_behind_a_server_is_recognised(board, macro):
    source = b"""int kind(void) {
        #ifdef __ARM_FP
            return __ARM_ARCH * 100 + __ARM_FP;
        #elif defined __arm__
            return __ARM_ARCH;
        #endif
            return 0;
    }"""
    with gdb_server(board) as (spec, _), ky.load(source, spec) as mod:
        assert mod.kind() == macro


def test_the_spec_or_options_choose_the_cpu_and_the_ram():
    source = b"unsigned place(void) { return (unsigned)place >> 24; }"
    with gdb_server() as (spec, _):
        with ky.load(source, f"{spec}?cpu=cortex-m0&address=0x21000000&command=system_reset") as mod:
            assert mod.place() == 0x21
        with pytest.raises(ky.TargetError, match="refused the command 'reset halt': unknown command"):
            ky.connect(spec, commands=["reset halt"])
        with pytest.raises(ky.TargetError, match="address="):
            ky.connect(spec, address=0x20800000)
        for bad in (f"{spec}?cpu=z80", f"{spec}?ram=1", f"{spec}?address=x", "gdb://127.0.0.1", "gdb://:1"):
            with pytest.raises(ky.ArgumentError):
                ky.connect(bad)


def test_a_server_that_dies_in_a_call_without_a_time_limit_gives_an_error(load_kernels):
    with gdb_server() as (spec, process), ky.connect(spec, memory=1 << 20) as target:
        mod = load_kernels(target)
        threading.Timer(0.2, process.kill).start()
        with pytest.raises(ky.TargetError, match="connection"):
            mod.say_then_spin()
        process.wait()
        with pytest.raises(ky.TargetError, match="cannot reach"):
            mod.twice(1)


def children(pid):
    """Those that are QEMU."""
    found = [
        word for path in Path(f"/proc/{pid}/task").glob("*/children") for word in path.read_text().split()
    ]
    return {int(child) for child in found if Path(f"/proc/{child}/comm").read_text().startswith("qemu")}


def is_running(pid):
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    return False


def test_qemu_is_started_again_if_it_dies_and_ends_with_its_target():
    others = children(os.getpid())
    with connect("qemu:mps2-an386") as target:
        mod = target.load(TWICE)
        [first] = children(os.getpid()) - others
        os.kill(first, signal.SIGKILL)
        with pytest.raises(ky.TargetError):
            mod.twice(1)
        assert (mod.twice(2), target.generation) == (4, 1)
    assert children(os.getpid()) <= others


def test_qemu_ends_when_python_is_killed():
    require_qemu("arm")
    script = "import kernyard as ky; target = ky.connect('qemu:mps2-an386'); print(flush=True); input()"
    with subprocess.Popen(
        [sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as python:
        python.stdout.readline()
        [qemu] = children(python.pid)
        python.kill()
    deadline = time.monotonic() + 10
    while is_running(qemu) and time.monotonic() < deadline:
        time.sleep(0.01)
    assert not is_running(qemu)


def test_a_missing_or_broken_qemu_is_reported(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ky.TargetError, match="install the package qemu-system-misc"):
        ky.connect("qemu:riscv32-virt")
    with pytest.raises(ky.TargetError, match="there are qemu:mps2-an386"):
        ky.connect("qemu:pdp11")
    (program := tmp_path / "qemu-system-arm").write_text("#!/bin/sh\necho unsupported machine type >&2\n")
    program.chmod(0o755)
    with pytest.raises(ky.TargetError, match="did not start: unsupported machine type"):
        ky.connect("qemu:mps3-an547")


def test_pyocd_uses_the_chips_ram_leaves_its_flash_alone_and_restarts_its_firmware():
    probe, firmware = EmulatedProbe(), random.Random(0).randbytes(FLASH_SIZE)
    probe.chip.engine.mem_write(FLASH, firmware)
    with ky.load(
        b"unsigned place(void) { return (unsigned)place; }", "pyocd:stm32f412xg", probe=probe
    ) as mod:
        cost, resets = mod.place.measure(), probe.chip.resets
    assert (cost.result in range(RAM, RAM + RAM_SIZE), cost.memory["capacity"]) == (True, RAM_SIZE)
    assert probe.chip.engine.mem_read(FLASH, FLASH_SIZE) == firmware
    assert (probe.chip.resets, probe.chip.is_running, probe.is_open) == (resets + 1, True, False)


def test_a_probe_that_was_unplugged_works_again_once_it_is_back():
    probe = EmulatedProbe()
    with ky.load(TWICE, "pyocd:stm32f412xg", probe=probe) as mod:
        probe.is_plugged_in = False
        for _ in range(2):
            with pytest.raises(ky.TargetError, match="pyOCD"):
                mod.twice(1)
        probe.is_plugged_in = True
        assert mod.twice(3) == 6


@pytest.mark.parametrize(
    ("spec", "options", "message"),
    [
        ("pyocd:no-such-chip", {}, "no.such.chip"),
        ("pyocd:", {}, "name the chip"),
        ("pyocd:stm32f412xg", {"memory": 1 << 20}, "at most 262144"),
        ("pyocd:stm32f412xg", {"address": FLASH}, "no RAM for code at 0x8000000"),
    ],
)
def test_a_wrong_chip_or_memory_is_refused_and_the_probe_is_freed(spec, options, message):
    probe = EmulatedProbe()
    with pytest.raises(ky.Error, match=message):
        ky.connect(spec, probe=probe, **options)
    assert not probe.is_open
