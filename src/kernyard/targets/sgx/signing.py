"""Signs enclaves."""

from __future__ import annotations

import os
import shlex
import shutil
import tempfile
from contextlib import suppress

from kernyard.errors import BuildError
from kernyard.targets.sgx.options import EnclaveOptions
from kernyard.targets.sgx.sdk import Sdk, run_tool

_HOW_TO_MAKE_KEY = "openssl genrsa -3 -out key.pem 3072"


def data_folder() -> str:
    """For what must outlast the cache."""
    data = os.environ.get("XDG_DATA_HOME") or os.path.expanduser("~/.local/share")
    return os.path.join(os.path.abspath(data), "kernyard")


def development_key() -> str:
    """The path of this user's key, made on first use."""
    path = os.path.join(directory := data_folder(), "sgx-development-key.pem")
    try:
        if not os.path.exists(path):
            _generate_key(directory, path)
        is_private = not os.stat(path).st_mode & 0o077
    except OSError as error:
        raise BuildError(
            f"cannot keep a development key in {directory}: {error.strerror}; pass key="
        ) from error
    if not is_private:
        raise BuildError(
            f"others can read the development key; make it yours alone with `chmod 600 {shlex.quote(path)}`"
        )
    return path


def _generate_key(directory: str, path: str) -> None:
    if shutil.which("openssl") is None:
        raise BuildError("making a development key needs the program openssl; install it, or pass key=")
    key = run_tool(["openssl", "genrsa", "-3", "3072"])
    os.makedirs(directory, mode=0o700, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=directory) as file:  # which only its owner can read
        file.write(key)
        file.flush()
        os.fsync(file.fileno())
        with suppress(FileExistsError):  # another process was first, and may have signed with its key
            os.link(file.name, path)


def sign(sdk: Sdk, options: EnclaveOptions, key: str, unsigned: str, output: str, is_bound: bool) -> None:
    """If `is_bound`, a thread keeps its slot. Otherwise it has one only while it is inside, and the SDK
    resets its thread-local variables at each entry.
    """
    settings = {
        "ProdID": options.product or 0,
        "ISVSVN": options.version or 0,
        "HeapMaxSize": options.heap,
        "StackMaxSize": options.stack,
        "TCSNum": options.slots + is_bound,  # one is for whichever thread closes it
        "TCSPolicy": int(not is_bound),
        "DisableDebug": int(not options.is_debug),
        "MiscSelect": 0,
        "MiscMask": 0xFFFFFFFF,
    }
    elements = "".join(f"<{name}>{value:#x}</{name}>" for name, value in settings.items())
    with open(configuration := unsigned + ".xml", "w", encoding="ascii") as file:
        file.write(f"<EnclaveConfiguration>{elements}</EnclaveConfiguration>")
    files = "-key", key, "-enclave", unsigned, "-config", configuration, "-out", output
    try:
        run_tool([sdk.path("bin/x64/sgx_sign"), "sign", *files])
    except BuildError as error:
        if "key" not in str(error).lower():
            raise
        raise BuildError(
            f"cannot sign with {key}: it must be an unencrypted RSA key of 3072 bits with exponent 3, "
            f"as from `{_HOW_TO_MAKE_KEY}` ({' '.join(str(error).split())})"
        ) from None
