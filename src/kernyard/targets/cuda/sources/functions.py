"""Which kernels and host functions a module of sources offers, and their Signatures."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

from kernyard.build import declarations, exports
from kernyard.build.compiling import Compiled, SourceCompiler
from kernyard.build.declarations import Preprocessed
from kernyard.build.elf import Symbols
from kernyard.build.parts import is_method, symbols_of
from kernyard.build.relocations import SymbolTable
from kernyard.build.request import Request
from kernyard.signature import cxx, marks, rules
from kernyard.signature.declared import Declarations
from kernyard.signature.model import Scalar, Signature
from kernyard.targets.cuda.sources.compilers import STUB

MAIN = Signature("main", Scalar("int", 4), (), "int main(void)")

_IDLE = "it is a host function that launches nothing, so it could not reach its arrays on the device"
_RENAMED = "__cuda_0"  # a kernel's first parameter, as nvcc gives it to the host's compiler
_OF_RUNTIME = re.compile(
    r"(__|ky_)?cu(da|blas|dnn|fft|rand|solver|sparse)(?!GetError|GetLastError|PeekAt)[A-Z_]"
)


def _of_c(symbols: Symbols) -> list[str]:
    return [symbol for symbol in symbols.functions if not exports.NOT_AN_EXPORT.fullmatch(symbol)]


class CudaFunctions:
    """`symbols` has each by its name, and `homes` the index of each kernel's source in `compiled`."""

    def __init__(
        self,
        request: Request,
        compiler: SourceCompiler,
        compiled: Sequence[Compiled],
        plain: Sequence[Compiled],
        stubs_of: Callable[[Compiled], dict[str, str]],
    ) -> None:
        """`plain` are the sources in C and C++. `stubs_of` is as CudaToolchain.stubs."""
        self.bodies: dict[str, list[str]] = {}
        self._idle: list[str] = []
        known = symbols_of([each.binary for each in (*compiled, *plain)])
        known.functions = {symbol: None for symbol in known.functions if STUB not in symbol}
        host, entries = replace(known), [entry for each in compiled for entry in stubs_of(each)]
        known.functions = {**dict.fromkeys(entries), **host.functions}
        self.compiled, asked = exports.find_asked(request, compiled, (), known, compiler)
        self.objects = [*self.compiled, *plain]
        self._stubs = list(map(stubs_of, self.compiled))
        self._entries = {stub: entry for stubs in self._stubs for entry, stub in stubs.items()}
        if request.exports is None:
            launchers = self._launchers(host)
            if not launchers:  # such a function was likely meant to be one, and so is told why it is not
                self._idle = [x for x in _of_c(host) if x not in (*entries, MAIN.name)]
            self.symbols = exports.by_name([*entries, *launchers, *self._idle])
        else:
            for name in (x for x in request.exports if x not in asked and x not in known.functions):
                raise exports.no_such_function(request, name, list(exports.by_name(known.functions)))
            self.symbols = {name: self._entry(asked.get(name, name)) for name in request.exports}
        self._is_chosen = request.exports is not None
        self.homes = {
            name: number
            for name, symbol in self.symbols.items()
            for number, stubs in enumerate(self._stubs)
            if symbol in stubs
        }

    def _entry(self, symbol: str) -> str:
        return self._entries.get(symbol, symbol)

    def _launchers(self, host: Symbols) -> list[str]:
        """Any other function, such as a reference for the CPU, could not use arrays on the device."""
        offered = [*_of_c(host), *exports.functions_of_cxx(host, self.objects).values()]
        return [symbol for symbol in offered if any(map(_OF_RUNTIME.match, self.needs(symbol)))]

    @cached_property
    def _uses(self) -> list[dict[int | str, set[int | str]]]:
        return [SymbolTable(each.binary.members[0]).uses() for each in self.objects]

    def needs(self, symbol: str) -> set[str]:
        """What a host function uses, directly or not, that no source defines."""
        missing, seen = set[str](), set[tuple[int, int | str]]()
        pending: list[tuple[int, int | str]] = [(0, symbol)]
        while pending:
            if (step := pending.pop()) in seen:
                continue
            seen.add(step)
            number, node = step
            if isinstance(node, str) and node not in self._uses[number]:
                number = next((i for i, uses in enumerate(self._uses) if node in uses), -1)
                if number < 0:
                    missing.add(node)
                    continue
            pending += [(number, used) for used in self._uses[number].get(node, ())]
        return missing

    def signatures(self, work: str) -> dict[str, Signature]:
        """With the types as the compiler has them. Methods are dropped, unless they were asked for."""
        found, bodies = dict[str, Signature](), dict[str, list[str]]()
        for compiled in self.objects:
            defined = SymbolTable(compiled.binary.members[0]).function_addresses()
            wanted = {symbol for symbol in defined if self._entry(symbol) in self.symbols.values()}
            if not wanted or compiled.text is None:
                continue
            read = self._read(compiled, compiled.text, wanted)
            found = {**compiled.text.marked(read, work), **found}
            bodies |= compiled.text.cxx_bodies(read)
        if not self._is_chosen:
            self.symbols = {name: x for name, x in self.symbols.items() if not is_method(x, found.get(x))}
        self.bodies = {name: bodies[symbol] for name, symbol in self.symbols.items() if symbol in bodies}
        return {name: self._checked(name, found.get(symbol)) for name, symbol in self.symbols.items()}

    def _read(self, compiled: Compiled, text: Preprocessed, symbols: set[str]) -> Declarations:
        """As if a stub were its kernel."""
        read = declarations.read_debug_information(
            compiled.binary.members[0], symbols, (), exports.MAX_DEBUG_BYTES
        )
        found = Declarations(origins={self._entry(symbol): it for symbol, it in read.origins.items()})
        for symbol, signature in read.functions.items():
            entry, signature = self._entry(symbol), replace(signature, text=signature.text.replace(STUB, ""))
            if signature.labels[:1] == (_RENAMED,):
                signature = marks.renamed(
                    signature, read.origins[symbol], text.declarators(cxx.base_of(entry))
                )
            found.functions[entry] = signature
        return found

    def _checked(self, name: str, signature: Signature | None) -> Signature:
        if name == MAIN.name:
            return MAIN
        if signature is None:
            return rules.unbindable(name, "the compiler has left no debug information on it")
        if name not in self.homes:
            return replace(signature, name=name, problem=_IDLE if name in self._idle else signature.problem)
        symbol, problem = self.symbols[name], signature.problem
        owners = [
            x.source.path for x, stubs in zip(self.compiled, self._stubs, strict=True) if symbol in stubs
        ]
        stub = self._stubs[self.homes[name]][symbol]
        if len(owners) > 1 and stub not in self.compiled[self.homes[name]].binary.symbols.weak:
            problem = (
                f"{' and '.join(map(os.path.basename, owners))} each have their own; load one, or rename one"
            )
        elif signature.passing or any(each.is_reference for each in signature.parameters):
            problem = "it takes a reference or a view, which a launch cannot give; take a pointer or a value"
        return replace(signature, name=name, text=f"__global__ {signature.text}", problem=problem)
