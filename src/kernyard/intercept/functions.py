"""The hooks for functions in shared libraries: builds them for a plan, and explains the outcome."""

from __future__ import annotations

import glob
import os
import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

from kernyard.build import cache
from kernyard.build.elf import Elf, read_elf
from kernyard.build.image import Image
from kernyard.build.shared import MAIN
from kernyard.captures.matcher import names_of
from kernyard.captures.replay import Replacement
from kernyard.captures.signatures import IDENTIFIER
from kernyard.errors import ArgumentError, LoadError
from kernyard.intercept import registers
from kernyard.intercept.declared import cblas_signatures, read_signatures
from kernyard.intercept.hook_table import StandIn, Watched, generate_tables, shapes_of
from kernyard.intercept.library import RUN_SOURCES, build_library
from kernyard.intercept.opencl import is_opencl
from kernyard.intercept.program import Hooks, Plan, Report
from kernyard.signature.model import PointerType, Signature, StructType
from kernyard.targets.host import HostBackend
from kernyard.targets.registry import usable_cpus
from kernyard.verdicts import replacements

_HOOK_SOURCES = [
    "intercept/entry.S",
    *(f"intercept/{name}.c" for name in ("audit", "blocks", "launch", "snapshot", "swap", "tvm", "verify")),
]
_GUEST_SOURCES = ["intercept/guest.c", "core/core.c", "core/group.c", "hosted/loader.c", "hosted/threads.c"]

# Shell patterns. Functions such as setjmp, vfork and dlopen depend on who calls them, and how.
_UNTOUCHED = (
    "linux-vdso* */ld-linux* */libc.so* */libdl.so* */libpthread.so* */libgcc_s* */lib?san.so* "
    "*-opencl-layer.so */libpocl*"  # OpenCL kernels are the layer's to see
)
_LIBC = "ld-linux* libc.so* libm.so* libdl.so* libpthread.so* librt.so* libutil.so* libresolv.so* libmvec.so*"
# Without --kernel, trace watches all functions of the libraries that lie anywhere else.
_INSTALLED = "/lib* /usr/* /opt/* /nix/* /snap/* *-packages/* */.cache/* *.cpython-* */libpython*"
_OUT_OF_REACH = (
    "out of reach are code that is linked statically or compiled at run time, and calls within one "
    "library that bypass its symbol table"
)
# Under auditing, the static thread-local storage of all libraries comes from a reserve.
_STATIC_TLS_BYTES, _SANITIZER_TLS_BYTES = 8 << 10, 1 << 20


def prepare(plan: Plan) -> Hooks | None:
    if plan.replacement and is_opencl(plan.replacement):
        return None
    if (machine := os.uname().machine) != "x86_64":
        return Hooks(
            {}, explain=lambda report: report.unmatched.append(f"C functions cannot be watched on {machine}")
        )
    matches = plan.matcher.matches
    declared = read_signatures(plan.signature_options, matches)
    # Whoever declares a saxpy of their own does not mean that of CBLAS.
    signatures = {
        **cblas_signatures(lambda x: matches(x) and declared.keys().isdisjoint(names_of(x)[-1:])),
        **declared,
    }
    settings = {"threads": str(usable_cpus())}
    untouched, stand_ins, assumed = _UNTOUCHED.split(), [], None
    if plan.replacement:
        image = replacements.build_replacement(HostBackend(1), plan.replacement, signatures)
        guest = build_library("guest", _GUEST_SOURCES, ["-ftls-model=initial-exec"])
        settings |= {"image": image.path(MAIN), "guest": guest}
        untouched += [glob.escape(guest), glob.escape(image.directory) + "/*"]
        stand_ins = _stand_ins(plan, plan.replacement, image)
        if not signatures and (assumed := _assumed_symbol(plan, stand_ins)):
            signatures = {assumed: next(x.signature for x in stand_ins if x.is_default)}
        symbols = _paired(plan, plan.replacement, image, signatures)
    elif plan.mode == "capture":
        symbols = {name: Watched(it, problem=_problem(it)) for name, it in signatures.items()}
    else:
        symbols = dict.fromkeys(signatures, Watched())
    tables = cache.store(generate_tables(symbols, stand_ins).encode(), ".c")
    library = build_library("hooks", [*RUN_SOURCES, *_HOOK_SOURCES, tables])
    prefixes = {sys.prefix, sys.base_prefix, os.environ.get("CONDA_PREFIX"), cache.root()}
    installed = [*_INSTALLED.split(), *(glob.escape(prefix) + "/*" for prefix in prefixes if prefix)]
    for key, patterns in (("untouched", untouched), ("libc", _LIBC.split()), ("installed", installed)):
        settings |= {f"{key}{number}": pattern for number, pattern in enumerate(patterns)}
    paths = {"LD_AUDIT": library, "GLIBC_TUNABLES": f"glibc.rtld.optional_static_tls={_tls_reserve(plan)}"}
    return Hooks(paths, settings, lambda report: _explain(plan, report, assumed))


def _tls_reserve(plan: Plan) -> int:
    """It comes out of every thread's stack, so it is large only where it must be."""
    needed = [name for elf in _readable([shutil.which(plan.command[0]) or ""]) for name in elf.needed]
    is_sanitized = any(name.startswith(("libtsan", "liblsan")) for name in needed)
    return _SANITIZER_TLS_BYTES if is_sanitized else _STATIC_TLS_BYTES


