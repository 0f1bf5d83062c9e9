import os

import pytest

from kernyard.build.includes import inputs_of, with_names_replaced
from kernyard.build.request import make_request

NAMING = {
    "a header's header": ('#include "a.h"', {}, ["a.h", "sub/b.h"]),
    "either branch": (
        '#if X\n#include <c.h>\n#else\n # include "sub/b.h"\n#endif',
        {},
        ["inc/c.h", "sub/b.h"],
    ),
    "a test": ('#if __has_include("sub/b.h")\n#endif', {}, ["sub/b.h"]),
    "embed": ('char w[] = {\n#embed "w.bin"\n};', {}, ["w.bin"]),
    "incbin": (r'asm(".incbin \"w.bin\"\n"); char *log = "out.txt";', {}, ["w.bin"]),
    "incbin by a macro": ('#define I(f) asm(".incbin \\"" f "\\"\\n")\nI("w.bin");', {}, ["w.bin"]),
    "a name from define=": ("#include NAME", {"define": {"NAME": '"sub/b.h"'}}, ["sub/b.h"]),
    "signatures=": ("", {"signatures": "#include <c.h>"}, ["inc/c.h"]),
    "a response file": ("#include <b.h>", {"flags": ["@more"]}, ["more", "sub/b.h", "w.bin"]),
    "a library": ("", {"flags": ["-Linc", "-lz"]}, ["inc/libz.a"]),
}


@pytest.mark.parametrize("case", NAMING)
def test_the_inputs_of_a_build_are_known_before_it(project, monkeypatch, case):
    source, options, expected = NAMING[case]
    monkeypatch.chdir(project.directory)
    files = {"k.c": source, "a.h": '#include "sub/b.h"\n#include "./a.h"', "more": "-I sub -Wl,-T,'w.bin'"}
    for name in (*files, "sub/b.h", "inc/c.h", "inc/libz.a", "w.bin", "out.txt"):
        project.write(name, files.get(name, ""))
    found = inputs_of(make_request("k.c", include=["inc"], **options))
    assert set(map(os.path.relpath, found)) == {"k.c", *expected}


def test_only_names_that_are_sought_beside_the_source_are_replaced():
    text = b'#if __has_include("%s")\n# include "%s"\n#include <a.h>\n.incbin "a.h"\nputs("a.h");'
    assert with_names_replaced(text % (b"a.h", b"b.h"), "up/{}".format) == text % (b"up/a.h", b"up/b.h")
