"""Reads Signatures from DWARF, by symbol. It has every layout, but no outer extent and no KY_OUT."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from kernyard.signature import classes, cxx, dies, rules
from kernyard.signature.declared import Declarations, Origin
from kernyard.signature.dies import having, name_of, value_of
from kernyard.signature.dwarf_types import TypeReader
from kernyard.signature.model import Variable
from kernyard.signature.skimming import Skimmed, skim

_ASSEMBLER = 0x8001  # DW_LANG_Mips_Assembler: such units claim that functions take nothing
_USUAL_CONVENTION = 1  # DW_CC_normal


def read_dwarf(
    dwarf: Any,
    functions: Mapping[str, Collection[int]],
    variables: Collection[str],
    statics: Collection[str],
    placed: Mapping[str, int],
) -> Declarations:
    """`dwarf` is a DWARFInfo of pyelftools. `functions` has each symbol's addresses.

    `statics` are those of the variables that the binary keeps to itself. `placed` has the addresses of
    those whose name another file of it may have used for something else.
    """
    reader = _Reader(dwarf, functions)
    found = reader.found
    for unit in _units(dwarf, functions):
        if len(found.functions) == len(functions) and len(found.variables) == len(variables):
            break
        top = unit.get_top_DIE()
        if value_of(top, "language") == _ASSEMBLER or _has_no_types(top):
            continue
        skimmed, language = reader.skimmed(unit), _foreign_language(top)
        for offset in skimmed.functions if functions else ():
            reader.add_function(dies.origins(unit.get_DIE_from_refaddr(offset)), language)
        for offset in skimmed.variables if variables and not language else ():
            entries = dies.origins(unit.get_DIE_from_refaddr(offset))
            name = _external_symbol(entries, is_known=True)
            if name and name in placed:
                is_meant = _address_of(entries[0]) == placed[name]
            else:
                is_meant = name in (variables if _external_symbol(entries) else statics)
            if name and is_meant:
                found.variables[name] = Variable(name, *reader.types.type_of(having(entries, "type")))
    reader.types.finish()
    found.functions = {name: rules.checked(each) for name, each in found.functions.items()}
    found.structs = reader.types.structs
    return found


def _units(dwarf: Any, functions: Mapping[str, Collection[int]]) -> Iterator[Any]:
    """First those that are known to hold the functions."""
    likely = set()
    with suppress(LookupError):
        if functions and (ranges := dwarf.get_aranges()):
            likely = {
                ranges.cu_offset_at_addr(each) for addresses in functions.values() for each in addresses
            }
    yield from map(dwarf.get_CU_at, sorted(likely - {None}))
    yield from (unit for unit in dwarf.iter_CUs() if unit.cu_offset not in likely)


class _Reader:
    def __init__(self, dwarf: Any, functions: Mapping[str, Collection[int]]) -> None:
        self.found, self.types = Declarations(), TypeReader(self._full_name)
        self._dwarf, self._functions, self._data = dwarf, functions, dwarf.debug_info_sec.stream.getvalue()
        self._by_address: dict[int, list[str]] = {}
        for symbol, addresses in functions.items():
            for address in addresses:
                self._by_address.setdefault(address, []).append(symbol)
        self._skimmed: dict[Any, Skimmed] = {}
        self._names: dict[Any, str] = {}

    def skimmed(self, unit: Any) -> Skimmed:
        if unit not in self._skimmed:
            is_apart = type(unit).__name__ == "TypeUnit"  # in a section of its own
            self._skimmed[unit] = Skimmed() if is_apart else skim(unit, self._data)
        return self._skimmed[unit]

    def _full_name(self, entry: Any) -> str:
        if entry not in self._names:
            scopes = [each.start for each in self.skimmed(entry.cu).scopes[:-1] if entry.offset in each]
            names = [name_of(dies.origins(entry.cu.get_DIE_from_refaddr(at))[-1]) for at in reversed(scopes)]
            name = cxx.tidy("::".join([*filter(None, names), name_of(entry)]))
            self._names[entry] = classes.without_defaults(name)
        return self._names[entry]

    def add_function(self, entries: list[Any], language: str | None) -> None:
        symbol = _external_symbol(entries, is_known=bool(language)) or self._static_symbol(entries)
        if symbol is None or symbol not in self._functions or symbol in self.found.functions:
            return
        if language:
            self.found.functions[symbol] = rules.of_another_language(symbol, language)
            return
        definition = next(each for each in entries if "DW_AT_abstract_origin" not in each.attributes)
        named = cxx.split_name(cxx.demangle(symbol))
        shown = named.path if named and named.base != symbol else name_of(having(entries, "name"))
        signature = self.types.signature(definition, having(entries, "type"), shown)
        convention = value_of(having(entries, "calling_convention"), "calling_convention")
        if convention not in (None, _USUAL_CONVENTION):
            signature = replace(
                signature, problem="it has another calling convention; wrap it in a plain function"
            )
        self.found.functions[symbol] = replace(signature, name=symbol)
        constants = {
            name_of(child): value_of(child, "const_value")
            for entry in entries
            for child in entry.iter_children()
            if child.tag == "DW_TAG_template_value_param" and isinstance(value_of(child, "const_value"), int)
        }
        is_clang = b"clang" in value_of(entries[0].cu.get_top_DIE(), "producer", b"").lower()
        is_optimised = any(value_of(entries[0], x) for x in ("call_all_calls", "GNU_all_call_sites"))
        line = value_of(having(entries, "decl_line"), "decl_line", 0)
        self.found.origins[symbol] = Origin(line, constants, is_clang and is_optimised)

    def _static_symbol(self, entries: list[Any]) -> str | None:
        """gcc gives it none. Its name must agree, since a linker may fold functions with equal code."""
        linked = _external_symbol(entries, is_known=True) or ""
        if linked.startswith("_Z") and linked in self._functions:
            return linked
        base = name_of(having(entries, "name")).partition("<")[0]
        symbols = (symbol for start in self._starts(entries[0]) for symbol in self._by_address.get(start, ()))
        mangled = f"{len(base.encode())}{base}"
        return next(
            (x for x in symbols if x == base or (x[:2] == "_Z" and mangled in x and "." not in x)), None
        )

    def _starts(self, entry: Any) -> Iterator[int]:
        """Of each piece of a function's code."""
        if (ranges := value_of(entry, "ranges")) is None:
            yield value_of(entry, "low_pc", -1)
            return
        base = value_of(entry.cu.get_top_DIE(), "low_pc", 0)
        for item in self._dwarf.range_lists().get_range_list_at_offset(ranges, entry.cu):
            if hasattr(item, "base_address"):
                base = item.base_address
            else:
                yield item.begin_offset + (0 if item.is_absolute else base)


