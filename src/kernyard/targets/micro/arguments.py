"""Lays a launch out as one block of device memory, with a guard around each array."""

from __future__ import annotations

from typing import NamedTuple

from kernyard._native import RawLaunch
from kernyard.runtime.arrays import address_of
from kernyard.signature.rules import WRITES
from kernyard.targets.micro.device import Device

# As a float this is tiny, so that adding to it changes it.
GUARD_BYTE = b"\xa5"
GUARD_SIZE = 32
_LEAST_ALIGNMENT = 16  # as from malloc; kernels may read bytes a word at a time
_READ_AT_ONCE = 4096  # of a larger block, the inputs are not read back


class Overrun(NamedTuple):
    address: int  # of the first guard byte that changed
    parameter: int  # whose memory is next to it
    offset: int  # from the start of that memory; negative if before it
    size: int  # of that memory


class ArgumentBlock:
    def __init__(self, launch: RawLaunch) -> None:
        self._launch = launch
        self._spans, self._places = launch.spans()
        has_overlaps = len(self._spans) < len(self._places)
        self._offsets: list[int] = []
        end, most = -GUARD_SIZE, _LEAST_ALIGNMENT
        for data, _, alignment in self._spans:
            end += GUARD_SIZE
            end += -end % _LEAST_ALIGNMENT
            if alignment > most:
                most = alignment
            if has_overlaps or alignment > _LEAST_ALIGNMENT:
                end += (address_of(data) - end) % alignment
            self._offsets.append(end)
            end += len(data)
        self.size, self.alignment = end + GUARD_SIZE, most
        self.address = 0

    def send(self, device: Device, address: int) -> None:
        """Puts the block at `address`, which is then also that of the frame."""
        self.address, offsets, places = address, self._offsets, self._places
        block = bytearray(GUARD_BYTE) * self.size
        view = memoryview(block)
        for offset, (data, _, _) in zip(offsets, self._spans, strict=True):
            view[offset : offset + len(data)] = data.data
        self._launch.addresses = addresses = [address + offsets[span] + offset for span, offset in places]
        word_size = device.cpu.word_size
        for holder, offset, region in self._launch.links:
            at = addresses[holder] - address + offset
            view[at : at + word_size] = addresses[region].to_bytes(word_size, "little")
        device.write(address, block)

    def fetch(self, device: Device) -> bytes | bytearray:
        """The block as the kernel left it, at least its guards and what may be written."""
        if self.size <= _READ_AT_ONCE:
            return device.read(self.address, self.size)
        block, start = bytearray(self.size), 0
        for offset, (data, flags, _) in zip(self._offsets, self._spans, strict=True):
            if not flags & WRITES:
                block[start:offset] = device.read(self.address + start, offset - start)
                start = offset + len(data)
        block[start:] = device.read(self.address + start, self.size - start)
        return block

    def find_overrun(self, block: bytes | bytearray) -> Overrun | None:
        offsets = self._offsets
        for span, end in enumerate([*offsets[1:], self.size]):
            start = offsets[span] + len(self._spans[span][0])
            if block.count(GUARD_BYTE, start, end) != end - start:
                return self._describe(span, start, bytes(block[start:end]))
        return None

    def _describe(self, span: int, start: int, guard: bytes) -> Overrun:
        """Blames the nearer of the two arrays that the guard lies between."""
        before, after = len(guard) - len(guard.lstrip(GUARD_BYTE)), len(guard) - len(guard.rstrip(GUARD_BYTE))
        changed = start + before
        if span + 1 < len(self._spans) and (span == 0 or after < before):
            span, changed = span + 1, start + len(guard) - after - 1
        regions = self._launch.regions
        mine = [i for i, (owner, _) in enumerate(self._places) if owner == span]
        if changed < self._offsets[span]:
            region = min(mine, key=lambda i: self._places[i][1])
        else:
            region = max(mine, key=lambda i: self._places[i][1] + len(regions[i][0]))
        data, _, _, parameter = regions[region]
        offset = changed - self._offsets[span] - self._places[region][1]
        return Overrun(self.address + changed, parameter, offset, len(data))

    def write_back(self, block: bytes | bytearray) -> None:
        view = memoryview(block)
        if len(self._spans) == len(self._places):
            for offset, (data, flags, _) in zip(self._offsets, self._spans, strict=True):
                if flags & WRITES:
                    data.data[:] = view[offset : offset + len(data)]
            return
        for (span, offset), (data, flags, _, _) in zip(self._places, self._launch.regions, strict=True):
            if flags & WRITES:  # the rest of the span may be read-only here
                start = self._offsets[span] + offset
                data.data[:] = view[start : start + len(data)]
