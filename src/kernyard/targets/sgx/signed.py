"""What a signed enclave's file says of itself.

kernyard's part is JSON in the section ENCLAVE_SECTION, which is measured with the code.
"""

from __future__ import annotations

import hashlib
import json
import struct
from typing import Any

from kernyard.build.elf import Elf
from kernyard.build.inputs import ENCLAVE_SECTION
from kernyard.build.interface import Interface
from kernyard.errors import LoadError

FORMAT = 1  # of that section and of native/sgx/boundary.h. Every earlier one must go on loading.

# SIGSTRUCT, from Intel's Software Developer's Manual: its first bytes, and some of its fields.
_SIGSTRUCT, _SIGSTRUCT_BYTES = bytes.fromhex("06000000e100000000000100"), 1808
_MODULUS, _ENCLAVE_HASH, _PRODUCT_AND_VERSION = slice(128, 512), slice(960, 992), 1024
# From the SDK's metadata.h: what precedes SIGSTRUCT, and the ids of the heap's parts in the layout.
_METADATA_HEAD_BYTES, _HEAP_PARTS, _PAGE_BYTES = 64, (1, 2, 3), 4096
# The linker leaves out the functions that nothing calls.
_SEALERS = {"ky_seal", "sgx_seal_data", "sgx_seal_data_ex", "sgx_mac_aadata", "sgx_mac_aadata_ex"}


def describe(signed: Elf) -> tuple[Interface, dict[str, Any]]:
    """Its interface, and the details of its image."""
    section = signed.section(ENCLAVE_SECTION)
    try:
        manifest = json.loads(signed.contents(section).rstrip(b"\0") if section else b"")
        if manifest["format"] > FORMAT:
            raise LoadError(f"{signed.name} was built by a later version of kernyard; upgrade to load it")
        modes = {"debug": bool(manifest["debug"]), "simulated": bool(manifest["simulated"])}
        interface, size = Interface(manifest["interface"]), int(manifest["size"])
        for name in (*interface.names, *interface.export_numbers):
            interface.signature(name)
        interface.imports  # noqa: B018  (decodes them)
        identity, heap = _read_signature(signed)
        places = {each.name: each.address for each in signed.definitions()}
        threads, seal_to = _read_settings(signed, places.get("ky_enclave_interface"))
        details = {
            "identity": {**identity, **modes},
            "size": size,
            "settings": {"heap": heap, "threads": threads, "seal_to": seal_to},
            "seals": not places or not _SEALERS.isdisjoint(places),  # a stripped one may
            "bound_callers": int(manifest.get("bound_callers", 0)),
        }
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError, struct.error):
        raise LoadError(f"{signed.name} is an enclave whose signatures are damaged; build it again") from None
    return interface, {**details, "libraries": [], "stays_mapped": False}


def _read_signature(signed: Elf) -> tuple[dict[str, Any], int]:
    """Its identity, which the processor holds it to; and the bytes of its heap."""
    section = signed.section(".note.sgxmeta")
    metadata = signed.contents(section) if section else b""
    start = metadata.find(_SIGSTRUCT)
    if start < 0 or len(metadata) < start + _SIGSTRUCT_BYTES:
        raise LoadError(f"{signed.name} is an enclave without a signature; build it again")
    fields = metadata[start:]
    product, version = struct.unpack_from("<HH", fields, _PRODUCT_AND_VERSION)
    offset, size = struct.unpack_from("<8xII", fields, _SIGSTRUCT_BYTES)
    layout = struct.iter_unpack("<H2xI24x", metadata[start - _METADATA_HEAD_BYTES + offset :][:size])
    hashes = {"enclave": fields[_ENCLAVE_HASH].hex(), "signer": hashlib.sha256(fields[_MODULUS]).hexdigest()}
    heap = sum(pages for part, pages in layout if part in _HEAP_PARTS) * _PAGE_BYTES
    return {**hashes, "product": product, "version": version}, heap


def _read_settings(signed: Elf, address: int | None) -> tuple[int | None, str | None]:
    """From the start of its ky_interface. A stripped file does not tell where that is."""
    if address is None:
        return None, None
    threads, seals_to_signer = struct.unpack("<ii", signed.memory(address, 8))
    return threads, "signer" if seals_to_signer else "enclave"
