"""`kernyard build`."""

from __future__ import annotations

import sys
from itertools import chain
from typing import Annotated, Any

from typer import Argument, Option

from kernyard.build.includes import inputs_of
from kernyard.build.request import make_request
from kernyard.cli import options, output
from kernyard.files import require_output, write_whole
from kernyard.targets.registry import build_file

_ENCLAVES = "Enclaves"


def command(
    files: Annotated[list[str], Argument(metavar="FILE...", help="Sources or binaries.")],
    path: Annotated[str, Option("-o", "--output", metavar="IMAGE", help="The file to write.")],
    on: Annotated[
        list[str] | None, Option("--on", metavar="TARGET", help="What to build for; by default host.")
    ] = None,
    imports: Annotated[
        list[str] | None,
        Option("--import", metavar="NAME,...", help="Functions that Python will provide when it is loaded."),
    ] = None,
    threads: options.Threads = None,
    memory: Annotated[
        str | None, Option(metavar="SIZE", help="The heap, such as 64M.", rich_help_panel=_ENCLAVES)
    ] = None,
    stack: Annotated[
        str | None, Option(metavar="SIZE", help="Each thread's stack.", rich_help_panel=_ENCLAVES)
    ] = None,
    key: Annotated[
        str | None, Option(metavar="PEM", help="The private key to sign with.", rich_help_panel=_ENCLAVES)
    ] = None,
    seal_to: Annotated[
        str | None, Option(metavar="enclave|signer", help="Who can unseal.", rich_help_panel=_ENCLAVES)
    ] = None,
    product: Annotated[
        int | None, Option(metavar="N", help="Its ISVPRODID.", rich_help_panel=_ENCLAVES)
    ] = None,
    version_number: Annotated[
        int | None, Option(metavar="N", help="Its ISVSVN.", rich_help_panel=_ENCLAVES)
    ] = None,
    debug: Annotated[
        bool, Option("--debug", help="Let the host read its memory.", rich_help_panel=_ENCLAVES)
    ] = False,
    as_json: options.Json = False,
    *,
    building: options.Building,
) -> int:
    """Build an image that loads later without its sources; for sgx, a signed enclave.

    Example: `kernyard build model.c --on sgx --export predict -o model.enclave`
    """
    spec = options.one_target(on)
    names = [name.strip() for text in imports or () for name in text.split(",") if name.strip()]
    chosen = {
        "threads": threads,
        "memory": options.byte_count(memory, "--memory"),
        "stack": options.byte_count(stack, "--stack"),
        "key": key,
        "seal_to": seal_to,
        "product": product,
        "version": version_number,
        "debug": debug or None,
    }
    connect_options: dict[str, Any] = {name: value for name, value in chosen.items() if value is not None}
    request = make_request(files, imports=names, **building.keywords())
    require_output(path, chain(filter(None, [key]), inputs_of(request)))
    data, facts = build_file(request, spec, path, **connect_options)
    is_piped = output.is_stdout(path)
    write_whole(path, data)
    if as_json:
        output.print_json(
            {"image": path, "target": spec, "bytes": len(data), **facts}, sys.stderr if is_piped else None
        )
        return output.OK
    console = output.console(stderr=is_piped)
    console.print(
        output.printable(f"wrote {path} for {spec} ({output.show_bytes(len(data))})"), soft_wrap=True
    )
    for name, value in facts.items():
        shown = ("yes" if value else "no") if isinstance(value, bool) else value
        shown = ", ".join(value) if isinstance(value, list) else shown
        console.print(output.printable(f"  {name + ':':11}{shown}"), soft_wrap=True)
    return output.OK
