"""The hooks for C and C++ functions and for entries of TVM."""

from __future__ import annotations

import glob
import itertools
import os
import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from kernyard import files
from kernyard.build import cache
from kernyard.captures.matcher import answers_to, make_matcher
from kernyard.captures.places import file_of
from kernyard.captures.programs import BLAS_VARIABLES, blas_settings
from kernyard.intercept import plans, registers
from kernyard.intercept.declared import (
    built_in_entries,
    debug_signatures,
    entry_behind,
    has_all_lengths,
    only_forwards,
    read_signatures,
)
from kernyard.intercept.dialects import Dialects
from kernyard.intercept.hook_table import KnownFunction, generate_tables
from kernyard.intercept.library import build_hooks, build_library
from kernyard.intercept.linked import LinkedFile
from kernyard.intercept.model import Hooks, Interception, Refusal, RunSummary, Substitution, Tally, is_named
from kernyard.intercept.plans import Planned
from kernyard.intercept.reach import UNTOUCHED, Way, ways_to
from kernyard.intercept.sizes import encode_sizes
from kernyard.intercept.unmatched import readable, why_nothing
from kernyard.signature import cxx, tvm
from kernyard.signature.agreement import contradiction
from kernyard.signature.blas.declarations import outline_of
from kernyard.signature.model import Signature
from kernyard.verdicts.replacements import names_of

_HOOK_SOURCES = (
    "entry.S detours.S aside.c audit.c blocks.c children.c chosen.c detours.c exits.c launch.c layerless.c "
    "library.c patch.c pending.c snapshot.c suppliers.c swap.c tvm.c verify.c wrappers.c"
)
_LIBC = "ld-linux* libc.so* libm.so* libdl.so* libpthread.so* librt.so* libutil.so* libresolv.so* libmvec.so*"
# Without --kernel, trace watches all functions of the libraries that lie anywhere else.
_INSTALLED = "/lib* /usr/* /opt/* /nix/* /snap/* *-packages/* */.cache/* *.cpython-* */libpython*"
_RESHAPED = (
    "the compiler gave {0} other parameters than its source has; declare it with __attribute__((noipa)) "
    "for gcc, or __attribute__((used)) for clang"
)
_TVM_COMPILER = re.compile(r"/libtvm(_compiler)?\.so")
_IN_MEMORY = (
    "the program loaded TVM's compiler, but no entry of TVM was seen; code that TVM compiles "
    'in memory cannot be watched, so save it with export_library("model.so") and run what '
    'tvm.runtime.load_module("model.so") returns'
)
# Under auditing, the static thread-local storage of all libraries comes from a reserve. That comes out of
# every thread's stack, so it is large only where it must be.
_STATIC_TLS_BYTES, _SANITIZER_TLS_BYTES = 8 << 10, 1 << 20
_MAX_DEBUG_BYTES_FOR_SIZES = 16 << 20
_ANY_SCOPE = "::"  # before a name in the tables: it is only for the C++ functions that answer to it


class ChildHooks(Hooks):
    """They watch no function, but keep another runtime's hooks in the program's children."""

    def __init__(self, request: Interception) -> None:
        super().__init__()
        self.settings["untouched"] = "*"
        _install(self, generate_tables({}), request.program)


def _install(hooks: Hooks, tables: str, program: str) -> None:
    sources = [*(f"intercept/{name}" for name in _HOOK_SOURCES.split()), cache.store(tables.encode(), ".c")]
    hooks.libraries["LD_AUDIT"] = build_hooks("hooks", sources)
    needed = [name for elf in readable([program]) for name in elf.needed]
    is_sanitized = any(name.startswith(("libtsan", "liblsan")) for name in needed)
    reserve = _SANITIZER_TLS_BYTES if is_sanitized else _STATIC_TLS_BYTES
    hooks.entries["GLIBC_TUNABLES"] = f"glibc.rtld.optional_static_tls={reserve}"
    hooks.settings["static_tls"] = str(reserve)


