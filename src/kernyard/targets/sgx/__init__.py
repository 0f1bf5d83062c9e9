"""`sgx` and `sgx:sim`: each module is an Intel SGX enclave, hosted by the agent. See docs/sgx.md."""

from __future__ import annotations

from typing import Any

from kernyard.build.request import PathLike, Request
from kernyard.build.shared import MAIN
from kernyard.errors import TargetError
from kernyard.runtime.backend import Backend, Settings
from kernyard.targets.agent.backend import DEFAULT_OUTPUT_BYTES
from kernyard.targets.registry import Offer
from kernyard.targets.sgx.backend import EnclaveBackend
from kernyard.targets.sgx.images import keep_if_it_seals, new_enclave
from kernyard.targets.sgx.options import DEFAULT_STACK_BYTES, SIMULATION, make_options
from kernyard.targets.sgx.sdk import find_sdk, require


def open_backend(
    settings: Settings,
    *,
    key: PathLike | None = None,
    debug: bool | None = None,
    stack: int = DEFAULT_STACK_BYTES,
    seal_to: str | None = None,
    product: int | None = None,
    version: int | None = None,
    max_output: int = DEFAULT_OUTPUT_BYTES,
) -> Backend:
    options = make_options(
        settings, key=key, debug=debug, stack=stack, seal_to=seal_to, product=product, version=version
    )
    return EnclaveBackend(settings, require(options.is_simulated), options, max_output)


def build_file(
    settings: Settings, request: Request, output: str, **options: Any
) -> tuple[bytes, dict[str, Any]]:
    """A signed enclave and its identity. Building needs the SDK, but no device."""
    checked = make_options(settings, **options)
    image = new_enclave(request, find_sdk(), checked)
    keep_if_it_seals(output)
    with open(image.path(MAIN), "rb") as file:
        return file.read(), {"kernels": image.interface.names, **image.details["identity"]}


def offers() -> list[Offer]:
    def missing(is_simulated: bool) -> str | None:
        try:
            require(is_simulated)
        except TargetError as error:
            return str(error)
        return None

    return [
        Offer("sgx", "an Intel SGX enclave", missing(False)),
        Offer(SIMULATION, "the SGX SDK's simulation of an enclave, which protects nothing", missing(True)),
    ]
