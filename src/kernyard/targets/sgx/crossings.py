"""What an enclave knows of its own exports and imports: the tables of native/sgx/enclave.h.

It refuses every function whose arguments the enclave could not check, or whose outputs could
carry more than their values.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise

from kernyard.build.interface import Interface
from kernyard.build.table import Generator, c_string
from kernyard.errors import BuildError
from kernyard.signature import extent as extents
from kernyard.signature import rules
from kernyard.signature.limits import excess_of
from kernyard.signature.model import (
    SLOT_BYTES,
    ArrayType,
    Field,
    PointerType,
    Scalar,
    Signature,
    StructType,
    Type,
    Unsupported,
    Void,
    alignment_of,
    bits_of,
    flatten_array,
    has_overlap,
    with_room,
)

_EXTENDED_BYTES, _EXTENDED_VALUE_BYTES = 16, 10  # x87's long double


def generate_crossings(interface: Interface, threads: int, seals_to_signer: bool) -> str:
    """Raises BuildError for a function that may not cross."""
    generator = Generator()
    generator.include("sgx/enclave.h")
    exports = [signature for name in interface.export_numbers if (signature := interface.signature(name))]
    tables = []
    for role, signatures in (("exported from", exports), ("imported by", interface.imports)):
        for signature in signatures:
            if problem := next(_problems(signature, signatures is exports), None):
                raise BuildError(
                    f"{signature.name} cannot be {role} an enclave: {problem}\n  {signature.text}"
                )
        tables.append(generator.array("ky_crossing", [_crossing(generator, s) for s in signatures]))
    members = f"{threads}, {int(seals_to_signer)}, {len(exports)}, {', '.join(tables)}"
    return "\n".join([*generator.lines, f"const ky_interface ky_enclave_interface = {{{members}}};\n"])


# What may not cross


def _problems(signature: Signature, is_export: bool) -> Iterator[str]:
    if isinstance(signature.result, PointerType):
        yield "it returns a pointer; return the data through a KY_OUT parameter with an extent"
    yield from (f"its result {problem}" for problem in _value_problems(signature.result, leaves=is_export))
    sized = {rule.index: rule for rule in rules.pointer_rules(signature)}
    sources = _extent_sources(signature)
    for index, (label, parameter) in enumerate(signature.by_label.items()):
        type_, leaves = parameter.type, not is_export
        if isinstance(type_, PointerType):
            if isinstance(type_.to, Signature):
                yield f"{label} is a function pointer; declare the function, and give it in imports="
            if index not in sized:
                yield f"{label} has no extent; declare it as {label}[n], here or in signatures="
                continue
            if label in sources and not all(isinstance(n, int) and n > 0 for n in sized[index].shape):
                yield f"an extent is read from {label}, so its own must be a constant"
            leaves = bool(sized[index].flags & (rules.WRITES if is_export else rules.READS))
            type_ = type_.to
            if is_export and sized[index].tail and isinstance(type_, StructType):
                if leaves and type_.fields[-1].offset < type_.size:
                    yield f"{label} has padding under its flexible member, so stale bytes could leave"
                type_ = with_room(type_, [1])
        yield from (f"{label} {problem}" for problem in _value_problems(type_, leaves))


def _value_problems(type_: Type, leaves: bool) -> Iterator[str]:
    if excess := excess_of(type_):
        yield f"is {excess}"
        return
    match type_:
        case PointerType():
            yield "holds a pointer; make that a parameter of its own, with an extent"
        case Unsupported():
            yield f"holds {type_.reason}, whose bytes cannot be checked"
        case Void() if type_ != Void():
            yield f"points to {type_.name}, whose size is unknown"
        case ArrayType():
            if not type_.length:
                yield "holds an array without a length; give it a KY_SIZE, or make it a parameter of its own"
            yield from _value_problems(type_.of, leaves)
        case StructType():
            for member in type_.fields:
                yield from _value_problems(member.type, leaves)
            if not type_.size:
                yield "is a struct whose size is unknown"
            has_stale_bits = has_overlap(type_) and set(_used_bits(type_).values()) - {0xFF}
            if leaves and (has_stale_bits or not all(map(_is_fully_written, _clusters(type_)))):
                yield "holds a union whose members cover different bytes, so stale ones could leave"


def _extent_sources(signature: Signature) -> set[str]:
    """The parameters that some extent looks into, as `p` in `p->n`."""
    written = (extent for parameter in signature.parameters for extent in parameter.extents)
    return {extents.root_of(reference) for extent in written for reference in extents.references(extent)}


def _used_bits(struct: StructType) -> dict[int, int]:
    """By the offset of each byte that bit-fields touch: a mask of the bits that just one of them has."""
    counts = Counter(bit for m in struct.fields if m.is_bit_field for bit in bits_of(m.type, m.offset))
    return {bit // 8: sum((counts[bit // 8 * 8 + i] == 1) << i for i in range(8)) for bit in counts}


def _clusters(struct: StructType) -> Iterator[list[Field]]:
    """Its members by offset, with those that overlap together."""
    cluster: list[Field] = []
    members = [member for member in struct.fields if not member.is_bit_field]
    members += [Field("", Scalar("uint", 1), offset) for offset in _used_bits(struct)]
    for member in sorted(members, key=lambda member: member.offset):
        if cluster and member.offset >= _end(cluster):
            yield cluster
            cluster = []
        cluster.append(member)
    if cluster:
        yield cluster


def _end(members: Sequence[Field]) -> int:
    return max(member.offset + member.type.size for member in members)


def _is_fully_written(cluster: Sequence[Field]) -> bool:
    """Whether setting any alternative sets every byte."""
    edges = sorted({at for member in cluster for at in (member.offset, _end([member]))})
    depths = {sum(m.offset <= start < _end([m]) for m in cluster) for start, _ in pairwise(edges)}
    return len(cluster) == 1 or (len(depths) == 1 and not any(_has_padding(m.type) for m in cluster))


def _has_padding(type_: Type) -> bool:
    item, _ = flatten_array(type_)
    is_inside = isinstance(item, StructType) and any(_has_padding(member.type) for member in item.fields)
    has_spare_bits = isinstance(item, StructType) and any(mask != 0xFF for mask in _used_bits(item).values())
    return is_inside or has_spare_bits or bool(_padding(item))


def _padding(type_: Type) -> list[tuple[int, int]]:
    """The offset and size of each gap in the type itself."""
    if isinstance(type_, StructType):
        clusters = list(_clusters(type_))
        starts = [*(cluster[0].offset for cluster in clusters), 0 if type_.flexible else type_.size]
        gaps = zip([0, *map(_end, clusters)], starts, strict=True)
        return [(start, end - start) for start, end in gaps if end > start]
    if (
        isinstance(type_, Scalar)
        and type_.kind in ("float", "complex")
        and alignment_of(type_) == _EXTENDED_BYTES
    ):
        starts = list(range(_EXTENDED_VALUE_BYTES, type_.size, _EXTENDED_BYTES))
        return [(start, _EXTENDED_BYTES - _EXTENDED_VALUE_BYTES) for start in starts]
    return []


# The tables


def _crossing(generator: Generator, signature: Signature) -> str:
    sources, operands = _extent_sources(signature), []
    for rule in rules.pointer_rules(signature):
        label, pointer = signature.labels[rule.index], signature.parameters[rule.index].type
        assert isinstance(pointer, PointerType)
        is_single = not rule.shape and not rule.tail and not rule.flags & rules.STRING
        head_size = rule.item_size if rule.tail else 0
        facts = f"{alignment_of(pointer.to)}, {int(label in sources or bool(rule.tail))}, {int(is_single)}"
        operands.append(f"{{{c_string(label)}, {facts}, {_layout(generator, pointer.to)}, {head_size}}}")
    values = [(0, signature.result)]
    values += [
        (slot * SLOT_BYTES, p.type) for slot, p in zip(signature.slots, signature.parameters, strict=False)
    ]
    frame = _define_layout(generator, signature.slots[-1] * SLOT_BYTES, _parts(generator, values))
    tables = f"&{generator.prototype(signature)}, {frame}, {generator.array('ky_operand', operands)}"
    return f"{{{c_string(signature.name)}, {tables}}}"


def _layout(generator: Generator, type_: Type) -> str:
    item, _ = flatten_array(type_)
    parts = [f"{{KY_PADDING, {offset}, {size}, NULL}}" for offset, size in _padding(item)]
    if isinstance(item, StructType):  # which member of a union is meant cannot be known
        parts += _parts(generator, [(c[0].offset, c[0].type) for c in _clusters(item) if len(c) == 1])
        masks = {} if has_overlap(item) else _used_bits(item)
        parts += [f"{{KY_BITS, {offset}, {mask}, NULL}}" for offset, mask in masks.items() if mask != 0xFF]
        if (last := item.flexible) and ((items := _layout(generator, last.type)) != "NULL" or parts):
            parts.append(f"{{KY_TAIL, {last.offset}, 0, {items}}}")
    elif isinstance(item, Scalar) and item.kind == "bool":
        parts.append("{KY_BOOLS, 0, 1, NULL}")
    return _define_layout(generator, item.size, parts)


def _parts(generator: Generator, values: Sequence[tuple[int, Type]]) -> list[str]:
    layouts = ((offset, type_.size, _layout(generator, type_)) for offset, type_ in values)
    return [
        f"{{KY_ITEMS, {offset}, {size}, {layout}}}" for offset, size, layout in layouts if layout != "NULL"
    ]


def _define_layout(generator: Generator, size: int, parts: Sequence[str]) -> str:
    if not parts:
        return "NULL"
    members = f"{size}, {len(parts)}, {generator.array('ky_part', parts)}"
    return "&" + generator.define("layout", f"static const ky_layout @ = {{{members}}};")
