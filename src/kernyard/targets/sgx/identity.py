"""`module.identity`: what an enclave is, and reports that prove it to another on the same machine."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from kernyard.errors import ArgumentError

MAKE_REPORT, VERIFY_REPORT = 0x7FFF0000, 0x7FFF0001  # as in native/sgx/boundary.h
TARGET_INFO_BYTES, DATA_BYTES, REPORT_BYTES = 512, 64, 432

# Fields of REPORT, from Intel's Software Developer's Manual.
_MISC_SELECT, _ATTRIBUTES, _ENCLAVE, _SIGNER = slice(16, 20), slice(48, 64), slice(64, 96), slice(128, 160)
_CONFIG_ID, _CONFIG_SVN, _DATA = slice(192, 256), slice(260, 262), slice(320, 384)
_PRODUCT, _VERSION = slice(256, 258), slice(258, 260)
_DEBUG_FLAG = 2


class Report(bytes):
    """The processor's statement about an enclave, as `sgx_report_t`. Believe it only once verified."""

    @property
    def enclave(self) -> str:
        return self[_ENCLAVE].hex()

    @property
    def signer(self) -> str:
        return self[_SIGNER].hex()

    @property
    def product(self) -> int:
        return int.from_bytes(self[_PRODUCT], "little")

    @property
    def version(self) -> int:
        return int.from_bytes(self[_VERSION], "little")

    @property
    def debug(self) -> bool:
        return bool(self[_ATTRIBUTES][0] & _DEBUG_FLAG)

    @property
    def data(self) -> bytes:
        """What it was made over, padded with zeros to 64 bytes."""
        return self[_DATA]


@dataclass(frozen=True)
class Identity:
    enclave: str  # MRENCLAVE: a hash of its code, its data and its sizes
    signer: str  # MRSIGNER: a hash of the public key
    product: int  # ISVPRODID
    version: int  # ISVSVN
    debug: bool  # whether the host can read its memory
    simulated: bool
    # Takes MAKE_REPORT or VERIFY_REPORT and a ky_attestation, and gives the report in that.
    _attest: Callable[[int, bytes], bytes] = field(repr=False, compare=False)

    @property
    def target_info(self) -> bytes:
        """The `sgx_target_info_t` with which any enclave can address a report to this one."""
        own = self.report(b"", verifier=bytes(TARGET_INFO_BYTES))
        head = own[_ENCLAVE] + own[_ATTRIBUTES] + bytes(2) + own[_CONFIG_SVN] + own[_MISC_SELECT]
        return (head + bytes(8) + own[_CONFIG_ID]).ljust(TARGET_INFO_BYTES, b"\0")

    def report(self, data: bytes, verifier: Identity | bytes | None = None) -> Report:
        """A report over up to 64 bytes. Only `verifier` can check it: by default, this enclave."""
        data = _as_bytes(data, "data")
        if len(data) > DATA_BYTES:
            raise ArgumentError(f"data has {len(data)} bytes, but a report holds {DATA_BYTES}; pass its hash")
        verifier = self if verifier is None else verifier
        target = verifier.target_info if isinstance(verifier, Identity) else verifier
        fields = (
            _as_bytes(target, "verifier", TARGET_INFO_BYTES),
            data.ljust(DATA_BYTES + REPORT_BYTES, b"\0"),
        )
        return Report(self._attest(MAKE_REPORT, b"".join(fields)))

    def verify(self, report: bytes) -> Report:
        """Has this enclave check a report that was made for it. Raises ArgumentError for any other."""
        report = _as_bytes(report, "report", REPORT_BYTES)
        return Report(self._attest(VERIFY_REPORT, bytes(TARGET_INFO_BYTES + DATA_BYTES) + report))


def _as_bytes(value: object, name: str, size: int | None = None) -> bytes:
    if not isinstance(value, bytes | bytearray | memoryview):
        raise ArgumentError(f"{name} must be bytes, not {type(value).__name__}")
    data = bytes(value)
    if size is not None and len(data) != size:
        raise ArgumentError(f"{name} has {len(data)} bytes, but must have {size}")
    return data
