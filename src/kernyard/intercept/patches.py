"""Plans how a function's entry is overwritten with a jump, or says why that would not be safe.

The instructions that the jump covers are moved, so that the original can still run. Nothing may lead
into the covered bytes. Where the function's own loop does, that whole loop is moved too.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import takewhile
from typing import NamedTuple

from iced_x86 import BlockEncoder, Code, Decoder, FlowControl, Instruction, Mnemonic, Register

from kernyard.intercept.linked import LinkedFile, LinkedFunction

JUMP_BYTES = 5
MAX_MOVED_BYTES = 16 << 10
MAX_FUNCTION_BYTES = 16 << 20

_SHORT_REACH = 130  # of a jump with one byte of distance
_MAX_PADDING_BYTES = 4096
_ELSEWHERE = 1 << 30  # how far from the function its moved code is taken to lie
_CALLS = (FlowControl.CALL, FlowControl.INDIRECT_CALL)
_ENDS = (FlowControl.UNCONDITIONAL_BRANCH, FlowControl.INDIRECT_BRANCH, FlowControl.RETURN)
# lea -8(%rsp), %rsp; push %rax; lea 0(%rip), %rax; mov %rax, 8(%rsp); pop %rax
_PUSH_ADDRESS = bytes.fromhex("488d6424f8 50 488d0500000000 4889442408 58")


class UnsafePatchError(Exception):
    """Its text is the reason."""


class Patch(NamedTuple):
    covered: bytes  # what the jump replaces
    code: bytes  # does what the function did, if it lay at the function's own address
    fixups: list[int]  # where it has 32-bit distances into the file, to be corrected for its real place


def plan_patch(file: LinkedFile, function: LinkedFunction) -> Patch:
    """Raises UnsafePatchError."""
    start = function.address
    if file.elf.relocates_code:
        raise UnsafePatchError("the loader relocates its code; build it with -fPIC")
    if file.elf.section(".gopclntab") or file.elf.section(".go.buildinfo"):
        raise UnsafePatchError("it is built with Go, whose runtime inspects return addresses")
    span = next((x for x in file.spans(start, start + 1) if x.start == start), None)
    if span is None:
        raise UnsafePatchError("its symbol points at no code")
    body = _decode(file, span)
    if len(span) < JUMP_BYTES:
        _require_padding(file, span, body[-1])
    moved = _to_move(body)
    end = max(moved[-1].next_ip, start + JUMP_BYTES)
    if len(file.spans(start, end)) > 1:
        raise UnsafePatchError(f"another function starts within its first {end - start} bytes")
    for source, target in _references(file, start + 1, end):
        if not start <= source < end:
            raise UnsafePatchError(f"the code at {source:#x} leads to its byte {target - start}")
    is_jumping = any(x.flow_control == FlowControl.INDIRECT_BRANCH for x in body)
    if is_jumping and (file.has_pointer_to(start + 1, end) or _has_table_into(file, body, end)):
        raise UnsafePatchError("a table of jumps leads into its first instructions")
    return Patch(bytes(file.code(start, start + JUMP_BYTES)), *_encode(moved))


def is_bound_within(file: LinkedFile, function: LinkedFunction) -> bool:
    """Whether its file can reach it without looking its symbol up."""
    start = function.address
    loops = {x.ip for span in file.spans(start, start + 1) for x in _decode(file, span) if _jump_target(x)}
    sources = (source for source, _ in _references(file, start, start + 1))
    is_called = any(x not in loops and not _skips_padding(file, x, start) for x in sources)
    return is_called or file.has_pointer_to(start, start + 1)


def _skips_padding(file: LinkedFile, jump: int, target: int) -> bool:
    """An assembler starts a long stretch of padding with a jump to its end."""
    if not 0 < target - jump <= _MAX_PADDING_BYTES or file.spans(jump, target):
        return False
    return all(x.mnemonic == Mnemonic.NOP for x in _decode(file, range(jump, target))[1:])


def callers_of(file: LinkedFile, function: LinkedFunction) -> set[int]:
    """The addresses of the functions that refer to it directly."""
    sources = (source for source, _ in _references(file, function.address, function.address + 1))
    return {span.start for source in sources for span in file.spans(source, source + 1)}


def _decode(file: LinkedFile, span: range) -> list[Instruction]:
    if len(span) > MAX_FUNCTION_BYTES:
        raise UnsafePatchError(
            f"it, or a function that refers to it, has over {MAX_FUNCTION_BYTES >> 20} MiB"
        )
    return list(Decoder(64, bytes(file.code(span.start, span.stop)), ip=span.start))


def _jump_target(instruction: Instruction) -> int:
    """0 if it is no direct jump."""
    return 0 if instruction.flow_control in _CALLS else instruction.near_branch_target


def _is_call(instruction: Instruction) -> bool:
    return instruction.mnemonic == Mnemonic.CALL


def _require_padding(file: LinkedFile, span: range, last: Instruction) -> None:
    after = _decode(file, range(span.stop, span.stop + 16))
    fill = sum(map(len, takewhile(lambda x: x.mnemonic in (Mnemonic.NOP, Mnemonic.INT3), after)))
    if last.flow_control not in _ENDS or len(span) + fill < JUMP_BYTES:
        raise UnsafePatchError(
            f"it has only {len(span)} of the {JUMP_BYTES} bytes that a jump needs; "
            "build it with -fpatchable-function-entry=5"
        )


def _to_move(body: Sequence[Instruction]) -> list[Instruction]:
    """A jump to the entry itself is a loop, and no new launch, unless calls lie between the two."""
    start = body[0].ip
    try:
        return _with_loops(body, start)
    except UnsafePatchError:
        jumps = (x for x in body if _jump_target(x) == start)
        if not all(any(_is_call(x) for x in body if x.ip < jump.ip) for jump in jumps):
            raise
    return _with_loops(body, start + 1)


def _with_loops(body: Sequence[Instruction], first_target: int) -> list[Instruction]:
    start = body[0].ip
    jumps = [(target, x.next_ip) for x in body if (target := _jump_target(x)) >= first_target]
    end = next((x.next_ip for x in body if x.next_ip >= start + JUMP_BYTES), body[-1].next_ip)
    is_loop = False
    for target, after in sorted(jumps):
        if target < end < after:
            end, is_loop = after, True
    moved = [x for x in body if x.ip < end]
    advice = "; build it with -fpatchable-function-entry=5"
    if any(x.is_invalid for x in moved):
        raise UnsafePatchError("its first bytes are no instructions that kernyard knows")
    if any(map(_is_call, moved[:-1])):
        where = "a loop that has a call starts" if is_loop else "a call returns to a place"
        raise UnsafePatchError(f"{where} within its first {JUMP_BYTES} bytes{advice}")
    if is_loop and any(x.flow_control == FlowControl.INDIRECT_BRANCH for x in moved):
        raise UnsafePatchError(f"a loop that has a computed jump starts in its first bytes{advice}")
    if end - start > MAX_MOVED_BYTES:
        raise UnsafePatchError(
            f"a loop of over {MAX_MOVED_BYTES >> 10} KiB starts in its first bytes{advice}"
        )
    starts = {x.ip for x in moved}
    if any(start < target < end and target not in starts for target, _ in jumps):
        raise UnsafePatchError(f"it jumps into the middle of one of its first instructions{advice}")
    return moved


def _references(file: LinkedFile, start: int, end: int) -> Iterator[tuple[int, int]]:
    """Each instruction that refers to those addresses, by its own address and that one."""
    spans = set(file.spans(start - _SHORT_REACH, end + _SHORT_REACH))
    for place, target in file.far_references(start, end):
        if not (holders := file.spans(place, place + 1)):  # no symbol says where its instructions start
            yield place, target
        spans.update(holders)
    for instruction in (x for span in spans for x in _decode(file, span)):
        is_address = instruction.mnemonic == Mnemonic.LEA and instruction.is_ip_rel_memory_operand
        target = instruction.ip_rel_memory_address if is_address else instruction.near_branch_target
        if start <= target < end:
            yield instruction.ip, target


def _has_table_into(file: LinkedFile, body: Sequence[Instruction], end: int) -> bool:
    """A `switch` has a table of distances, from the table itself or from a label."""
    start, stop = body[0].ip, body[-1].next_ip
    taken = {
        x.ip_rel_memory_address for x in body if x.mnemonic == Mnemonic.LEA and x.is_ip_rel_memory_operand
    }
    if any(start < address < end for address in taken):
        return True
    for table in taken:
        with suppress(LookupError):
            at = table
            while start <= (target := table + struct.unpack("<i", file.elf.memory(at, 4))[0]) < stop:
                if start < target < end:
                    return True
                at += 4
    return False


def _encode(moved: Sequence[Instruction]) -> tuple[bytes, list[int]]:
    """The encoder takes every address in a block for a label, so the block gets other addresses."""
    start, last = moved[0].ip, moved[-1]
    block = [x.copy() for x in moved]
    for instruction in block:
        if start <= _jump_target(instruction) < last.next_ip:
            instruction.near_branch64 += _ELSEWHERE
        instruction.ip += _ELSEWHERE
    if _is_call(last):
        block[-1:] = _as_jump(last)
    elif last.flow_control not in _ENDS:
        block.append(Instruction.create_branch(Code.JMP_REL32_64, last.next_ip))
    encoder, place = BlockEncoder(64), start + _ELSEWHERE
    encoder.add_many(block)
    try:
        code = bytearray(encoder.encode(place))
    except ValueError as error:
        raise UnsafePatchError(f"its first instructions cannot be moved: {error}") from None
    fixups, decoder = [], Decoder(64, bytes(code), ip=place)
    for instruction in decoder:
        offsets, at = decoder.get_constant_offsets(instruction), instruction.ip - place
        if instruction.is_ip_rel_memory_operand:
            fixups.append(at + offsets.displacement_offset)
        elif 0 < instruction.near_branch_target < place:
            fixups.append(at + offsets.immediate_offset)
    for at in fixups:
        (distance,) = struct.unpack_from("<i", code, at)
        struct.pack_into("<i", code, at, distance + _ELSEWHERE)
    return bytes(code), fixups


def _as_jump(call: Instruction) -> list[Instruction]:
    """With the return address that it had, which unwinders have rules for."""
    if Register.RSP in (call.memory_base, call.op0_register) or call.is_call_far_indirect:
        raise UnsafePatchError("it starts with a call through the stack")
    block = list(Decoder(64, _PUSH_ADDRESS, ip=call.ip + 2 * _ELSEWHERE))
    block[0].ip, block[2].memory_displacement = call.ip + _ELSEWHERE, call.next_ip
    jump = call.copy()
    jump.code = Code.JMP_REL32_64 if call.is_call_near else Code.JMP_RM64
    jump.ip = block[-1].next_ip
    return [*block, jump]
