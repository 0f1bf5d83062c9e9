"""Which functions an image offers, under which symbols, and with which Signatures."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from difflib import get_close_matches

from kernyard.build import declarations, picking
from kernyard.build.compiling import Compiled, SourceCompiler
from kernyard.build.declarations import HOW_TO_KEEP, Preprocessed
from kernyard.build.elf import Elf, Symbols
from kernyard.build.inputs import Binary
from kernyard.build.request import NoSuchFunctionError, Request
from kernyard.errors import LoadError, listed
from kernyard.signature import cxx

MAX_DEBUG_BYTES = 256 << 20
HOOKS = ("ky_init", "ky_fini")
NOT_AN_EXPORT = re.compile(
    rf"_Z.*|_init|_fini|ky_init|ky_fini|{picking.POINTER_PREFIX}.*|.*[^\w$].*|\d.*", re.DOTALL
)

_LIBRARY = ("std::", "__")  # how the names of C++'s own library start
_MANGLED = re.compile(r"_Z[\w$]+")
_VERSION = re.compile(r"\.symver\s+([\w$]+)\s*,\s*([\w$]+@[\w.]+)")
_INSTANTIATED = re.compile(r"template\s++(?!<)[^;{}()]{0,300}?([\w$]++)\s*+(?:<[^;{}()]*>\s*)?\([^;{}]*;")


def find_asked(
    request: Request,
    compiled: Sequence[Compiled],
    others: Sequence[Binary],
    known: Symbols,
    compiler: SourceCompiler,
) -> tuple[list[Compiled], dict[str, str]]:
    """The symbol of each name in exports= that is none itself, and the sources that had to be compiled again.

    A weak symbol of a source is not taken, since its overloads may have none.
    """
    missing = [name for name in request.exports or () if name not in known.functions]
    if not missing:
        return list(compiled), {}
    weak = {name for each in compiled for name in each.binary.symbols.weak}
    mangled = [name for name in known.functions if name not in weak and _MANGLED.fullmatch(name)]
    found = {name: x for name in missing for binary in others if (x := picking.picked_in(binary, name))}
    found |= _among(missing, found, mangled, is_loose=False)
    keeps_main = "main" in (request.exports or ())
    compiled = picking.pick([x for x in missing if x not in found], compiled, compiler, keeps_main)
    found |= {name: symbol for each in compiled for name, symbol in each.picked.items()}
    return compiled, found | _among(missing, found, mangled, is_loose=True)


def _among(
    names: Iterable[str], found: Collection[str], symbols: Sequence[str], is_loose: bool
) -> dict[str, str]:
    chosen, own = dict[str, str](), dict(zip(symbols, symbols, strict=True))
    for name in (each for each in names if each not in found):
        if len(fitting := cxx.functions_named(name, own, is_loose)) > 1:
            raise picking.ambiguous(name, list(map(cxx.demangle, fitting)), "name one of them")
        chosen |= dict.fromkeys([name], fitting[0]) if fitting else {}
    return chosen


def functions_of_cxx(symbols: Symbols, compiled: Sequence[Compiled]) -> dict[str, str]:
    """By name, those that are neither inline nor made implicitly."""
    texts = (each.text.scan.text for each in compiled if each.text and each.binary.symbols.weak)
    instantiated = {name for text in texts for name in _INSTANTIATED.findall(text)}
    offered = []
    for symbol in filter(_MANGLED.fullmatch, symbols.functions):
        is_strong = symbol not in symbols.weak
        if (is_strong or any(x in symbol for x in instantiated)) and (
            name := cxx.split_name(cxx.demangle(symbol))
        ):
            is_constructor = re.search(
                rf"\b{re.escape(name.base)}(<.*>)?::{re.escape(name.base)}$", name.stem
            )
            is_asked = name.arguments and name.base in instantiated and not name.stem.startswith(_LIBRARY)
            if (is_strong or is_asked) and not (is_constructor and re.search(r"C[1-5][EI]", symbol)):
                offered.append(symbol)
    return by_name(offered)


def by_name(symbols: Iterable[str]) -> dict[str, str]:
    """Those symbols that are of functions with a name. Only an overload has its parameters in it."""
    names = {symbol: name for symbol in symbols if (name := cxx.split_name(cxx.demangle(symbol)))}
    counts = Counter(name.path for name in names.values())
    return {name.path if counts[name.path] == 1 else str(name): symbol for symbol, name in names.items()}


def choose_exports(
    request: Request,
    symbols: Symbols,
    offered: Symbols,
    signatures: Preprocessed | None,
    asked: Mapping[str, str],
    compiled: Sequence[Compiled],
    firmware: Elf | None,
) -> dict[str, str]:
    """Each name with its symbol, which a declaration in signatures= may set with `asm`."""
    names = [name for name in symbols.functions if not NOT_AN_EXPORT.fullmatch(name)]
    of_cxx = _unasked_cxx(names, symbols, compiled, firmware) if request.exports is None else {}
    labels: dict[str, str] = {}
    if signatures:
        # A header declares more than any one program links; what is written out must exist.
        labels = signatures.index.labels
        linked = {*symbols.functions, *offered.functions}
        available = {name for name in offered.functions if name not in labels}
        available |= {name for name, label in labels.items() if label.partition("@")[0] in linked}
        declared = declarations.written_functions(signatures, {*available, *(request.exports or ())})
        marked = {name.base for name in map(cxx.split_name, of_cxx) if name}  # it only adds to those
        names += [name for name in declared if name not in (*request.imports, *HOOKS, *marked)]
    for name in request.exports or ():
        is_symbol = name in offered.functions or (name in symbols.functions and _MANGLED.fullmatch(name))
        if name not in names and name not in asked and not is_symbol:
            reason = _lost_in(firmware, name) if firmware else None
            raise no_such_function(request, name, [*names, *functions_of_cxx(symbols, compiled)], reason)
    chosen = [*names, *of_cxx] if request.exports is None else request.exports
    return {name: asked.get(name) or of_cxx.get(name) or labels.get(name, name) for name in chosen}


def _unasked_cxx(
    plain: Collection[str], symbols: Symbols, compiled: Sequence[Compiled], firmware: Elf | None
) -> dict[str, str]:
    """Functions of C hide those of C++. A firmware always has some, and they hide nothing."""
    linked = firmware.symbols() if firmware else Symbols()
    found = functions_of_cxx(symbols if set(plain) <= {"main", *linked.functions} else linked, compiled)
    return {
        cxx.demangle(symbol) if name in plain else name: symbol
        for name, symbol in found.items()
        if not (symbol in linked.functions and name.startswith(_LIBRARY))
    }


def _lost_in(firmware: Elf, name: str) -> str:
    """Why it does not offer a function that its sources may well have."""
    stems = {x.name: x.name.partition(".")[0] for x in firmware.definitions() if x.is_function}
    meant = {*cxx.functions_named(name, {stem: stem for stem in stems.values()})}
    if name in stems:
        return "several static functions have that name; rename the one that you mean"
    if copies := [cxx.demangle(x) + symbol.removeprefix(x) for symbol, x in stems.items() if x in meant]:
        return f"the compiler kept only {listed(copies, 3)}, which takes other arguments; {HOW_TO_KEEP}"
    return f"if it was inlined or dropped as unused, {HOW_TO_KEEP}"


def no_such_function(
    request: Request, name: str, names: Sequence[str], reason: str | None = None
) -> LoadError:
    hint = reason or "a source must define it, and a name of C++ needs its namespaces"
    if near := get_close_matches(name, names, 3):
        hint = f"{reason}. Or did" if reason else "did"
        hint += f" you mean {' or '.join(near)}?"
    return NoSuchFunctionError(f"exports: {request.label} has no function {name}; {hint}", name)


def library_variables(
    signatures: Preprocessed | None, symbols: Symbols, libraries: Sequence[Binary]
) -> dict[str, int]:
    """Those that signatures= or the sources may declare, with their sizes.

    Naming one of an archive would link it in. So there it must be in use, or written out in signatures=.
    """
    written = declarations.written_names(signatures) if signatures else set()
    return {
        name: size
        for library in reversed(libraries)
        for name, size in library.symbols.variables.items()
        if name in symbols.undefined or name in written or (signatures and library.is_shared)
        if name not in symbols.variables and not NOT_AN_EXPORT.fullmatch(name)
    }


def versions(signatures: Preprocessed | None) -> dict[str, str]:
    """Each symbol with the version that a `.symver` in signatures= gives it."""
    return dict(_VERSION.findall(signatures.text)) if signatures else {}


def choose_imports(
    request: Request, symbols: Symbols, needed: Collection[str], texts: Sequence[Preprocessed]
) -> list[str]:
    """Those that the code calls."""
    for name in request.imports:
        if name in symbols.functions:
            raise LoadError(f"imports: {name} is defined by {request.label}; only declare it there")
        for text in texts:
            if (symbol := text.index.labels.get(name, name)) != name and symbol in needed:
                raise LoadError(
                    f"imports: the declaration of {name} gives it the symbol {symbol}; import that name"
                )
    return [name for name in request.imports if name in needed]
