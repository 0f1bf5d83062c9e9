"""One stored launch, of any runtime: its code, its Signature and its Arguments."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, get_args

import numpy as np

from kernyard.build.confine import vet_includes
from kernyard.build.request import Confinement, PathLike, Request
from kernyard.build.units import DeviceProgram, Unit, UnitKind, UnitsRequest
from kernyard.captures import launchfile, signatures, store
from kernyard.captures.launchfile import AFTER, BEFORE, LaunchFile
from kernyard.captures.matcher import Matcher
from kernyard.captures.places import shown_kernel
from kernyard.captures.store import reading
from kernyard.captures.values import decode_value, encode_value
from kernyard.errors import CaptureError
from kernyard.files import write_whole
from kernyard.runtime.arguments import Arguments, Pixels, SharedPointer, View
from kernyard.runtime.backend import FLOAT_MODE
from kernyard.runtime.overlaps import overlapping
from kernyard.runtime.scalars import dtype_of
from kernyard.runtime.walking import RESULT, leaves
from kernyard.signature.encoding import dump_signatures
from kernyard.signature.model import PointerType, Signature, Void
from kernyard.signature.tvm import FLOAT8_CODES
from kernyard.signature.untrusted import decode_signature, expect
from kernyard.targets.registry import all_traits
from kernyard.verdicts.comparison import Slack, members, same_elements
from kernyard.verdicts.judge import Case, out_arrays, sides_of

UNFINISHED = "it never returned: its process ended during the launch"
C = "c"  # the language of every runtime that has none of its own

_LANGUAGES = {"c": C, "tvm": C, "opencl": "opencl", "cuda": "cuda"}  # by the kind of launch
_WORK_SIZES = ("global_size", "local_size", "global_offset")


class StoredFile(NamedTuple):
    """A source or binary of a launch."""

    name: str  # a relative path
    role: str
    sha256: str


class StoredLaunch:
    """Its arrays are read when they are first asked for. All that reads raises CaptureError."""

    kernel: str
    library: str | None  # where another program had it, as captures/places.py spells that
    id: int  # its position among its process's launches of that kernel
    process: int
    thread: int
    sequence: int  # its position among its process's captured launches
    device: str
    kind: str  # the runtime that launched it: "c", "tvm", "opencl", "cuda"
    prototype: str
    result: Any
    error: str | None  # how it failed, if it did; it then has no outputs
    seconds: float | None
    incomplete: tuple[str, ...]  # why it cannot be replayed, if it cannot

    def __init__(self, path: str, namesakes: Mapping[str, Sequence[str]] | None = None) -> None:
        """`namesakes` are its capture's: each name that several kernels have, with their libraries."""
        self._namesakes = namesakes or {}
        self.path, self._file = path, LaunchFile(path)
        self.directory = launchfile.capture_of(path)
        record = self._file.record
        with reading(path):
            for key in ("kernel", "device", "kind", "prototype"):
                setattr(self, key, expect(record[key], str, key))
            for key in ("id", "process", "thread", "sequence"):
                setattr(self, key, expect(record[key], int, key))
            self.library = expect(record.get("library", ""), str, "library") or None
            self.result = decode_value(record.get("result"), {})
            self.error = expect(record.get("error", ""), str, "error") or None
            if launchfile.is_unfinished(path):
                self.error = UNFINISHED
            self.seconds = expect(record.get("nanoseconds", 0), int, "nanoseconds") / 1e9 or None
            reasons = expect(record["incomplete"], list, "incomplete")
            self.incomplete = tuple(expect(reason, str, "incomplete") for reason in reasons)
            self.details: dict[str, Any] = expect(record["details"], dict, "details")
            self.files = tuple(map(_stored_file, expect(record["files"], list, "files")))
            # With a View for each array.
            self.input_outline = self._decode("inputs", self._file.arrays)
            self.output_outline = {} if self.error else self._decode("outputs", self._file.arrays)

    def _decode(self, key: str, arrays: Mapping[str, Any]) -> dict[str, Any]:
        values = expect(self._file.record[key], dict, key)
        return {name: decode_value(value, arrays) for name, value in values.items()}

    @cached_property
    def inputs(self) -> dict[str, Any]:
        """Every argument as it was before the call, by parameter, in order. KY_OUT arrays are zeros."""
        return self.arguments()

    def arguments(self) -> dict[str, Any]:
        """A fresh copy of `inputs`, to call a kernel with. Arrays overlap as they did."""
        return Arguments(self.input_outline, self._file.read_memories()).resolved()

    def input_array(self, name: str) -> Any:
        """One that the kernel reads, without the cost of the others."""
        with reading(self.path):
            return self._file.read_array(name, BEFORE)

    @cached_property
    def outputs(self) -> dict[str, Any]:
        """The arguments that the kernel may write, as they were after the call."""
        return self._read_outputs()

    def _read_outputs(self) -> dict[str, Any]:
        return {} if self.error else self._decode("outputs", _ArraysAfter(self._file))

    @property
    def changed(self) -> list[str]:
        """The paths of the arrays and members that were not the same after the call."""
        before, unchanged, paths = leaves(self.input_outline), self._stated_unchanged(), []
        for path, value in leaves(self.output_outline).items():
            if not isinstance(value, View):
                is_same = encode_value(value, path) == encode_value(before.get(path), path)
            elif self._file.has(path, BEFORE):
                is_same = self._file.is_unchanged(path)
            else:
                is_same = unchanged.get(path, 0) == math.prod(value.shape)
            paths += [] if is_same else [path]
        return paths

    @property
    def overlaps(self) -> list[tuple[str, ...]]:
        """The names of the arrays that shared memory, in groups."""
        arrays = self._file.arrays
        return [tuple(group) for group in overlapping(arrays, lambda x: arrays[x].bounds) if len(group) > 1]

    @property
    def label(self) -> str:
        return f"launch {self.id} of {self.kernel_label}"

    @property
    def kernel_label(self) -> str:
        """For people: demangled, and with its library if another has the name too."""
        return shown_kernel(self.kernel, self.library, self._namesakes.get(self.kernel, ()))

    def lies_in(self, matcher: Matcher) -> bool:
        return matcher.lies_in(self.library, *(file.name for file in self.files if file.role == "main"))

    @property
    def language(self) -> str:
        """Of its code. Version 1 gave the kind "c" to the launches of every target."""
        if self.kind == C:
            return _LANGUAGES.get(self.device.partition(":")[0], C)
        if self.kind not in _LANGUAGES and all(each.language != self.kind for each in all_traits()):
            raise CaptureError(
                f"{self.label} is of the kind {self.kind!r}; upgrade kernyard, or install the plug-in for "
                "that language, to replay it"
            )
        return _LANGUAGES.get(self.kind, self.kind)

    @cached_property
    def signature(self) -> Signature:
        """As it was declared, or else as far as the launch showed it."""
        with reading(self.path):
            if "signature" in self.details or self.kind == C:
                signature = decode_signature(self.details, self.kernel)
                if signature.labels != tuple(self.input_outline):
                    raise ValueError("its inputs are not those of its signature")
                return signature
            if "parameters" not in self.details:
                return signatures.signature_from_values(self.kernel, self.prototype, self.input_outline)
            pairs = zip(self.input_outline, self.details["parameters"], strict=True)
            seen = [self._parameter(label, expect(each, dict, "a parameter")) for label, each in pairs]
            return signatures.signature_from_parameters(self.kernel, self.prototype, seen)

    def _parameter(self, label: str, described: Mapping[str, Any]) -> dict[str, Any]:
        value, kind = self.input_outline[label], described["kind"]
        seen = {**described, "name": label, "is_const": not self.error and label not in self.output_outline}
        if kind == "value":
            seen["size"] = len(self._file.record["inputs"][label]["hex"]) // 2
        elif kind == "local":
            seen["size"] = expect(value, int, label)
        elif kind in ("buffer", "svm", "image") and not isinstance(value, View):
            raise ValueError(f"{label[:80]} is not of its kind")
        elif isinstance(value, View) and value.dtype == np.uint8 and seen.get("item") != "uchar":
            seen["item"] = None  # its size is no multiple of that
        return seen

    @property
    def nbytes(self) -> int:
        """Of the memories that `case` reads."""
        return sum(self._file.sizes)

    @property
    def code_key(self) -> object:
        """The same for all launches of one code."""
        details = self.details
        if self.is_of_driver:
            program = [details.get(key) for key in ("units", "home", "link_options")]
            return self.files, repr(program), self.signature
        if "build" in details:
            return self.files, repr(details["build"])
        return self.files, self.library, self.kind, self.description and (self.kernel, self.description)

    @property
    def is_of_driver(self) -> bool:
        """Whether it is of a kernel that a device's driver compiled in another program."""
        return "units" in self.details

    @property
    def is_of_library(self) -> bool:
        """Whether it is of a function in a library of another program."""
        return self.kind == C and "build" not in self.details

    @property
    def description(self) -> str | None:
        """Of its arguments, if it is of an entry of TVM that has none of its own, as one in C++."""
        is_undescribed = self.kind == "tvm" and self.prototype == self.kernel
        return signatures.description_of(self.input_outline) if is_undescribed else None

    def units_request(self, is_trusted: bool) -> UnitsRequest | None:
        """What builds its code, if a driver compiled that in another process.

        Raises BuildError if a source would include a file of this machine's user.
        """
        if not self.is_of_driver:
            return None
        with reading(self.path):
            units = tuple(self._unit(*pair) for pair in zip(self.files, self.details["units"], strict=True))
            linking = self.details.get("link_options")
            program = DeviceProgram(units, None if linking is None else expect(linking, str, "link_options"))
            home = range(len(units))[expect(self.details["home"], int, "home")]
        for unit in (each for each in units if each.kind == "source" and not is_trusted):
            vet_includes(
                Request((unit.code,), flags=unit.preprocessing_flags, confinement=Confinement("capture"))
            )
        return UnitsRequest((), program=program, home=home, seen=dump_signatures([self.signature]))

    def _unit(self, file: StoredFile, described: Mapping[str, Any]) -> Unit:
        kind: Any = file.role
        if kind not in get_args(UnitKind):
            raise ValueError(f"there is no kind of program {kind[:40]}")
        constants = tuple(
            (expect(id_, int, "an id"), expect(value, int, "a constant").to_bytes(min(size, 8), "little"))
            for id_, size, value in described["constants"]
        )
        return Unit(
            kind,
            store.read_file(self.directory, file.sha256),
            expect(described["options"], str, "options"),
            constants,
        )

    @property
    def options(self) -> dict[str, Any]:
        """For Kernel.options: such as work sizes, its rounding, and a time limit that it ran into."""
        with reading(self.path):
            options = {name: self.details[name] for name in _WORK_SIZES if name in self.details}
            if mode := expect(self._file.record.get("float_mode", 0), int, "float_mode"):
                options[FLOAT_MODE] = mode
            return {**options, **expect(self.details.get("options", {}), dict, "options")}

    def case(self, typed_as: Signature | None = None) -> Case:
        """Fresh, and without poison. Bytes of no known type get that of the parameter of `typed_as`."""
        signature, arrays, after = self.signature, self._file.arrays, self._read_outputs()
        values = dict(self.input_outline)
        with reading(self.path):
            for label, described in zip(signature.labels, self.details.get("parameters", ()), strict=False):
                values[label] = _as_kind(values[label], described)
            if "parameters" in self.details:  # what lies before a pointer into shared memory
                values |= {name: view for name, view in arrays.items() if name not in values}
            for label, dtype in _types_of_bytes(signature, typed_as).items():
                view = values[label]
                if label in after and view.nbytes % dtype.itemsize == 0:
                    values[label] = replace(view, dtype=dtype, shape=(view.nbytes // dtype.itemsize,))
                    after[label] = after[label].view(dtype)
            for label, view in self.input_outline.items() if self.kind == "tvm" else ():
                if isinstance(view, View) and view.dtype.name in FLOAT8_CODES:  # an entry takes its bytes
                    values[label] = replace(view, dtype=np.dtype(np.uint8))
                    after |= {label: after[label].view(np.uint8)} if label in after else {}
            for label in numbers_by_address(signature):  # which are no data, to be varied or summed
                if isinstance(view := values[label], View) and view.shape == (1,):
                    values[label] = replace(view, shape=())
            arguments = Arguments(values, self._file.read_memories(), self._file.phases, self.options)
            expected = None if self.error else sides_of(signature, after, self.result).outputs
        if expected and self.result is None and "signature" not in self.details:
            expected.pop(RESULT, None)
        return Case(signature, arguments, expected, slack=self._slack(expected or {}))

    def _slack(self, expected: Mapping[str, Any]) -> dict[str, Slack] | None:
        """A check's counterexample has the tolerance that was measured for it."""
        if (files := self.details.get("slack")) is None:
            return None
        with reading(self.path):
            arrays = (members(path, x) for path, x in expected.items() if isinstance(x, np.ndarray))
            sizes, found = {path: x.size for pairs in arrays for path, x in pairs}, {}
            for path, digest in expect(files, dict, "slack").items():
                data = store.read_file(self.directory, store.checked_hash(digest))
                found[path] = np.frombuffer(data, np.uint16).reshape(sizes[path])
            return found

    def _stated_unchanged(self) -> dict[str, int]:
        with reading(self.path):
            stated = expect(self._file.record.get("unchanged", {}), dict, "unchanged")
            return {name: expect(count, int, "unchanged") for name, count in stated.items()}

    def unchanged(self) -> dict[str, int]:
        """How many elements of each KY_OUT array the launch may have left unwritten, where that is known."""
        counts = self._stated_unchanged()
        for name in out_arrays(self.signature, Arguments(self.input_outline)):
            if self._file.has(name, BEFORE) and self._file.has(name, AFTER):  # as in version 1
                before, after = (self._file.read_array(name, when) for when in (BEFORE, AFTER))
                counts[name] = int(same_elements(before, after).sum())
        return counts

    def verify(self, checked: set[object] | None = None) -> None:
        """Checks every array against its checksum. `checked` collects those that launches share."""
        self._file.verify(set() if checked is None else checked)

    def extract(self, directory: PathLike) -> list[str]:
        """Writes its sources and binaries there, and returns their paths. It overwrites nothing."""
        paths = []
        for file in self.files:
            data, path = store.read_file(self.directory, file.sha256), os.path.join(directory, file.name)
            try:
                os.makedirs(os.path.dirname(path), exist_ok=True)
                if not os.path.lexists(path):
                    write_whole(path, data, is_durable=False)
                elif not os.path.isfile(path) or Path(path).read_bytes() != data:
                    raise CaptureError(f"cannot extract {path}: another file has that name")
            except OSError as error:
                raise CaptureError(f"cannot extract {path}: {error.strerror}") from None
            paths.append(path)
        return paths


def _as_kind(value: Any, described: Mapping[str, Any]) -> Any:
    if described["kind"] == "svm":
        return SharedPointer(**vars(value))
    if described["kind"] != "image":
        return value
    type_, order, channel = (expect(number, int, "an image's format") for number in described["image"])
    if len(value.shape) != 4:
        raise ValueError("an image does not have four dimensions")
    return Pixels(**vars(value), format=(type_, order, channel))


def numbers_by_address(signature: Signature) -> list[str]:
    """Such as the sizes and factors of a Fortran entry of BLAS."""
    pairs = signature.by_label.items() if signature.uses else ()
    return [x for x, it in pairs if it.extents == (1,) and isinstance(it.type, PointerType) and it.type.const]


def _types_of_bytes(original: Signature, declared: Signature | None) -> dict[str, np.dtype[Any]]:
    """Only a device's kernel has arrays of which no type is known but that of its replacement."""
    found = {}
    for old, new in zip(original.parameters, declared.parameters if declared else (), strict=False):
        is_untyped = isinstance(old.type, PointerType) and old.type.to == Void()
        if is_untyped and isinstance(new.type, PointerType) and (dtype := dtype_of(new.type.to)) is not None:
            found[str(old.name)] = dtype
    return found


def _stored_file(data: Mapping[str, Any]) -> StoredFile:
    digest = store.checked_hash(data["sha256"])
    return StoredFile(store.checked_name(data["name"]), expect(data["role"], str, "a role"), digest)


class _ArraysAfter(dict[str, Any]):
    def __init__(self, file: LaunchFile) -> None:
        self._file = file

    def __missing__(self, name: str) -> Any:
        self[name] = self._file.read_array(name, AFTER if self._file.has(name, AFTER) else BEFORE)
        return self[name]
