"""From a Request to the Image of an enclave: built from sources, kept from before, or signed earlier."""

from __future__ import annotations

import hashlib
import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from kernyard.build import cache
from kernyard.build.elf import ELF_MAGIC, Elf, read_elf
from kernyard.build.entries import cached
from kernyard.build.image import Image, Inputs, read_image, write_manifest
from kernyard.build.inputs import ENCLAVE_SECTION
from kernyard.build.pipeline import build
from kernyard.build.request import Request
from kernyard.build.saved import check_built, only_file
from kernyard.build.shared import MAIN
from kernyard.errors import BuildError, LoadError
from kernyard.targets.sgx.keeping import Loads, keep
from kernyard.targets.sgx.linker import EnclaveLinker
from kernyard.targets.sgx.options import EnclaveOptions
from kernyard.targets.sgx.sdk import Sdk
from kernyard.targets.sgx.signed import describe
from kernyard.targets.sgx.signing import development_key


def signed_enclave(request: Request) -> Elf | None:
    """The request's file, if that is one."""
    data = only_file(request, ELF_MAGIC)
    return elf if data and (elf := Elf(data, request.label)).section(ENCLAVE_SECTION) else None


def enclave_image(request: Request, sdk: Sdk, options: EnclaveOptions) -> Image:
    """What `load` gets: for sources that seal, the same enclave every time."""
    if request.is_disposable or request.exports is None or signed_enclave(request):
        return new_enclave(request, sdk, options)
    try:
        loads = Loads(request, options, options.key or development_key())
        if (found := loads.find()) is None:
            built = _build(request, sdk, options)
            if not built.details["seals"]:
                return built
            found = loads.choose(built, read_elf(built.path(MAIN)))
        signed, choice = found
        sources = {path: cache.store(Path(path).read_bytes()) for path in choice.sources}
    except OSError as error:
        raise LoadError(f"cannot read {error.filename}: {error.strerror}") from error
    return replace(
        _in_cache(signed, request),
        sources=sources,
        inputs=Inputs(choice.read, choice.directory, choice.detours),
    )


def new_enclave(request: Request, sdk: Sdk, options: EnclaveOptions) -> Image:
    """Made by today's tools, unless the request's file is an enclave already."""
    if signed := signed_enclave(request):
        image = _in_cache(signed, request)
        _check_signed(image, options)
        if image.details["seals"] and not request.is_disposable:
            with suppress(BuildError):  # a server may have no home, and its owner has the file
                keep(signed)
        return image
    image = _build(request, sdk, options)
    if image.details["seals"] and not request.is_disposable:
        keep(read_elf(image.path(MAIN)))
    return image


def keep_if_it_seals(path: str) -> None:
    """For a file that is about to be replaced."""
    with suppress(LoadError):
        signed = signed_enclave(Request((path,))) if os.path.isfile(path) else None
        if signed and describe(signed)[1]["seals"]:
            keep(signed)


def _build(request: Request, sdk: Sdk, options: EnclaveOptions) -> Image:
    if request.exports is None:
        raise BuildError(
            f"{request.label}: an enclave needs exports=, the functions that may be called from outside, "
            "so that no inner one becomes a way in"
        )
    # __FILE__, as in assert, would make the measurement depend on where the sources lie.
    roots = {os.path.dirname(file) for file in request.files if isinstance(file, str)}
    roots |= {*request.include, sdk.root, cache.entry("", "")}
    maps = [f"-fmacro-prefix-map={os.path.join(root, '')}=" for root in sorted(roots)]
    linker = EnclaveLinker(sdk, options, options.key or development_key())
    image = build(replace(request, flags=(*maps, *request.flags)), sdk.toolchain(), linker)
    return replace(image, request=request)


def _check_signed(image: Image, options: EnclaveOptions) -> None:
    """Refuses what the options promise and the file does not keep."""
    label, identity = image.request.label, image.details["identity"]
    if identity["simulated"] != options.is_simulated:
        built, asked = ("sgx:sim", "sgx") if identity["simulated"] else ("sgx", "sgx:sim")
        raise LoadError(f"{label} was built for {built}; build it again with --on {asked}")
    if identity["debug"] and not options.is_debug:
        raise LoadError(
            f"{label} is a debug enclave, whose memory the host can read; "
            "build it again without --debug, or connect with debug=True"
        )
    held = {**identity, **image.details["settings"]}
    for name in ("seal_to", "product", "version"):
        if (asked := getattr(options, name)) not in (None, held[name]):
            has = f"was built with {name}={held[name]!r}" if held[name] is not None else "is stripped"
            raise LoadError(
                f"{label} {has}, so {name}={asked!r} cannot hold; leave that out, or build it anew with that"
            )
    check_built(image.request, image.interface)


def _in_cache(signed: Elf, request: Request) -> Image:
    """A copy, so that a restart loads the same enclave whatever becomes of the file."""

    def make(directory: str, _: object) -> None:
        Path(directory, MAIN).write_bytes(signed.data)
        write_manifest(directory, *describe(signed))

    return read_image(cached(("signed", hashlib.sha256(signed.data).hexdigest()), make), request)
