"""Checks a remote target's spec and options, and turns them into the command that reaches a shell."""

from __future__ import annotations

import os
import re
import shlex
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass

from kernyard.build.processor import checked_cpu
from kernyard.errors import ArgumentError
from kernyard.runtime.kernel import checked_timeout

_LINK_SECONDS = 15.0
_LOGIN_SECONDS_AT_A_TERMINAL = 120.0  # somebody may be typing a password

# A ProxyCommand hands the user and the host to a shell, so these admit nothing that one reads.
_SSH = re.compile(
    r"ssh://(?:(?P<user>\w[\w.@+-]*)@)?"
    r"(?:(?P<name>\w[\w.+-]*)|\[(?P<address>[0-9A-Fa-f:.]+(?:%[\w.-]+)?)\])"
    r"(?::(?P<port>[0-9]{1,5}))?/?"
)
# What a config may ask for interactive logins, and what would disturb a byte stream.
_SSH_SETTINGS = ("RemoteCommand=none", "ClearAllForwardings=yes", "PermitLocalCommand=no")
# What would take the agent's shell or input away. OpenSSH has these from 8.7 on, and refused them before.
_NEWER_SSH_SETTINGS = ("SessionType=default", "StdinNull=no", "ForkAfterAuthentication=no")


@dataclass(frozen=True)
class Options:
    spec: str
    command: tuple[str, ...]  # starts a shell there, which reads its standard input
    is_cpu_native: bool
    confine: bool
    directory: str | None
    link_seconds: float
    login_seconds: float
    platform: str | None
    runner: tuple[str, ...]


def _checked_text(value: object, name: str) -> str:
    text = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(text, str) or "\0" in text:
        raise ArgumentError(f"{name} takes strings without NUL, not {value!r}")
    return text


def _checked_words(words: object, name: str) -> tuple[str, ...]:
    if isinstance(words, str | bytes) or not isinstance(words, Sequence):
        raise ArgumentError(f"{name} is {words!r}, but must be a list of arguments")
    return tuple(_checked_text(word, name) for word in words)


def _newer_settings() -> tuple[str, ...]:
    """Those that this machine's ssh knows. With -G it only prints its settings."""
    command = ["ssh", "-G", "-F", os.devnull, *(f"-o{each}" for each in _NEWER_SSH_SETTINGS), "localhost"]
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    except OSError:  # the link will say that ssh is missing
        return ()
    return () if done.returncode else _NEWER_SSH_SETTINGS


def _ssh_command(spec: str, ssh_options: Sequence[str]) -> tuple[str, ...]:
    match = _SSH.fullmatch(spec)
    if match is None or not 0 < int(match["port"] or 22) < 1 << 16:
        raise ArgumentError(
            f"{spec!r} is not of the form ssh://[USER@]HOST[:PORT]; put an IPv6 address in brackets, "
            "and give an unusual name an alias in ~/.ssh/config"
        )
    return (
        "ssh",
        *(("-l", match["user"]) if match["user"] else ()),
        *(("-p", match["port"]) if match["port"] else ()),
        *ssh_options,  # ssh takes the first value of a setting, so these win over those below
        *(f"-o{setting}" for setting in (*_SSH_SETTINGS, *_newer_settings())),
        *("-T", "-x", "--", match["name"] or match["address"]),
        "exec sh",  # means the same to every login shell
    )


def _exec_command(spec: str) -> tuple[str, ...]:
    try:
        words = shlex.split(_checked_text(spec, "a spec").removeprefix("exec:"))
    except ValueError as error:
        raise ArgumentError(f"cannot split {spec!r} into words: {str(error).lower()}") from None
    if not words:
        raise ArgumentError("exec: needs a command, as in 'exec:docker exec -i NAME'")
    return (*words, "sh")


def checked_options(
    spec: str,
    ssh_options: object,
    cpu: object,
    confine: object,
    directory: object,
    link_timeout: object,
    platform: object,
    runner: object,
) -> Options:
    extra = _checked_words(ssh_options, "ssh_options")
    if extra and spec.startswith("exec:"):
        raise ArgumentError(f"ssh_options is for ssh:// targets; put the arguments into {spec!r} itself")
    if confine is not None and not isinstance(confine, bool):
        raise ArgumentError(f"confine is {confine!r}, but must be True or False")
    try:
        seconds = _LINK_SECONDS if link_timeout is None else checked_timeout(link_timeout) or 1e9
    except ArgumentError as error:
        raise ArgumentError(f"link_{error}") from None
    may_prompt = link_timeout is None and sys.__stdin__ is not None and os.isatty(0)
    return Options(
        spec,
        _exec_command(spec) if spec.startswith("exec:") else _ssh_command(spec, extra),
        checked_cpu(cpu),
        confine is not False,
        None if directory is None else _checked_text(directory, "directory"),
        seconds,
        _LOGIN_SECONDS_AT_A_TERMINAL if may_prompt else seconds,
        None if platform is None else _checked_text(platform, "platform"),
        _checked_words(runner, "runner"),
    )
