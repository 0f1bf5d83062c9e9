import random

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

import kernyard as ky
from kernyard.checking.array_files import read_array, write_array

TABLE = [[1.5, -2.0], [3.0, 4000.25]]


@pytest.fixture
def read(tmp_path):
    def read_text(text, dtype="f8", column=None, encoding="utf-8"):
        (tmp_path / "t.csv").write_bytes(text.encode(encoding))
        return read_array(str(tmp_path / "t.csv"), column, np.dtype(dtype), "x").tolist()

    return read_text


@pytest.mark.parametrize(
    "text",
    [
        "1.5,-2\n3,4000.25",
        "\ufeff1.5,-2\r\n3,4000.25\r\n\r\n",
        "1.5, -2,\r3, 4000.25,\r",
        "1.5\t-2\n3\t4000.25\n",
        "  1.5    -2\n  3   4.00025e3\n",
        "1,5;-2\n3;4000,25\n",
        '"1,5","-2"\n"3","4000,25"\n',
        "sep=|\n1.5|\N{MINUS SIGN}2\n3|4000.25\n",
        "# made by a script; version 2\nleft,right\n1.5,-2\n,\n3,4000.25\n",
        "Measurements, May\n\nleft channel,right channel\n1.5,-2\n3,4000.25\n",
        ",0,1\n0,1.5,-2\n1,3,4000.25\n",
        '"","a","b"\n"1",1.5,-2\n"2",3,4000.25\n',
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(read, text):
    assert read(text) == TABLE


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_a_column_is_chosen_by_heading_or_number(read, encoding):
    text = "name\tGröße\nfirst\t1.5\nsecond\t3\n"
    assert read(text, column="größe", encoding=encoding) == [1.5, 3]
    assert read(text, column="2", encoding=encoding) == [1.5, 3]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no row of numbers"),
        ("1,2\n3\n", "line 1 has 2 values, but line 2 has 1"),
        ("1,x\n3,4\n", "line 1, column 2 is 'x'"),
        ("x,2\n3,4\n", "line 1, column 1 is 'x'"),
        ("1,,2\n3,4,5\n", "line 1, column 2 is empty"),
        ('1\n""\n2\n', "line 2, column 1 is empty"),
        ("#DIV/0!\n2\n", "line 1, column 1 is '#DIV/0!'"),
        ("1.5 kHz\n2\n", "line 1, column 1 is '1.5 kHz'"),
        ("1\n(2)\n", r"'\(2\)', which is not a number"),
        ("a,b,c\n1,2,\n3,4,\n", "the column c has no values"),
        ("name,x\nfirst,1\nsecond,2\n", "t.csv:HEADING"),
        ("1,200;3\n", "decimals or thousands"),
        ("level\n1,5\n2,5\n", "two numbers, or one with a decimal comma"),
        ("1e999\n", "too large for float64"),
        ("1\0", "is not text"),
    ],
)
def test_a_doubtful_table_is_refused_rather_than_misread(read, text, message):
    with pytest.raises(ky.ArgumentError, match=message):
        read(text)


@pytest.mark.parametrize("dtype", ["i1", "u2", "i8", "u8", "f2", "f4", "f8", "c16"])
def test_any_values_survive_being_written_as_text(read, dtype):
    generator = np.random.default_rng(1)
    values = np.frombuffer(generator.bytes(64 * np.dtype(dtype).itemsize), dtype)
    rows = np.where(np.isfinite(values), values, values.dtype.type(0)).reshape(16, 4).tolist()
    assert read("\n".join(",".join(map(repr, row)) for row in rows), dtype) == rows


def test_arbitrary_text_gives_an_array_or_an_argument_error(read):
    generator = random.Random(2)
    pieces = [
        "1",
        "2.5",
        "e",
        "-",
        ",",
        ",",
        ";",
        "\t",
        " ",
        "\n",
        "\n",
        '"',
        "x",
        "#",
        "0x",
        "j",
        "nan",
        "\r",
    ]
    refused = 0
    for _ in range(600):
        try:
            read(
                "".join(generator.choices(pieces, k=generator.randrange(10))), generator.choice(["f4", "i2"])
            )
        except ky.ArgumentError:
            refused += 1
    assert 0 < refused < 600


def test_bfloat16_is_read_from_every_kind_of_file(tmp_path, read):
    values = np.array([1.5, -256], ml_dtypes.bfloat16)
    write_array(str(tmp_path / "x.npy"), values)
    save_file({"x": values}, tmp_path / "x.safetensors")
    values.tofile(tmp_path / "x.bin")
    for name in ("x.npy", "x.safetensors", "x.bin"):
        array = read_array(str(tmp_path / name), None, values.dtype, "x")
        assert (array.dtype, array.tolist()) == (values.dtype, [1.5, -256])
    assert read("1.5,-256", values.dtype) == [[1.5, -256]]
