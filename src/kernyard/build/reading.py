"""Where each function's Signature comes from: signatures=, a source's text, or debug information."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

from kernyard.build import declarations
from kernyard.build.carried import carried_by
from kernyard.build.compiling import Compiled
from kernyard.build.declarations import Preprocessed
from kernyard.build.exports import MAX_DEBUG_BYTES
from kernyard.build.inputs import Binary
from kernyard.build.languages import BY_NAME
from kernyard.build.picking import POINTER_PREFIX
from kernyard.build.relocations import SymbolTable
from kernyard.errors import BuildError
from kernyard.signature import tvm
from kernyard.signature.agreement import contradiction
from kernyard.signature.cxx import base_of
from kernyard.signature.declared import Declarations
from kernyard.signature.model import PointerType, Signature, Unsupported
from kernyard.signature.rules import has_other_convention
from kernyard.signature.source import Wanted, annotation_count


class SignatureReader:
    """Fills `declared` and `bodies`, by symbol. What signatures= says must agree with the others."""

    def __init__(
        self, wanted: Wanted, imports: Collection[str], signatures: Preprocessed | None, work: str
    ) -> None:
        self._wanted, self._imports, self._signatures, self._work = wanted, imports, signatures, work
        self._plain = {name for name in wanted.functions if not name.startswith("_Z")}
        self.declared = self._given(signatures) if signatures else Declarations()
        self.bodies: dict[str, list[str]] = {}  # as in Inputs
        self._unchecked = set(self.declared.functions)

    def _given(self, signatures: Preprocessed) -> Declarations:
        """A prototype of C may describe the one function of C++ that has its name."""
        bases = (
            {} if signatures.scan.is_cxx else {x: base_of(x) for x in {*self._wanted.functions} - self._plain}
        )
        counts = Counter([*bases.values(), *self._plain])
        symbols = {base: symbol for symbol, base in bases.items() if counts[base] == 1}
        given = signatures.read(
            Wanted({*self._wanted.functions, *symbols}, self._wanted.variables), self._work
        )
        given.functions = {symbols.get(name, name): each for name, each in given.functions.items()}
        return given

    def read(
        self, compiled: Sequence[Compiled], prebuilt: Sequence[Binary], libraries: Sequence[Binary]
    ) -> None:
        from_sources = Declarations()
        linked = {name for library in libraries for name in library.symbols.variables}
        for each in compiled:
            found = self._of_source(each, linked)
            for name, signature in found.functions.items():
                best = from_sources.functions.get(name)
                if best and annotation_count(signature) > annotation_count(best):
                    from_sources.functions[name] = signature
            from_sources.add_missing(found)
        self.declared.add_missing(from_sources)
        self._unchecked.difference_update(name for each in compiled for name in each.binary.symbols.functions)
        for binary in prebuilt:
            self._of_binary(binary, self._wanted.functions, is_own=True)
        for binary in libraries:  # of C, only what signatures= declares is offered
            self._of_binary(binary, set(self._wanted.functions) - self._plain, is_own=False)
        for name in (name for name in self._imports if name in self._wanted.functions):
            known = self.declared.functions.get(name)
            if problem := known.problem if known else "it has no prototype":
                raise BuildError(f"{name} cannot be imported: {problem}; see signatures=")

    def _check(self, found: Declarations, names: Collection[str], origin: str) -> None:
        for name in self._unchecked.intersection(found.functions, names):
            self._unchecked.remove(name)
            given, defined = self.declared.functions[name], found.functions[name]
            if reason := contradiction(given, defined):
                problem = f"signatures= does not match {origin}, {defined.text}: {reason}"
                self.declared.functions[name] = replace(given, problem=problem)
            elif has_other_convention(defined):  # which no prototype changes
                self.declared.functions[name] = replace(given, problem=defined.problem)

    def _of_source(self, compiled: Compiled, linked: Collection[str]) -> Declarations:
        text, symbols, language = compiled.text, compiled.binary.symbols, BY_NAME[compiled.source.language]
        if text is None or not language.has_prototypes:
            return Declarations()
        variables = {
            name: size
            for name, size in self._wanted.variables.items()
            if name in symbols.variables or (name in symbols.undefined and name in linked)
        }
        picked, found = set(compiled.picked.values()), Declarations()
        own = {*symbols.functions, *picked}.intersection(self._wanted.functions)
        statics = () if language.reads_debug_information else picked
        is_all_cxx = (
            language.reads_debug_information and self._plain <= picked and bool(self._wanted.functions)
        )
        if not is_all_cxx:
            found = text.read(Wanted(self._plain, variables, statics), self._work)
            self.bodies |= text.bodies(self._plain, statics)
            text.index.drop_trees()
        if language.reads_debug_information:
            self._add_cxx(compiled, text, found, own, variables if is_all_cxx else ())
        self._check(found, own, "its definition")
        declared = [name for name in self._imports if name in found.functions]
        prototyped = [name for name in declared if not found.functions[name].text.endswith("()")]
        self._check(found, prototyped, "its declaration in the source")
        return found

    def _add_cxx(
        self,
        compiled: Compiled,
        text: Preprocessed,
        found: Declarations,
        own: set[str],
        variables: Collection[str],
    ) -> None:
        """What the reader of C has made nothing of, or has taken for an opaque pointer."""
        doubtful = {
            name for name in own if name not in found.functions or _is_doubtful(found.functions[name])
        }
        if not doubtful and not variables:
            return
        member = compiled.binary.members[0]
        read = declarations.read_debug_information(member, doubtful, variables, MAX_DEBUG_BYTES)
        for symbol, signature in text.marked(read, self._work).items():
            old = found.functions.get(symbol)
            if not old or old.problem or "&" in signature.text:
                found.functions[symbol] = signature
        found.add_missing(read)
        self.bodies |= text.cxx_bodies(read)

    def _of_binary(self, binary: Binary, offered: Collection[str], is_own: bool) -> None:
        """The debug information of an entry of TVM has only its packed form."""
        undeclared = {x for x in offered if x not in self.declared.functions and not x.startswith(tvm.PREFIX)}
        for member in binary.members if is_own or undeclared or self._unchecked else ():
            own = member.symbols()
            has_ending = any(
                name.startswith(POINTER_PREFIX) for name in own.variables
            )  # so one may be static
            defined = {*own.functions, *(SymbolTable(member).function_addresses() if has_ending else ())}
            functions, variables = (undeclared | self._unchecked) & defined, own.variables if is_own else {}
            variables = {name: size for name, size in variables.items() if name in self._wanted.variables}
            if functions or variables.keys() - self.declared.variables.keys():
                found = declarations.read_debug_information(member, functions, variables, MAX_DEBUG_BYTES)
                self._check(found, functions, "its debug information")
                if self._signatures and self._signatures.scan.is_cxx:
                    found.functions |= self._signatures.marked(found, self._work)
                if is_own or undeclared & functions:
                    self.declared.add_missing(found)
                    carried = carried_by(member).items()
                    self.declared.functions |= {x: it for x, it in carried if x in undeclared & functions}
                self._unchecked -= functions
                undeclared -= self.declared.functions.keys()


def _is_doubtful(signature: Signature) -> bool:
    if signature.problem:
        return not has_other_convention(signature)  # of which gcc's debug information says nothing
    return any(
        isinstance(x.type, PointerType) and isinstance(x.type.to, Unsupported) for x in signature.parameters
    )
