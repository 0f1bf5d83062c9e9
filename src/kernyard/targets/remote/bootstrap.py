"""Turns a shell at the other end of a link into an agent; see native/remote/bootstrap.sh."""

from __future__ import annotations

import hashlib
import os
import shlex
from collections import defaultdict
from typing import NamedTuple

from kernyard.build import cache
from kernyard.build.entries import progress
from kernyard.errors import TargetError
from kernyard.targets.agent.program import SHARED_IMAGES, SUPERVISOR_AND_WORKER, build_agent
from kernyard.targets.remote.link import Link
from kernyard.targets.remote.options import Options
from kernyard.targets.remote.platforms import Platform, find_platform, named_platform

_OWN_SOURCES = (*(f"remote/{name}.c" for name in ("main", "relay", "store", "wire")), "intercept/sha256.c")
AGENT_SOURCES = (*_OWN_SOURCES, *SUPERVISOR_AND_WORKER, *SHARED_IMAGES)
_DEFAULT_PLACES = range(1, 5)  # of ky_enter
_MOST_FACTS = 100
_SLOWEST_BYTES_PER_SECOND = 10_000


class Site(NamedTuple):
    """Where an agent is running."""

    platform: Platform
    directory: str
    cpu_flags: frozenset[str]  # of /proc/cpuinfo, on x86-64


def _call(*words: object) -> bytes:
    return os.fsencode(shlex.join(map(str, words)) + "\n")


def _script() -> bytes:
    with open(os.path.join(cache.NATIVE, "remote", "bootstrap.sh"), "rb") as file:
        return b"".join(line.lstrip(b" ") for line in file if not line.lstrip().startswith(b"#"))


def _probe(link: Link, options: Options) -> dict[str, list[str]]:
    facts: dict[str, list[str]] = defaultdict(list)
    word, rest = link.ask(_script() + _call("ky_probe"), options.login_seconds)
    for _ in range(_MOST_FACTS):
        if word == "done":
            return facts
        facts[word].append(rest)
        word, rest = link.ask(b"", options.link_seconds)
    raise link.failure("its shell does not answer as one should", is_cut=False)


def _serve(link: Link, options: Options, agent: bytes) -> str | None:
    """Starts the agent in the shell's directory, or says why that cannot be done."""
    digest, seconds = hashlib.sha256(agent).hexdigest(), options.link_seconds
    serve = _call("ky_serve", digest, *options.runner)
    if link.ask(serve, seconds)[0] == "serving":
        return None
    link.ask(_call("ky_receive", len(agent), digest, os.urandom(8).hex(), *options.runner), seconds)
    with progress.get()(f"sending the agent to {options.spec}"):
        word, problem = link.ask(agent, seconds + len(agent) / _SLOWEST_BYTES_PER_SECOND)
    if word == "stored" and link.ask(serve, seconds)[0] == "serving":
        return None
    if "Permission denied" in problem:
        return "programs may not run from there (is it mounted noexec?)"
    return problem or "the agent does not run"


def start_agent(link: Link, options: Options) -> Site:
    """Raises TargetError. After it, the link carries packets."""
    named = named_platform(options.platform) if options.platform else None
    facts = _probe(link, options)
    platform = named or find_platform(options.spec, facts)
    with open(build_agent(platform.toolchain(), AGENT_SOURCES), "rb") as file:
        agent = file.read()
    problems = []
    for place in _DEFAULT_PLACES if options.directory is None else [0]:
        word, text = link.ask(_call("ky_enter", options.directory or ".", place), options.link_seconds)
        if word != "entered":
            problems.append(text)
        elif problem := _serve(link, options, agent):
            problems.append(f"{text}: {problem}")
        else:
            return Site(platform, text, frozenset(" ".join(facts["features"]).split()))
    raise TargetError(
        f"{options.spec}: cannot keep and run the agent; name a place for it with directory="
        + "".join(f"\n  {problem}" for problem in problems)
    )
