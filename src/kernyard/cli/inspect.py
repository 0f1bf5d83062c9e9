"""`kernyard inspect`."""

from __future__ import annotations

import os
from typing import Annotated, Any

from rich.padding import Padding
from rich.text import Text
from typer import Argument

from kernyard.build.image import Image
from kernyard.build.includes import inputs_of
from kernyard.build.request import make_request
from kernyard.build.saved import saved_image
from kernyard.build.survey import survey
from kernyard.captures.matcher import make_matcher
from kernyard.cli import options, output
from kernyard.cli.options import Word, option
from kernyard.cli.stub import write_stub
from kernyard.errors import ArgumentError, listed
from kernyard.files import require_output, write_whole
from kernyard.runtime.access import build_image
from kernyard.runtime.backend import Traits
from kernyard.runtime.scalars import type_name
from kernyard.signature import extent as extents
from kernyard.signature.model import (
    ArrayType,
    Parameter,
    PointerType,
    Signature,
    StructType,
    Type,
    flatten_array,
)
from kernyard.signature.rules import may_be_omitted
from kernyard.targets.registry import connect, isolated_spec, language_of, traits_of

_SHOWN_SYMBOLS = 40


def command(
    files: Annotated[
        list[str], Argument(metavar="FILE...|CAPTURE", help="Sources or binaries, or a capture.")
    ],
    kernel: options.Patterns = None,
    libraries: options.Libraries = None,
    launches: options.Launches = None,
    extract: Annotated[Word, option("--extract DIR", "Of a capture: write its code there.")] = None,
    stub: Annotated[
        bool, option("--stub", "Print the kernels as a .pyi file, for editors and mypy.")
    ] = False,
    path: Annotated[Word, option("-o --output FILE.pyi", "Write the stub there instead.")] = None,
    on: options.On = None,
    as_json: options.Json = False,
    *,
    building: options.Building,
) -> int:
    """List the kernels, globals and structs of files, or the launches of a capture. It runs nothing."""
    is_capture = len(files) == 1 and (os.path.isdir(files[0]) or launches or libraries or extract)
    if path and not stub:
        raise ArgumentError("-o is the file of --stub; give that too")
    if stub and (as_json or is_capture):
        raise ArgumentError(f"--stub cannot go with {'--json' if as_json else 'a capture'}")
    if is_capture:
        from kernyard.cli.listing import list_capture

        return list_capture(files[0], make_matcher(kernel, launches, libraries), extract, as_json)
    request = make_request(files, **building.keywords())
    if path:
        require_output(path, inputs_of(request))
    language = language_of(files)
    spec = options.one_target(on) if on or language == Traits().language else isolated_spec(language)
    if traits_of(spec).is_this_machine:
        image = saved_image(request, spec) or survey(request)
    else:
        with connect(spec) as target:
            image = build_image(target, request)
    interface, matches = image.interface, make_matcher(kernel).matches
    chosen = [name for name in interface.names if matches(name)]
    signatures = list(filter(None, map(interface.signature, chosen)))
    if not stub:
        (output.print_json if as_json else _print)(_report(image, signatures, is_whole=not kernel))
    elif path and (signatures or not kernel):
        write_whole(path, write_stub(signatures).encode())
    elif not path:
        print(write_stub(signatures), end="")
    if kernel and not signatures:
        output.print_error(f"no kernel of {request.label} matches {' or '.join(kernel)}")
        return output.FAILED
    return output.OK


def _report(image: Image, signatures: list[Signature], is_whole: bool) -> dict[str, Any]:
    interface, kernels = image.interface, list(map(_kernel, signatures))
    if not is_whole:
        return {"kernels": kernels}
    names: dict[StructType, list[str]] = {}
    for name, struct in interface.structs.items():
        names.setdefault(struct, []).append(name)
    return {
        "kernels": kernels,
        "globals": [
            {"name": name, "type": _type(variable.type), "size": variable.type.size, "const": variable.const}
            for name, (_, variable) in interface.variables.items()
        ],
        "structs": [_struct(struct, spellings) for struct, spellings in names.items()],
        "undefined": image.details.get("undefined", []),
        "needed": image.details.get("needed", []),
    }