def _problem(signature: Signature) -> str | None:
    return signature.problem or ("it returns a long double" if registers.returns_on_x87(signature) else None)


def _stand_ins(plan: Plan, replacement: Replacement, image: Image) -> list[StandIn]:
    """The kernels that may replace a function whose name is not known yet."""
    interface = image.interface
    names = [] if replacement.name else list(filter(plan.matcher.matches, interface.export_numbers))
    if len(names) > 1:
        signatures = filter(None, map(interface.signature, names))
        return [StandIn(signature, interface.export_numbers[signature.name]) for signature in signatures]
    original = names[0] if names else plan.matcher.pattern or "*"
    try:
        signature = replacements.choose_replacement(image, replacement.name, original)
    except ArgumentError:
        if cblas_signatures(plan.matcher.matches):  # which may answer to other names
            return []
        raise
    return [StandIn(signature, interface.export_numbers[signature.name], is_default=True)]


def _assumed_symbol(plan: Plan, stand_ins: Iterable[StandIn]) -> str | None:
    """Without any signature, the function of exactly this name is taken to have the replacement's."""
    default = next((each.signature.name for each in stand_ins if each.is_default), None)
    if default and IDENTIFIER.fullmatch(plan.matcher.pattern or ""):
        return plan.matcher.pattern
    return default if default and plan.matcher.matches(default) else None


def _paired(
    plan: Plan, replacement: Replacement, image: Image, signatures: Mapping[str, Signature]
) -> dict[str, Watched]:
    """A pattern may match functions that the replacement does not fit; it must fit at least one."""
    interface, symbols = image.interface, {}
    for symbol, signature in signatures.items():
        try:
            chosen = replacements.choose_replacement(image, replacement.name, symbol)
            if problem := _problem(signature):
                raise ArgumentError(f"{symbol} cannot be replaced: {problem}")
            replacements.require_match(signature, chosen)
            if plan.verify:
                _require_copyable(signature)
            symbols[symbol] = Watched(signature, StandIn(chosen, interface.export_numbers[chosen.name]))
        except ArgumentError as error:
            symbols[symbol] = Watched(problem=str(error))
    others = set(filter(plan.matcher.matches, interface.names)).difference(*map(names_of, symbols))
    if symbols and all(each.problem for each in symbols.values()) and not others:  # those may be for TVM
        named = [x for x in symbols if not set(names_of(x)).isdisjoint(interface.names)]
        symbol = (named or list(symbols))[0]
        is_guess = plan.matcher.pattern == names_of(symbol)[-1] != symbol
        hint = f"\nif {plan.matcher.pattern} is not CBLAS's, declare it with --signature" * is_guess
        raise ArgumentError(f"{symbols[symbol].problem}{hint}")
    return symbols


def _require_copyable(signature: Signature) -> None:
    for label, parameter, shape in zip(
        signature.labels, signature.parameters, shapes_of(signature), strict=True
    ):
        type_ = parameter.type
        if not isinstance(type_, PointerType) or type_.const or isinstance(type_.to, Signature):
            continue
        if None in shape or not (shape or isinstance(type_.to, StructType)):
            raise ArgumentError(
                f"--verify cannot copy {label}, which has no extent; declare it in --signature, as in "
                f"`float {label}[n]`\n  {signature.text}"
            )


def _explain(plan: Plan, report: Report, assumed: str | None) -> None:
    program = shutil.which(plan.command[0]) or ""
    if any(x.name == assumed and x.runtime == "c" and x.handled for x in report.kernels):
        report.notices.append(f"without --signature, {assumed} was taken to have the replacement's signature")
    for path in report.notes.get("symbolic", ()):
        report.notices.append(
            f"{path} is linked with -Bsymbolic, so its calls of its own functions are not seen"
        )
    if unknown := list(report.notes.get("unknown", ())):
        names = ", ".join(unknown[:6]) + (", ..." if len(unknown) > 6 else "")
        line = f"there is no signature for {names}; declare one with --signature"
        (report.unmatched or report.notices).append(line)
    if report.kernels:
        return
    report.unmatched += _why_nothing(plan, report, program)
    if plan.matcher.pattern:
        names_seen = report.notes.setdefault("name", {})
        for elf in _readable(report.notes.get("library", ())):
            names_seen.update(elf.symbols().functions)


def _readable(paths: Iterable[str]) -> Iterator[Elf]:
    for path in paths:
        with suppress(OSError, LoadError):
            yield read_elf(path)


def _why_nothing(plan: Plan, report: Report, program: str) -> Iterator[str]:
    elf = next(_readable([program]), None)
    if elf is not None and elf.section(".interp") is None:
        yield f"{program} is linked statically, so it has no libraries to watch; link it dynamically"
        return
    own = [x for x in elf.symbols(is_complete=True).functions if plan.matcher.matches(x)] if elf else []
    if own and plan.matcher.pattern:
        yield f"{', '.join(own[:5])} is linked into {program} itself; put it in a shared library"
    if watched := [*report.notes.get("watched", ()), *report.notes.get("symbolic", ())]:
        yield f"{', '.join(map(os.path.basename, watched[:5]))} has one, but no call was seen"
    elif not plan.matcher.pattern:
        yield "name the functions with --kernel, or declare them with --signature"
    yield _OUT_OF_REACH
