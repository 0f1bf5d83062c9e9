"""Turns a Stop or an Overrun into the error that the caller sees."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from kernyard.build.lines import CalledKernel, Place, find_place
from kernyard.errors import KernelCrash, KernelError, KernelTimeout
from kernyard.targets.micro.arguments import Overrun
from kernyard.targets.micro.causes import BAD_ACCESS, BAD_JUMP, BAD_READ, BAD_WRITE, OVERFLOW, PUSH_BYTES
from kernyard.targets.micro.device import TIMED_OUT, WATCHED, Stop
from kernyard.targets.micro.program import Program
from kernyard.targets.micro.ram import DeviceRam, PlacedImage

_MOST_FRAMES, _STACK_BYTES_KEPT = 16, 12 << 10  # printf's frame has 8 KiB on RISC-V
_NEAR_NULL = 4096
_FAR_BELOW_STACK = 1 << 28


def report_crash(
    backend: DeviceRam,
    instance: PlacedImage,
    name: str,
    timeout: float | None,
    stop: Stop | None,
    overrun: Overrun | None,
) -> KernelError:
    """There is a stop, an overrun or both."""
    stop = stop or Stop(WATCHED)
    programs = [other.program for other in backend.instances]
    sources = {path for other in backend.instances for path in other.image.sources}
    locate = partial(
        _locate, programs, stop, _stack_of(backend, stop), sources, CalledKernel(instance.program.path, name)
    )
    if _is_overflow(backend, stop):
        message = f"{OVERFLOW}: it needs more than the {len(backend.stack)} bytes of stack; raise stack="
        return KernelCrash(f"{name}: {message}", cause=OVERFLOW, address=stop.address, locate=locate)
    if stop.cause == TIMED_OUT and (backend.is_interrupted or timeout is None):
        return KernelError(f"{name}: interrupted")
    if stop.cause == TIMED_OUT and not overrun:
        return KernelTimeout(f"{name}: still running after the time limit of {timeout:g} s; see timeout=")
    if overrun:
        signature = instance.image.interface.signature(name)
        labels = signature.labels if signature else ()
        argument = labels[overrun.parameter] if 0 <= overrun.parameter < len(labels) else None
        cause = "write before an array" if overrun.offset < 0 else "write past an array"
        message = f"{cause}: byte {overrun.offset} of {argument or 'an argument'}, which has {overrun.size}"
        if stop.cause not in (WATCHED, BAD_WRITE, BAD_ACCESS):
            message += f"; then: {stop.cause}"
        return KernelCrash(
            f"{name}: {message}", cause=cause, address=overrun.address, argument=argument, locate=locate
        )
    message = stop.cause + _about_address(backend, stop)
    return KernelCrash(f"{name}: {message}", cause=stop.cause, address=stop.address, locate=locate)


def _is_overflow(backend: DeviceRam, stop: Stop) -> bool:
    bottom, pointer = backend.stack.start, stop.stack_pointer
    if stop.cause == OVERFLOW:
        return True
    if pointer is None:
        return False
    if bottom - _FAR_BELOW_STACK <= pointer < bottom:
        return True
    return stop.address is not None and pointer - PUSH_BYTES <= stop.address < bottom


def _about_address(backend: DeviceRam, stop: Stop) -> str:
    address, ram = stop.address, backend.device.ram
    if address is None:
        return ""
    if stop.cause not in (BAD_ACCESS, BAD_JUMP, BAD_READ, BAD_WRITE):
        return f" at {address:#x}"
    if address < _NEAR_NULL:
        return f", {address:#x} (a null pointer?)"
    if 0 <= address - backend.stack.stop < PUSH_BYTES:
        return f", {address:#x} (past the top of the stack; is a local array too small?)"
    if address in ram:
        return f", {address:#x} ({'not code' if stop.cause == BAD_JUMP else 'code or a constant'})"
    return f", {address:#x} (RAM is {ram.start:#x} to {ram.stop - 1:#x})"


def _stack_of(backend: DeviceRam, stop: Stop) -> bytes:
    """A copy of its innermost part, which outlasts the restart."""
    pointer = stop.stack_pointer
    if pointer is None or pointer not in backend.stack:
        return b""
    return backend.device.read(pointer, min(backend.stack.stop - pointer, _STACK_BYTES_KEPT))


def _locate(
    programs: list[Program], stop: Stop, stack: bytes, sources: set[str], kernel: CalledKernel
) -> Place:
    place = find_place(_call_stack(programs, stop, stack), sources, kernel)
    return place if place.function else Place(kernel.name)


def _call_stack(programs: list[Program], stop: Stop, stack: bytes) -> Iterator[tuple[str, int]]:
    address, link, depth = stop.pc, stop.return_address, 0
    for _ in range(_MOST_FRAMES):
        if program := next((p for p in programs if address and p.holds_code(address)), None):
            assert address is not None
            yield program.path, address
            link, depth = program.frames.unwind(address, link, stack, depth)
        if not link:
            return
        address, link = programs[0].code_address(link) - 1, None