class NoHooks(Hooks):
    def explain(self, summary: RunSummary) -> None:
        line = f"C functions cannot be watched on {os.uname().machine}"
        (summary.unmatched or summary.notices).append(line)


class FunctionHooks(Hooks):
    runtimes = ("c", "tvm")

    def __init__(self, request: Interception, substitutions: Sequence[Substitution]) -> None:
        super().__init__(substitutions)
        self._request, matcher = request, request.matcher
        words = make_matcher([word for pattern in matcher.patterns if (word := _last_word(pattern))])
        self._all_declared = read_signatures(
            request.signature_options, lambda x: matcher.matches(x) or words.matches(x)
        )
        self._declared = declared = {x: it for x, it in self._all_declared.items() if matcher.matches(x)}
        # Whoever declares a saxpy of their own does not mean that of BLAS.
        self._built_in = {
            symbol: entry
            for symbol, entry in built_in_entries(matcher).items()
            if symbol not in declared and entry.routine.name not in declared
        }
        self._numbers = itertools.count(1)  # of the files that are answers
        self._dialects: dict[str, Dialects] = {}  # by path
        self._symbols: dict[str, KnownFunction | None] = {}
        self._refusals_in: dict[tuple[str | None, str], Refusal] = {}  # by library and kernel
        self._planned: dict[str, list[Planned]] = {}  # by path
        self._unwatched: list[tuple[str, Refusal]] = []  # each with its symbol
        self._handled: set[str] = set()  # these two are names, once the run has ended
        self._of_devices: set[str] = set()
        self._unnamed = set(self._all_declared)  # what is as good as named, if no --kernel is given
        _install(self, self._make_tables(), request.program)
        prefixes = {sys.prefix, sys.base_prefix, os.environ.get("CONDA_PREFIX"), cache.root()}
        named = [x for x in (*self._built_in, *declared) if is_named(matcher, x)]
        self.settings |= plans.sought(matcher.patterns, named, sorted(self._unnamed.difference(named))) | {
            "untouched": UNTOUCHED,
            "libc": _LIBC.split(),
            "variables": [f"{name}=" for name in (*BLAS_VARIABLES, "LD_LIBRARY_PATH")],
            "installed": [*_INSTALLED.split(), *(_below(x) for x in prefixes if x)],
            "own": [glob.escape(cache.root()) + "/*"],
            "in": [file_of(x) for x in matcher.libraries],
        }
        if request.mode != "swap":
            self.settings["detours"] = build_library("kernyard-detours", ["intercept/detours.S"])

    def _make_tables(self) -> str:
        scoped = {_ANY_SCOPE + x: it for x, it in self._all_declared.items() if x not in self._declared}
        signatures = self._declared | scoped
        self._symbols = dict.fromkeys(signatures)
        if self._request.mode == "trace":  # a size reads alike at both widths
            signatures |= {symbol: outline_of(entry) for symbol, entry in self._built_in.items()}
            return generate_tables(self._symbols, sized=signatures, built_in=self._built_in)
        for name, signature in signatures.items():
            if problem := registers.problem_of(signature):
                self.refusals[name] = Refusal(problem, is_chosen=True)
            else:
                self._symbols[name] = KnownFunction(signature)
        return generate_tables(self._symbols, built_in=self._built_in)

    def _is_chosen(self, kernel: str) -> bool:
        """A word alone may brush functions of any namespace, as a glob does."""
        if not kernel.startswith("_Z"):
            return is_named(self._request.matcher, kernel)
        parts = cxx.split_name(cxx.demangle(kernel))
        own = [x for x in answers_to(kernel) if not parts or x == kernel or x.startswith(parts.stem)]
        return not set(own).isdisjoint(self._request.matcher.patterns)

    def refusal_of(self, tally: Tally) -> Refusal | None:
        if refusal := self._refusals_in.get((tally.library, tally.name)):
            return refusal
        path = file_of(tally.library or "")
        declared = self._declared_in(path, tally.name)
        refusal = self.refusals.get(tally.name) or self.refusals.get(declared)
        if refusal or tally.runtime == "tvm" or self._symbols.get(tally.name) or self._symbols.get(declared):
            return refusal
        if path in self._dialects and (text := self._dialects[path].namesakes.get(tally.name)):
            reason = f"it is {text}, and not that of BLAS; declare it with --signature"
            return Refusal(reason, self._is_chosen(tally.name))
        is_namesake = self._is_private(tally) and tally.name in self._handled
        return Refusal(None, self._is_chosen(tally.name) and not is_namesake)

    def _is_private(self, tally: Tally) -> bool:
        planned = self._planned.get(file_of(tally.library or ""), ())
        return any(x.symbol == tally.name and not x.is_exported for x in planned)

    def _declared_in(self, path: str, symbol: str) -> str:
        return next((x.declared for x in self._planned.get(path, ()) if x.symbol == symbol), symbol)

    # Plans

    def answer(self, question: Mapping[str, Any], directory: str) -> Sequence[int]:
        """The number of a file: the plan for a library that is being loaded, or tables for one that runs."""
        if "symbols" not in question:
            return self._answer_with_tables(question, directory)
        if not (planned := list(self._plan(question))):
            return [0]
        self._planned[question["path"]] = planned
        number = next(self._numbers)
        path = os.path.join(directory, f"plan-{number}")
        files.write_whole(path, plans.encode_plan(planned), is_durable=False)
        os.chmod(path, 0o644)
        return [number]

    def _plan(self, question: Mapping[str, Any]) -> Iterator[Planned]:
        path, matcher, addresses = question["path"], self._request.matcher, dict(question["symbols"])
        wanted = set(matcher.patterns) or self._unnamed
        # What has the very name is meant, and not the C++ function that it wraps.
        plain = {x.removeprefix(tvm.PREFIX) for x in addresses if not x.startswith("_Z")}
        file = None
        for symbol, address in addresses.items():
            names = set(answers_to(symbol)) - (plain if symbol.startswith("_Z") else set())
            if symbol.startswith(tvm.PREFIX) or not (names & wanted or symbol.startswith("_Z")):
                continue
            if not names & wanted:
                if matcher.patterns and matcher.matches(symbol) and plain.isdisjoint(answers_to(symbol)):
                    yield Planned(address, symbol, self._declared_as(symbol), path)
            elif file := file or plans.loaded_file(question):
                yield from self._plan_function(file, symbol, question["is_own"])
            else:
                reason = f"only lookups of {symbol} are seen, as {path} cannot be read any more"
                self._unwatched.append((symbol, Refusal(reason, is_chosen=False)))

    def _plan_function(self, file: LinkedFile, symbol: str, is_own: bool) -> Iterator[Planned]:
        if symbol in self._built_in and only_forwards(file, symbol):
            return
        ways, path, shown = ways_to(file, symbol), file.elf.name, cxx.demangle(symbol)
        units = Counter(x.function.unit for x in ways)
        for way in ways:
            function = way.function
            library = f"{path}({function.unit})" if function.unit and len(units) > 1 else path
            if not self._request.matcher.may_lie_in(library):
                continue
            name = function.symbol if way.is_reshaped else symbol
            is_chosen = self._is_chosen(symbol) and (is_own or function.is_exported)
            where = f"{shown} of {os.path.basename(library)}"
            if way.problem:
                what = f"the calls of {where} within that file" if function.is_exported else where
                self._unwatched.append(
                    (symbol, Refusal(f"{what} cannot be watched: {way.problem}", is_chosen))
                )
            if way.is_inlined:
                notice = f"{where} is inlined in some callers, and those calls are not seen"
                self._unwatched.append((symbol, Refusal(notice, is_chosen=False)))
            declared = self._declared_as(name)
            if (
                name not in self._declared
                and (own := entry_behind(file, name, function.address)) in self._built_in
            ):
                declared = str(own)
            if reason := self._why_left_alone(way, declared, is_own):
                declared, self._refusals_in[library, name] = "", Refusal(reason, is_chosen)
            if way.patch or function.is_exported:
                is_undeclared = declared == symbol and symbol not in (*self._declared, *self._built_in)
                is_sized = self._request.mode == "trace" and is_undeclared and library == path
                facts = function.is_exported, function.size, _sizes_in(file, symbol) if is_sized else b""
                yield Planned(function.address, name, declared, library, way.patch, *facts)

    def _why_left_alone(self, way: Way, declared: str, is_own: bool) -> str | None:
        """Why its launches are only counted."""
        if way.is_reshaped:
            return _RESHAPED.format(cxx.demangle(way.function.symbol.partition(".")[0]))
        return None

    def _declaration_of(self, symbol: str) -> str | None:
        """The name under which --signature has a C++ function. A method's first parameter is `this`."""
        if not symbol.startswith("_Z") or not (parts := cxx.split_name(cxx.demangle(symbol))):
            return None
        count = len(list(filter(None, cxx.split_list(parts.parameters[1:-1]))))
        counts = (count, count + 1) if "::" in parts.stem else (count,)
        found = (x for x in names_of(symbol)[1:] if x in self._all_declared)
        return next((x for x in found if len(self._all_declared[x].parameters) in counts), None)

    def _declared_as(self, symbol: str) -> str:
        name = None if symbol in self._declared else self._declaration_of(symbol)
        return symbol if name is None else name if name in self._declared else _ANY_SCOPE + name

    # Signatures that only the library tells

    def _answer_with_tables(self, question: Mapping[str, Any], directory: str) -> Sequence[int]:
        if not (symbols := self._known_of(self._originals_in(question))):
            return [0]
        self._symbols.update(symbols)
        number = next(self._numbers)
        is_blas = any(self._declared_in(question["path"], x) in self._built_in for x in symbols)
        tables = generate_tables(symbols, environment=blas_settings(question["environment"] * is_blas))
        library = build_library("tables", [cache.store(tables.encode(), ".c")])
        os.symlink(library, os.path.join(directory, f"tables-{number}.so"))
        return [number]

    def _originals_in(self, question: Mapping[str, Any]) -> dict[str, Signature]:
        """Of the functions in a library that need a signature, and that the first tables lack."""
        if question["kernel"]:
            return self._built_in_signatures(question, [question["kernel"]])
        planned, file = self._planned.get(question["path"], []), plans.loaded_file(question)
        exported = file.elf.symbols().functions if file and not file.is_program else {}
        matcher = self._request.matcher  # the plan has the C++ functions that match once they are demangled
        symbols = {x for x in exported if not x.startswith("_Z") or matcher.matches_as_it_is(x)}
        symbols.update(x.symbol for x in planned if x.declared)
        wanted = set(filter(self._needs_signature, symbols - self._declared.keys()))
        names = {symbol: self._declaration_of(symbol) for symbol in wanted}
        found = {x: replace(self._all_declared[name], name=x) for x, name in names.items() if name}
        found |= self._built_in_signatures(question, wanted)
        wanted -= {*found, *(x.symbol for x in planned if x.library != question["path"])}  # sources share it
        return (found | debug_signatures(file.elf, wanted)) if file else found

    def _built_in_signatures(
        self, question: Mapping[str, Any], symbols: Iterable[str]
    ) -> dict[str, Signature]:
        """Of those that have one, as their library has built them. Those of CBLAS come first."""
        path = question["path"]
        found = ((x, self._built_in.get(self._declared_in(path, x))) for x in sorted(symbols))
        entries = dict(sorted(((x, it) for x, it in found if it), key=lambda pair: not pair[1].is_cblas))
        dialects = self._dialects.setdefault(path, Dialects(path, question["environment"]))
        return dict(dialects.signatures(plans.loaded_file(question), entries))

    def _needs_signature(self, symbol: str) -> bool:
        return symbol.startswith("_Z") and self._declaration_of(symbol) is None

    def _known_of(self, originals: Mapping[str, Signature]) -> dict[str, KnownFunction]:
        known = {}
        for symbol, signature in originals.items():
            if problem := registers.problem_of(signature):
                self.refusals[symbol] = Refusal(problem, self._is_chosen(symbol))
            elif has_all_lengths(signature):
                known[symbol] = KnownFunction(signature)
        return known

    # After the run

    def sift(self, kernels: Sequence[Tally]) -> list[Tally]:
        """Programs often have a function of a device's kernel's name, which only enqueues that."""
        self._handled = {x.name for x in kernels if x.handled}
        self._of_devices = {x.name for x in kernels if x.runtime not in self.runtimes}
        return [x for x in kernels if x.handled or not (self._is_private(x) and self._is_of_device(x.name))]

    def _is_of_device(self, symbol: str) -> bool:
        return not self._of_devices.isdisjoint(answers_to(symbol))

    def would_watch(self, symbol: str) -> bool:
        matcher = self._request.matcher
        is_known = symbol in self._symbols or symbol in self._built_in or tvm.PREFIX in symbol
        return matcher.matches(symbol) if matcher.patterns else is_known

    def explain(self, summary: RunSummary) -> None:
        for symbol, (reason, is_chosen) in dict.fromkeys(self._unwatched):
            if reason and not self._is_of_device(symbol):
                (summary.errors if is_chosen else summary.notices).append(reason)
                summary.cut_short += [reason] * is_chosen
        for path, dialects in self._dialects.items():
            for symbol, size in list(dialects.guesses.items())[:1]:
                summary.notices.append(
                    f"only its name says that {symbol} of {os.path.basename(path)} has integers of "
                    f"{8 * size} bits; if that is wrong, declare it with --signature"
                )
        for path in summary.notes["symbolic"]:
            summary.notices.append(
                f"{path} is linked with -Bsymbolic, so its calls of its own functions are seen only if "
                "--kernel gives their exact names"
            )
        if self._may_have_compiled_in_memory(summary):
            (summary.notices if summary.kernels else summary.unmatched).append(_IN_MEMORY)
        if summary.kernels:
            summary.errors += self._contradictions(summary) if self._request.mode != "trace" else ()
        else:
            summary.unmatched += why_nothing(self._request, summary)

    def _may_have_compiled_in_memory(self, summary: RunSummary) -> bool:
        """It is not said to one who has named other kernels, and found them."""
        if summary.kernels and self._request.matcher.patterns:
            return False
        has_compiler = any(map(_TVM_COMPILER.search, summary.notes["library"]))
        return has_compiler and not any(tally.runtime == "tvm" for tally in summary.kernels)

    def _contradictions(self, summary: RunSummary) -> Iterator[str]:
        """Only the run shows which library has a declared function."""
        launched: dict[str, dict[str, Signature]] = {}
        for tally in (x for x in summary.kernels if x.library == file_of(x.library or "") and x.handled):
            name = tally.name if tally.name in self._declared else self._declaration_of(tally.name)
            if name:
                declared = replace(self._all_declared[name], name=tally.name)
                launched.setdefault(str(tally.library), {})[tally.name] = declared
        for elf in readable(launched):
            own = launched[elf.name]
            for name, defined in debug_signatures(elf, own).items():
                if not defined.passing and (reason := contradiction(own[name], defined)):
                    yield f"--signature does not match {defined.text} of {elf.name}: {reason}"


def _sizes_in(file: LinkedFile, symbol: str) -> bytes:
    """As far as its debug information tells them."""
    found = debug_signatures(file.elf, {symbol}, _MAX_DEBUG_BYTES_FOR_SIZES)
    return encode_sizes(found[symbol]) if symbol in found else b""


def _last_word(pattern: str) -> str:
    """By which --signature, being C, declares what a pattern for C++ functions matches."""
    return re.sub(r"[<(].*", "", pattern).rpartition("::")[2] or pattern


def _below(folder: str) -> str:
    return glob.escape(os.path.realpath(folder)) + "/*"