def _external_symbol(entries: list[Any], is_known: bool = False) -> str | None:
    if not is_known and not any(value_of(each, "external") for each in entries):
        return None
    for attribute in ("linkage_name", "MIPS_linkage_name", "name"):
        if symbol := value_of(having(entries, attribute), attribute):
            return str(symbol.decode(errors="replace"))
    return None


def _address_of(variable: Any) -> int | None:
    """If it simply lies at one."""
    from elftools.dwarf.dwarf_expr import DWARFExprParser

    location = value_of(variable, "location")
    steps = DWARFExprParser(variable.cu.structs).parse_expr(location) if isinstance(location, list) else []
    match [(step.op_name, *step.args) for step in steps]:
        case [("DW_OP_addr", int(address))]:
            return address
        case [("DW_OP_addrx", index)]:
            return int(variable.dwarfinfo.get_addr(variable.cu, index))
    return None


def _has_no_types(unit: Any) -> bool:
    """With -g1, gcc describes every function as taking and returning nothing."""
    levels = re.findall(rb" -g(?:gdb)?(\d?)(?= |$)", value_of(unit, "producer", b""))
    return bool(levels[-1:] == [b"1"])


def _foreign_language(unit: Any) -> str | None:
    """Its types may look like C's, while arguments are passed and arrays are ordered otherwise."""
    from elftools.dwarf.descriptions import describe_attr_value

    if value_of(unit, "producer", b"").startswith(b"zig"):  # it claims to be C
        return "Zig"
    if value_of(unit, "language", 1) in (*dies.C_LANGUAGES, *dies.CXX_LANGUAGES):
        return None
    described = describe_attr_value(unit.attributes["DW_AT_language"], unit, 0)
    named = re.search(r"\((.+)\)", described)
    return named[1] if named and "unknown" not in named[1] else "another language than C"
