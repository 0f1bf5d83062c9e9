"""Which files a request's sources name, found from their text and with no compiler.

It takes every branch of an `#if`, so it may name too much. What a build really read is `Image.read`.
"""

from __future__ import annotations

import os
import re
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress

from kernyard.build.request import MAX_SOURCE_BYTES, Request

_DIRECTIVE = re.compile(
    rb"""((?:\#|%:)(?:[ \t]|/\*[^*]*\*/)*(?:include_next|include|import|embed)
      |__has_(?:include_next|include|embed)[ \t]*\(
      |\.(?:incbin|include)(?=[ \t"\\]))[ \t]*
    (?:\\?"(?!")([^"\n\0]{1,4000}?)\\?"(?![ \t]*\\")|<([^>\n\0]{1,4000})>|[\w"\\/])""",
    re.VERBOSE,
)
_STRING = re.compile(rb'"([^"\\\n\0]{1,4000})\\?"')
_NUL_WITHIN = 1024  # bytes, in what is no text


def inputs_of(request: Request) -> Iterator[str]:
    """The user's files that a build reads: sources, headers, embedded files and libraries."""
    yield from request.named_files()
    directories = request.directories_after("-L")
    for name in request.libraries:
        paths = (os.path.join(d, x) for d in directories for x in (name, f"lib{name}.so", f"lib{name}.a"))
        yield from filter(os.path.isfile, paths)
    yield from filter(os.path.isfile, looked_for(request))


def looked_for(request: Request, may_read: Callable[[str], bool] = lambda _: True) -> Iterator[str]:
    """Each place where an included or embedded file is sought, once, spelt as a compiler would spell it.

    A file that is there but fails `may_read` is left out, with all that it includes.
    """
    searched, here = request.header_directories(), request.working_directory
    options = os.fsencode("\n".join([request.signatures or "", *request.define, *request.flags]))
    pending: deque[str | bytes] = deque(request.named_files())
    seen = set(map(_place, request.named_files()))
    pending += [*(file for file in request.files if isinstance(file, bytes)), options]
    has_macros, strings = False, []  # once a macro gives a name, it may be any string
    while pending:
        item = pending.popleft()
        text, beside = (item, []) if isinstance(item, bytes) else (_text_of(item), [os.path.dirname(item)])
        text = re.sub(rb"\\\r?\n", b"", text)
        strings += [(name, [*beside, *searched, here]) for name in set(_STRING.findall(text))]
        searches = []
        for directive, quoted, angled in _DIRECTIVE.findall(text):
            has_macros |= not quoted and not angled
            if directive.startswith(b"."):
                searches.append((quoted, [here, *searched]))
            elif quoted and beside and _is_in(beside[0], quoted) and b"_next" not in directive:
                searches.append((quoted, beside))
            else:  # some OpenCL drivers also look in the working directory
                last = [] if any(_is_in(folder, quoted or angled) for folder in searched) else [here]
                searches.append((quoted or angled, [*beside * bool(quoted), *searched, *last]))
        if has_macros:
            searches, strings = [*searches, *strings], []
        for path in (
            os.path.join(x, os.fsdecode(name)) for name, folders in searches for x in folders if name
        ):
            if (place := _place(path)) in seen:
                continue
            seen.add(place)
            if not os.path.isfile(path):
                yield path
            elif may_read(path):
                yield path
                pending.append(path)


def with_names_replaced(text: bytes, new_name: Callable[[str], str]) -> bytes:
    """A source with other names between the quotes of its `#include`, `#embed` and `__has_include`."""

    def replaced(found: re.Match[bytes]) -> bytes:
        if not found[2] or found[1].startswith(b"."):  # the assembler does not look beside the source
            return found[0]
        before, after = text[found.start() : found.start(2)], text[found.end(2) : found.end()]
        return before + os.fsencode(new_name(os.fsdecode(found[2]))) + after

    return _DIRECTIVE.sub(replaced, text)


def _is_in(folder: str, name: bytes) -> bool:
    return os.path.isfile(os.path.join(folder, os.fsdecode(name)))


def _place(path: str) -> tuple[str, str]:
    """What a file includes depends on the folder that it is found in, so a link is not its target."""
    return os.path.realpath(os.path.dirname(path)), os.path.basename(path)


def _text_of(path: str) -> bytes:
    with suppress(OSError), open(path, "rb") as file:
        if b"\0" not in (start := file.read(_NUL_WITHIN)):
            return start + file.read(MAX_SOURCE_BYTES)
    return b""
