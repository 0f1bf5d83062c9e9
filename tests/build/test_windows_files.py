"""Sources and headers as Windows editors save them."""

import pytest

import kernyard as ky

HEADER = "/* größe */\n#define VALUE \\\n    7\ntypedef int number;\n"
SOURCE = '// für µs\n#include "sub/value.h"\nnumber f(void) { return VALUE; }\n'


def load(project, target, source, header):
    project.write("sub/value.h", header)
    return project.load(source, target=target)


@pytest.mark.parametrize("target", ["host", "cortex-m4"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "cp1252"])
def test_they_give_the_result_of_a_clean_file(project, target, encoding):
    source, header = (text.replace("\n", "\r\n").encode(encoding) for text in (SOURCE, HEADER))
    assert load(project, target, source, header).f() == 7


CAUSES = {
    "value.h is saved as UTF-16": (SOURCE, HEADER.encode("utf-16")),
    "kernels.c is saved as UTF-16": (SOURCE.encode("utf-16-le"), HEADER),
    "kernels.c is saved as UTF-32": (SOURCE.encode("utf-32"), HEADER),
    "has a backslash": (SOURCE.replace("sub/", "sub\\"), HEADER),
    "the case of a file's name counts": (SOURCE.replace("value.h", "Value.H"), HEADER),
    "line 5 of .*value.h has a Ctrl-Z": (SOURCE, HEADER + "\x1a"),
    "line 4 of .*kernels.c has a letter in an encoding like Windows-1252": (
        (SOURCE + "int größe;").encode("cp1252"),
        HEADER,
    ),
    "line 3 of .*kernels.c has a typographic dash": (SOURCE.replace("VALUE", "\u2013VALUE"), HEADER),
}


@pytest.mark.parametrize("target", ["host", "cortex-m4"])
@pytest.mark.parametrize("cause", CAUSES)
def test_or_the_first_line_of_the_error_names_the_cause(project, target, cause):
    with pytest.raises((ky.BuildError, ky.LoadError), match=f"^.*{cause}"):
        load(project, target, *CAUSES[cause])


def test_so_it_does_for_the_header_of_signatures(project):
    header = project.write("k.h", "int f(void);".encode("utf-16"))
    with pytest.raises(ky.BuildError, match=r"k\.h is saved as UTF-16"):
        project.load("int f(void) { return 1; }", signatures=header)
