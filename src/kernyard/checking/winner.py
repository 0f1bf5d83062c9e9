"""The variant that won, as a file that `load` and `swap` take. A file that could not hold it is refused."""

from __future__ import annotations

import hashlib
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from kernyard.build.image import FIRST_OBJECT
from kernyard.build.includes import with_names_replaced
from kernyard.build.languages import LANGUAGES, suffix_of_text
from kernyard.captures.stored import C
from kernyard.checking.candidates import Bundle
from kernyard.checking.dispatch import run_one
from kernyard.checking.examine import Job
from kernyard.checking.target import task_target
from kernyard.errors import ArgumentError
from kernyard.files import write_whole
from kernyard.runtime.backend import Traits
from kernyard.verdicts.replacements import Replacement

_LEAVES_CODE_ALONE = r"-W(?![alp],).*|-w|-g.*|-pedantic.*|-L.+"


def _macro_flags(flags: Sequence[str]) -> tuple[list[str], list[str]]:
    """Those that are -D and -U, each as one word; and the others that change the code."""
    macros, others, words = [], [], iter(flags)
    for word in words:
        if word.startswith(("-D", "-U")):
            macros.append(word if word[2:] else word + next(words, ""))
        elif not re.fullmatch(_LEAVES_CODE_ALONE, word):
            others.append(word)
    return macros, others


def _lost_flags(base: Replacement, flag_sets: Sequence[Sequence[str]]) -> list[str]:
    """Those that no source can hold. As before tuning, a source needs its headers and libraries."""
    common = [flag for flag in base.options.get("flags") or () if not re.match("-[Il].", flag)]
    return [flag for flags in (common, *flag_sets) for flag in _macro_flags(flags)[1]]


def _is_script(base: Replacement) -> bool:
    return not isinstance(file := base.files[0], bytes) and os.fspath(file).endswith(".py")


def default_output(base: Replacement, flag_sets: Sequence[Sequence[str]], traits: Traits) -> str | None:
    """In the current directory. None if no one file can hold the winner."""
    if len(base.files) != 1 or isinstance(base.files[0], bytes) or _is_script(base):
        return None
    stem, suffix = os.path.splitext(os.path.basename(base.files[0]))
    if traits.language == C and (flag_sets or base.options.get("flags")):
        return f"{stem}.tuned.o"
    return None if _lost_flags(base, flag_sets) else f"{stem}.tuned{suffix}"


def check_output(base: Replacement, flag_sets: Sequence[Sequence[str]], traits: Traits, path: str) -> None:
    """Before the search, which may be long."""
    if _is_script(base):
        raise ArgumentError("a winner in Triton has no file; pass its variant's values to the call")
    has_objects = traits.language == C  # an accelerator's driver compiles at each load
    if len(base.files) != 1:
        raise ArgumentError("a winner can be written only for a candidate that is one file")
    if isinstance(file := base.files[0], bytes):
        own = suffix_of_text(file) if has_objects else traits.suffixes[0]
    else:
        own = os.path.splitext(file)[1]
    if (suffix := os.path.splitext(path)[1]) == ".o" and has_objects:
        return
    is_stream = os.path.islink(path) or (os.path.exists(path) and not os.path.isfile(path))
    if LANGUAGES.get(suffix, suffix) != LANGUAGES.get(own, own) and (suffix in LANGUAGES or not is_stream):
        also = ", or in .o to keep its flags too" * has_objects
        raise ArgumentError(f"the winner's file {path} must end in {own}{also}")
    if lost := _lost_flags(base, flag_sets):
        advice = (
            "write a .o file" if has_objects else "write none, and pass the winner's flags with the source"
        )
        raise ArgumentError(f"{path} could not keep flags such as {lost[0]}, since it is a source; {advice}")


def _stamp(contents: bytes) -> bytes:
    """It ends the winner's file. C takes it for a comment, and linkers ignore what follows an object."""
    return f"\n/* SHA-256 of all before this line: {hashlib.sha256(contents).hexdigest()} */\n".encode()


def require_unedited(path: str) -> None:
    """For a file that the user did not name: only what `tune` wrote may be replaced."""
    with suppress(FileNotFoundError), open(path, "rb") as file:
        data = file.read()
        if not data.endswith(_stamp(data[: -len(_stamp(b""))])):
            raise ArgumentError(
                f"{path} is not as tune wrote it, so it is kept; name the winner's file with -o, "
                f"which may be -o {shlex.quote(path)}"
            )


def write_winner(path: str, is_default: bool, executor: Executor, job: Job, bundle: Bundle) -> None:
    if path.endswith(".o"):
        contents = run_one(executor, _object_of, job, bundle)
    else:
        contents = _source_of(bundle, os.path.dirname(os.path.abspath(path)))
    if is_default:  # the search may have been long
        require_unedited(path)
    write_whole(path, contents + _stamp(contents))


def _object_of(job: Job, bundle: Bundle) -> bytes:
    """A task. The object is the target's own, so it has that target's processor and flags."""
    keeping = replace(bundle, request=replace(bundle.request, keeps_object=True))
    with task_target(job.setup, job.timeout) as opened:
        try:
            return Path(opened.build(keeping, job.signature).image.path(FIRST_OBJECT)).read_bytes()
        except FileNotFoundError:
            raise ArgumentError(f"{job.setup.spec} makes no objects; write the winner as a source") from None


def _source_of(bundle: Bundle, directory: str) -> bytes:
    """With the macros in front, and its headers named from `directory`."""
    request = bundle.request
    macros = [*(f"-D{macro}" for macro in request.define), *_macro_flags(request.flags)[0]]
    head = os.fsencode("\n".join(["/* Tuned by kernyard. */", *_directives(macros), "\n"]))
    if isinstance(file := request.files[0], bytes):
        return head + file.removeprefix(b"\xef\xbb\xbf")

    def moved(name: str) -> str:
        paths = (os.path.normpath(os.path.join(x, name)) for x in (os.path.dirname(file), *request.include))
        return next((os.path.relpath(path, directory) for path in paths if path in bundle.contents), name)

    return head + with_names_replaced(bundle.contents[file].removeprefix(b"\xef\xbb\xbf"), moved)


def _directives(flags: Sequence[str]) -> Iterator[str]:
    defined = set()
    for flag in flags:
        head, equals, value = flag[2:].partition("\n")[0].partition("=")
        name = head.partition("(")[0]
        if flag.startswith("-U") or name in defined:
            yield f"#undef {name}"
        if flag.startswith("-D"):
            defined.add(name)
            yield f"#define {head} {value if equals else 1}" + " /**/" * value.rstrip().endswith("\\")
