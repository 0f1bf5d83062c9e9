"""The signatures that the hooks can be given: of --signature, of debug information, and the built-in ones."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import Any

from kernyard.build import cache
from kernyard.build.elf import Elf
from kernyard.build.request import make_request
from kernyard.build.toolchain import native_toolchain
from kernyard.captures.matcher import Matcher
from kernyard.intercept.linked import LinkedFile
from kernyard.signature.blas.routines import BlasEntry, entries_of, entry_of, routines, spellings_of
from kernyard.signature.model import PointerType, Signature


def read_signatures(options: Mapping[str, Any], is_wanted: Callable[[str], bool]) -> dict[str, Signature]:
    """By symbol. `options` are those of Target.load: signatures, include and define."""
    if not options.get("signatures"):
        return {}
    from kernyard.build.declarations import preprocess_signatures  # brings in the parsers
    from kernyard.signature.source import Wanted

    with cache.work_directory() as work:
        text = preprocess_signatures(native_toolchain(), make_request([], **options), work)
        assert text is not None
        symbols = {text.index.labels.get(name, name) for name, _ in text.index.functions(None)}
        return text.read(Wanted(set(filter(is_wanted, symbols)), {}), work).functions


def debug_signatures(
    elf: Elf, symbols: Collection[str], most_bytes: int | None = None
) -> dict[str, Signature]:
    """By symbol: those that its debug information has, unless that is too large to be read."""
    if not symbols or elf.section(".debug_info") is None:
        return {}
    from kernyard.build.declarations import read_debug_information  # brings in the parsers
    from kernyard.build.exports import MAX_DEBUG_BYTES

    return read_debug_information(elf, symbols, (), most_bytes or MAX_DEBUG_BYTES).functions


def has_all_lengths(signature: Signature) -> bool:
    """A bare pointer may be any number of values, so only --signature can tell what to capture of it."""
    pointers = (x for x in signature.parameters if isinstance(x.type, PointerType))
    return all(x.is_reference or x.name == "this" or (x.extents and None not in x.extents) for x in pointers)


def built_in_entries(matcher: Matcher) -> dict[str, BlasEntry]:
    """By symbol. A routine's CBLAS entries come before its Fortran one."""
    words = " ".join(matcher.patterns)
    is_literal = words and set(words).isdisjoint("*?[")
    likely = (routine for name, routine in routines().items() if not is_literal or name in words)
    entries = (entry for routine in likely for entry in reversed(entries_of(routine)))
    return {
        symbol: x for entry in entries for x in spellings_of(entry) if matcher.matches(symbol := x.symbol)
    }


def only_forwards(file: LinkedFile, symbol: str) -> bool:
    """SciPy's modules have a private `dgemm_` that jumps to `scipy_dgemm_`, which is the launch."""
    if (entry := entry_of(symbol)) is None or any(x.is_exported for x in file.functions(symbol)):
        return False
    return not file.elf.symbols().undefined.isdisjoint(x.symbol for x in spellings_of(entry))


def entry_behind(file: LinkedFile, symbol: str, address: int) -> str | None:
    """MKL also exports `dgemm_` as `dgemm` and `DGEMM`."""
    own = f"{symbol.lower()}_"
    return own if entry_of(own) and any(x.address == address for x in file.functions(own)) else None
