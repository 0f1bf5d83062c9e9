"""Builds what the emulator runs, through the cache: a module's tables, and its code with the runtime."""

from __future__ import annotations

import hashlib
import os
import pickle
from pathlib import Path
from typing import TYPE_CHECKING

from kernyard.build import cache
from kernyard.build.entries import cached
from kernyard.build.image import Image
from kernyard.build.pipeline import build
from kernyard.build.processor import local_toolchain
from kernyard.build.request import make_request
from kernyard.build.shared import SharedLinker
from kernyard.build.toolchain import Toolchain, in_parallel, native_toolchain
from kernyard.targets.cuda.sim.tables import TranslatedModule

if TYPE_CHECKING:
    from kernyard.build.watched import Watched

FOLDER = os.path.join(cache.NATIVE, "cuda", "sim")
_TABLES = "tables.pickle"

# The files of the runtime; see its absent.c.
_ALWAYS = "memory globals warps marks launch watching lanes pages counters absent".split()
_FOR_SHARED_MEMORY = ("races", "order")
_FOR_ACTIONS = {
    "barrier": ("barriers",),
    **dict.fromkeys(("collective", "aligned"), ("collectives", "barriers")),
    "load_matrix": ("copies", "collectives", "barriers"),
    **dict.fromkeys(("copy", "commit_copies", "await_copies"), ("copies",)),
    **dict.fromkeys(("atomic", "fence"), ("atomics",)),
    **dict.fromkeys(("print", "fail_assertion"), ("print",)),
}
_SELDOM_RUN = ("print.c", "counters.c", "pages.c", "absent.c", "launch.c", "marks.c")
# PTX says where a product is fused, and has neither errno nor traps, which would keep loops from vectors.
_ARITHMETIC = ("-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math")
_FOR_GCC = ("-fpeel-loops", "--param=vect-epilogues-nomask=0")


def compile_part(toolchain: Toolchain, source: str, *flags: str) -> str:
    """The object of a file of the runtime, or of generated code. A first kernel waits for several."""
    speed = [
        "-O1" if source.endswith(_SELDOM_RUN) else "-O2",
        "-ftree-vectorize",
        *_FOR_GCC * toolchain.is_gcc,
    ]
    speed += ["-mprefer-vector-width=512"] * (toolchain.machine == "x86_64")
    lean = "-g0", "-fno-asynchronous-unwind-tables", "-fno-stack-protector"
    return toolchain.compile_support(
        source, ["-std=gnu11", "-fno-strict-aliasing", *speed, *lean, *_ARITHMETIC, *flags]
    )


def _runtime_files(module: TranslatedModule) -> list[str]:
    names = [
        *_ALWAYS,
        *(x for action, needed in _FOR_ACTIONS.items() if action in module.actions for x in needed),
    ]
    if any(entry.shared for entry in module.entries.values()):
        names += _FOR_SHARED_MEMORY
    return [os.path.join(FOLDER, f"{name}.c") for name in dict.fromkeys(names)]


def image_of(module: TranslatedModule) -> Image:
    """For a sandbox on this machine."""
    toolchain, generated = local_toolchain(is_cpu_native=True), cache.store(module.code.encode(), ".c")
    jobs = [(generated, "-w"), *((source,) for source in _runtime_files(module))]
    objects = in_parallel(lambda job: compile_part(toolchain, *job), jobs)
    request = make_request(objects, signatures=os.path.join(FOLDER, "launch.h"))
    return build(request, native_toolchain(), SharedLinker())


def translated(text: str, label: str) -> TranslatedModule:
    """A hit imports no translator."""

    def make(directory: str, watched: Watched) -> None:
        from kernyard.targets.cuda.sim.translation import translate

        Path(directory, _TABLES).write_bytes(pickle.dumps(translate(text, label)))

    key = "translated PTX", hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()
    module = pickle.loads(Path(cached(key, make, label, is_own=True), _TABLES).read_bytes())
    assert isinstance(module, TranslatedModule)
    return module
