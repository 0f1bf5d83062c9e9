"""Finds Intel's SGX SDK and the device, and builds with the SDK what every enclave needs."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace

from kernyard.build import cache
from kernyard.build.entries import cached
from kernyard.build.toolchain import Toolchain, native_toolchain
from kernyard.errors import BuildError, TargetError
from kernyard.targets.agent.program import SUPERVISOR_AND_WORKER, build_agent

SOURCES = os.path.join(cache.NATIVE, "sgx")
DEVICES = ("/dev/sgx_enclave", "/dev/sgx/enclave")
_PARTS = ("bin/x64/sgx_sign", "bin/x64/sgx_edger8r", "include/tlibc", "lib64/libsgx_trts.a")
_HOW_TO_GET_SDK = (
    "install Intel's SGX SDK for Linux (github.com/intel/confidential-computing.sgx.sdk), and "
    "`source` the file `environment` in its directory, which sets SGX_SDK"
)
_ENCLAVE_FLAGS = (
    "-nostdinc", "-ffunction-sections", "-fdata-sections", "-fstack-protector-strong", "-U_FORTIFY_SOURCE",
    "-fstack-clash-protection",  # or a large frame could step over the stack's guard
    "-mno-tls-direct-seg-refs",  # simulation cannot move the segment, only the pointer in it
)  # fmt: skip
_WITHOUT_CXX_RUNTIME = ("-nostdinc++", "-fno-exceptions", "-fno-rtti", "-fno-threadsafe-statics")


@dataclass(frozen=True)
class Sdk:
    root: str

    def path(self, name: str) -> str:
        return os.path.join(self.root, name)

    @property
    def identity(self) -> object:
        return self.root, [cache.fingerprint(self.path(part)) for part in _PARTS]

    def toolchain(self) -> Toolchain:
        """The native compiler, with the SDK's C library in place of the system's."""
        native = _compiler()
        headers = (os.path.join(SOURCES, "include"), self.path("include/tlibc"), self.path("include"))
        intrinsics = native.ask("-print-file-name=include")
        search = [word for path in (*headers, intrinsics) for word in ("-isystem", path)]
        cxx = native.cxx and (*native.cxx, *_WITHOUT_CXX_RUNTIME, "-isystem", self.path("include/libcxx"))
        flags = (*native.flags, *_ENCLAVE_FLAGS, *search)
        return replace(native, cxx=cxx, flags=flags, is_native=False, fallback=None, directories=(self.root,))

    def bridges(self) -> str:
        """The directory of the C files that the SDK generates from boundary.edl."""

        def make(directory: str, _: object) -> None:
            places = "--trusted-dir", directory, "--untrusted-dir", directory
            run_tool([self.path("bin/x64/sgx_edger8r"), *places, os.path.join(SOURCES, "boundary.edl")])

        return cached(("bridges", self.identity), make)

    def agent(self, is_simulated: bool) -> str:
        bridges = self.bridges()
        sources = [name for name in SUPERVISOR_AND_WORKER if name.startswith("agent/")]
        sources += ["agent/main.c", "sgx/host.c", "sgx/crashes.c", os.path.join(bridges, "boundary_u.c")]
        flags = [f"-DKY_SIMULATION={int(is_simulated)}", "-I", bridges, *self.host_flags(is_simulated)]
        return build_agent(replace(_compiler(), directories=(self.root,)), sources, flags)

    def host_flags(self, is_simulated: bool) -> list[str]:
        """For compiling and linking a program that hosts enclaves."""
        flags = ["-isystem", self.path("include"), "-L", self.path("lib64")]
        if not is_simulated:  # that libsgx_urts is only there to link against; the system has the real one
            return [*flags, "-lsgx_urts"]
        search = "-Wl,--disable-new-dtags", "-Xlinker", f"-rpath={self.path('sdk_libs')}"
        return [*flags, "-lsgx_urts_sim", *search]

    def enclave_flags(self, is_simulated: bool, libraries: Sequence[str] = ()) -> list[str]:
        """For linking an enclave. They follow its objects."""
        suffix = "_sim" if is_simulated else ""
        return [
            "-nostdlib", "-L", self.path("lib64"), "-Wl,-Bstatic",
            "-Wl,--whole-archive", f"-lsgx_trts{suffix}", "-Wl,--no-whole-archive",
            "-Wl,--start-group", *libraries, "-lsgx_tstdc", "-lsgx_tcxx", "-lsgx_tcrypto",
            f"-lsgx_tservice{suffix}", "-lgcc", "-Wl,--end-group",
            "-Wl,-pie,-eenclave_entry,-Bsymbolic,--no-undefined,--export-dynamic,--defsym,__ImageBase=0",
            "-Wl,-z,relro,-z,now,-z,noexecstack,--gc-sections",
            "-Wl,--build-id=none",  # it is a hash of the paths in the debug information too
            "-Xlinker", f"--version-script={os.path.join(SOURCES, 'enclave.lds')}",
        ]  # fmt: skip


def _compiler() -> Toolchain:
    native = native_toolchain()
    if native.is_zig:
        raise TargetError("enclaves are built with the system's compiler and linker; install gcc, or set CC")
    return native


def run_tool(command: Sequence[str]) -> bytes:
    """Returns its standard output. Raises BuildError with all that it said."""
    import subprocess  # not needed to load from the cache

    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, start_new_session=True, check=False
        )
    except OSError as error:
        raise BuildError(f"cannot run {command[0]}: {error.strerror}") from error
    if done.returncode != 0:
        said = (done.stderr or done.stdout).decode(errors="replace").strip()
        cache.require_room(said)
        raise BuildError(f"{os.path.basename(command[0])} failed: {said}")
    return done.stdout


def find_sdk() -> Sdk:
    if os.uname().machine != "x86_64":
        raise TargetError(f"SGX and its simulation need an x86-64 machine, not {os.uname().machine}")
    if not (root := os.environ.get("SGX_SDK")):
        raise TargetError(f"SGX_SDK is not set; {_HOW_TO_GET_SDK}")
    sdk = Sdk(os.path.abspath(root))
    for part in _PARTS:
        if not os.path.exists(sdk.path(part)):
            raise TargetError(f"SGX_SDK is {root}, which has no {part}; {_HOW_TO_GET_SDK}")
    return sdk


def _hardware_problem() -> str | None:
    from ctypes.util import find_library

    device = next(filter(os.path.exists, DEVICES), None)
    if device is None:
        return (
            f"there is no {DEVICES[0]}; it takes a processor with SGX, SGX enabled in the firmware, and "
            "Linux 5.11 or later (in a container, pass the device in); "
            "sgx:sim runs without, but protects nothing"
        )
    if not os.access(device, os.R_OK | os.W_OK):
        return f"this user may not open {device}; join the group that owns it (usually sgx), and log in again"
    if find_library("sgx_urts") is None:
        return "Intel's SGX runtime is missing; install the package libsgx-urts of its platform software"
    return None


def require(is_simulated: bool) -> Sdk:
    """Raises a TargetError that names all that is missing."""
    problem = None if is_simulated else _hardware_problem()
    try:
        sdk = find_sdk()
    except TargetError as error:
        raise TargetError(f"{error}. Also, {problem}" if problem else str(error)) from None
    if problem:
        raise TargetError(problem)
    return sdk
