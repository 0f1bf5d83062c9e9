"""The sandbox's backend, over an agent whose modules are enclaves."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import NoReturn

import numpy as np

from kernyard._native import AgentPort, RawLaunch
from kernyard.build.image import Image
from kernyard.build.request import Request
from kernyard.build.shared import MAIN
from kernyard.errors import ArgumentError, KernelCrash, KernelError, LoadError, TargetError
from kernyard.runtime.backend import Capabilities, Importer, Settings
from kernyard.signature.model import SLOT_BYTES
from kernyard.signature.rules import READS, WRITES
from kernyard.targets.agent import protocol
from kernyard.targets.agent.backend import AgentInstance, FailedRequest
from kernyard.targets.agent.endings import Argument
from kernyard.targets.agent.protocol import LastWords, Stopped
from kernyard.targets.sandbox import SandboxBackend, default_memory
from kernyard.targets.sgx.identity import MAKE_REPORT, REPORT_BYTES, Identity
from kernyard.targets.sgx.images import enclave_image, signed_enclave
from kernyard.targets.sgx.keeping import describe_openers
from kernyard.targets.sgx.options import EnclaveOptions
from kernyard.targets.sgx.sdk import Sdk

_LOADED_BYTES_PER_SECOND = 16 << 20  # at the least; every page of an enclave is added by itself

# By the sgx_status_t of sgx_create_enclave; see sgx_error.h, and where the SDK's psw/urts returns each.
_TOO_LARGE = (
    LoadError,
    "there is no room for the enclave; connect with the memory= it was built with, or build a smaller one",
)
_DAMAGED = (
    LoadError,
    "the enclave was changed after it was signed, or is damaged; restore it, or build it again",
)
_FAILURES = {
    0x0003: _TOO_LARGE,
    0x0008: (TargetError, "this processor lacks a feature that the enclave was signed to need"),
    0x000A: _TOO_LARGE,  # its addresses could not be reserved
    **dict.fromkeys((0x2000, 0x2001, 0x2003), _DAMAGED),
    0x2004: (LoadError, "the enclave was not signed for debugging"),
    0x2005: (
        LoadError,
        "the processor's protected memory is full; close other enclaves, or build a smaller one",
    ),
    0x2006: (TargetError, "the SGX device cannot be opened; `kernyard targets` says what is missing"),
    0x2009: (
        LoadError,
        "the SGX runtime finds no metadata in the enclave that it can read: either the runtime is older "
        "than the SDK that signed it, and needs an update, or the file is damaged",
    ),
    0x200C: (TargetError, "the SGX device is busy; try again"),
    0x200D: (
        TargetError,
        "the SGX runtime does not suit this processor, or the version of the SDK that signed the enclave",
    ),
    0x200E: (LoadError, "the enclave is for simulation and the SGX runtime for hardware, or the reverse"),
    0x200F: (LoadError, "the SGX runtime cannot open the enclave's file"),
    0x2010: (TargetError, "this processor lacks a feature that the enclave was signed to need"),
    0x3002: (TargetError, "this machine does not allow an enclave with these attributes to start"),
}
_ENTRY_FAILURES = {
    0x0004: "the enclave was lost, as happens when the machine sleeps",
    0x1006: "the enclave crashed",
}
_NOT_OPENED = b"ky_unseal: the data was changed"  # as native/sgx/seal.c has it, in every release


def _explain_if_not_opened(subject: str, message: bytes, image: Image) -> None:
    if message.startswith(_NOT_OPENED):
        raise KernelError(f"{subject}: {protocol.printable(message)}{describe_openers(image)}")


class EnclaveInstance(AgentInstance):
    def symbol(self, number: int) -> int:
        raise ArgumentError("globals stay inside an enclave; export a function that reads or sets them")

    def identify(self, run: Callable[[RawLaunch], object]) -> Identity:
        def attest(number: int, attestation: bytes) -> bytes:
            frame = np.frombuffer(bytearray(attestation), np.uint8)
            name = "report" if number == MAKE_REPORT else "verify"
            run(RawLaunch(name, number, ((frame, READS | WRITES, SLOT_BYTES, -1),), ()))
            return frame[-REPORT_BYTES:].tobytes()

        return Identity(**self.image.details["identity"], _attest=attest)


class EnclaveBackend(SandboxBackend):
    """`memory` bounds the whole worker. Each enclave's heap is in its options."""

    capabilities = Capabilities(survives_crash=True, threads=True, raw_pointers=False)
    launch_options = frozenset()  # the SDK resets the float mode at each entry
    start_flags = 0  # unconfined: the SDK needs files and the device

    def __init__(self, settings: Settings, sdk: Sdk, options: EnclaveOptions, max_output: int) -> None:
        self._sdk, self._options = sdk, options
        self._hidden_fault = ""
        # An enclave's addresses are rounded up to a power of two, and aligned to it.
        room = default_memory() + 4 * options.size
        outside = settings._replace(threads=options.threads, memory=room)
        super().__init__(outside, sdk.agent(options.is_simulated), max_output)

    def build(self, request: Request) -> Image:
        return enclave_image(request, self._sdk, self._options)

    def needs_exports(self, request: Request) -> bool:
        return request.exports is None and signed_enclave(request) is None

    def make_instance(self, number: int, image: Image, importer: Importer) -> AgentInstance:
        assert self._channel is not None
        instance = EnclaveInstance(self, number, image, importer)
        instance.port = AgentPort(self._channel, number)
        return instance

    def _open(self, instance: AgentInstance, directory: str, own: Sequence[str]) -> tuple[int, bytes]:
        image, label = instance.image, instance.image.request.label
        instance.files = {MAIN: image.path(MAIN)}
        instance.directory = f"/modules/{instance.number}"  # as native/sgx/crashes.c names it
        mode = "debug" if image.details["identity"]["debug"] else "release"
        words = (
            image.path(MAIN),
            mode,
            str(image.details["bound_callers"]),
            *image.interface.export_numbers,
            "",
        )
        request = b"".join(os.fsencode(word) + b"\0" for word in words)
        allowance = image.details["size"] / _LOADED_BYTES_PER_SECOND
        status, message = self.request(
            f"loading {label}", protocol.LOAD, instance.number, 0, request, allowance=allowance
        )
        if status == protocol.REFUSED and message.isdigit():
            kind, problem = _FAILURES.get(int(message), (TargetError, "the SDK cannot create the enclave"))
            raise kind(f"{label}: {problem} (SGX status {int(message):#06x})")
        if status == protocol.FAILED:
            _explain_if_not_opened("ky_init", message, image)
        return status, message

    def stop_worker(self) -> tuple[Stopped | None, LastWords | None]:
        stopped, report = super().stop_worker()
        self._hidden_fault = report.detail if report else ""
        return stopped, report

    def raise_for(self, subject: str, failure: FailedRequest) -> NoReturn:
        outcome, _, payload, _, raised, number, _ = failure
        if outcome == protocol.REFUSED:
            raise ArgumentError(f"{subject}: {protocol.printable(payload or b'')}")
        if outcome == protocol.FAILED and raised is None and number in self._instances:
            _explain_if_not_opened(subject, payload or b"", self._instances[number].image)
        self._hidden_fault = ""
        try:
            super().raise_for(subject, failure)
        except KernelCrash:
            if not self._hidden_fault.isdigit():
                raise
        status = int(self._hidden_fault)
        raise KernelCrash(
            f"{subject}: {_ENTRY_FAILURES.get(status, 'the SDK could not enter the enclave')} "
            f"(SGX status {status:#06x}); hardware hides how and where, so run it on sgx:sim to find out",
            cause="enclave",
        ) from raised

    def _arguments(self, instance: AgentInstance, launch: RawLaunch) -> list[Argument]:
        return [] if launch.number >= MAKE_REPORT else super()._arguments(instance, launch)