def _type(type_: Type) -> str:
    if isinstance(type_, ArrayType):
        item, shape = flatten_array(type_)
        return _type(item) + "".join(f"[{length}]" for length in shape)
    if isinstance(type_, PointerType) and not isinstance(type_.to, Signature):
        return f"{'const ' * type_.const}{_type(type_.to)} *"
    return type_name(type_.to if isinstance(type_, PointerType) else type_)


def _access(parameter: Parameter) -> str:
    type_ = parameter.type
    if not isinstance(type_, PointerType) or type_.const or isinstance(type_.to, Signature):
        return "in"
    return "out" if parameter.out else "in-out"


def _kernel(signature: Signature) -> dict[str, Any]:
    parameters = [
        {
            "name": label,
            "type": _type(p.type),
            "access": _access(p),
            "extents": [extents.show(extent) or None for extent in p.extents],
            "optional": may_be_omitted(signature, i),
        }
        for i, (label, p) in enumerate(signature.by_label.items())
    ]
    return {
        "name": signature.name,
        "prototype": signature.text,
        "result": None if signature.problem else _type(signature.result),
        "parameters": parameters,
        "problem": signature.problem,
    }


def _struct(struct: StructType, names: list[str]) -> dict[str, Any]:
    members = [{"name": m.name, "type": _type(m.type), "offset": m.offset} for m in struct.fields]
    return {"names": names, "size": struct.size, "alignment": struct.alignment, "members": members}


def _print(report: dict[str, Any]) -> None:
    console = output.console()
    unknown = [x["name"] for x in report["kernels"] if x["prototype"] == f"{x['name']}(?)"]
    known = [x for x in report["kernels"] if x["prototype"] != f"{x['name']}(?)"]
    sections = {
        "Kernels": [line for kernel in known for line in _kernel_lines(kernel, console.width - 2)],
        "Functions that need --signature, or a build with -g": _listing(unknown, len(unknown)),
        "Globals": [
            Text.assemble((x["name"], "bold"), f": {'const ' * x['const']}{x['type']}")
            for x in report.get("globals", ())
        ],
        "Structs": [line for struct in report.get("structs", ()) for line in _struct_lines(struct)],
        "Symbols from elsewhere": _listing(report.get("undefined", [])),
        "Libraries needed": _listing(report.get("needed", [])),
    }
    if not report["kernels"] and "globals" in report:
        sections["Kernels"] = [Text("none; name static and inline functions and templates with --export")]
    for number, heading in enumerate(heading for heading, lines in sections.items() if lines):
        console.print("\n" * bool(number) + heading, style="bold")
        console.print(Padding.indent(Text("\n").join(sections[heading]), 2))


def _kernel_lines(kernel: dict[str, Any], width: int) -> list[Text]:
    prototype = output.prototype(kernel["prototype"], width)
    if kernel["problem"]:
        return [prototype, Text(f"    cannot be called: {output.printable(kernel['problem'])}", "yellow")]
    optional = [p for p in kernel["parameters"] if p["optional"]]
    groups = {
        "infers": [p["name"] for p in optional if p["access"] != "out"],
        "updates": [p["name"] for p in kernel["parameters"] if p["access"] == "in-out"],
        "allocates": [p["name"] for p in optional if p["access"] == "out"],
    }
    notes = "; ".join(f"{verb} {', '.join(names)}" for verb, names in groups.items() if names)
    return [prototype, Text(f"    {notes}", "dim")] if notes else [prototype]


def _struct_lines(struct: dict[str, Any]) -> list[Text]:
    layout = f": {struct['size']} bytes, aligned to {struct['alignment']}"
    members = [Text(f"  {m['offset']:>5}  {m['name']}: {m['type']}") for m in struct["members"]]
    return [Text.assemble((", ".join(struct["names"]), "bold"), layout), *members]


def _listing(names: list[str], limit: int = _SHOWN_SYMBOLS) -> list[Text]:
    return [Text(output.printable(listed(names, limit)))] if names else []
