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
    def read_text(text, dtype="f8", column=None, encoding="utf-8", shape=()):
        (tmp_path / "t.csv").write_bytes(text.encode(encoding))
        return read_array(str(tmp_path / "t.csv"), column, np.dtype(dtype), "x", shape).tolist()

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
        "Rate,48000\nAuthor,Ann\n\nleft,right\n1.5,-2\n3,4000.25\n",
        "Measurements, May\n1,5;-2\n3;4.000,25\n",
        '2024 results\nleft,right\nV,mA\n1.5,-2\n3,"4,000.25"\n',
        "n,right\n,V\n1.5,-2\n#7,8\n3,4000.25\n",
        "1,5;-2\n3;4 000,25\n",
        "1.5;-2\n3;4'000.25\n",
        "1st,2nd\n1.5,\t-2\n3,\t4000.25\n",
        "A title of several words\n1.5 -2\n3 4000.25\n",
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
        ("Levels in May\n1,5\n2,5\n", "line 2, '1,5', may be several numbers or one"),
        ("1,5\n2,25\n", r"add a heading, or write .*t\.csv:all"),
        ("1,5\n2\n", "decimal comma"),
        ("level\n1 300\n2 400\n", "several numbers or one"),
        ("0,1,2\n0.5,1.5,2.5\n", r"headings that pandas makes up.*t\.csv:all"),
        ("0\n0.5\n1.0\n", "headings that pandas makes up"),
        ("a;b\n950;1\n1.300;2\n", "line 3, column 1 is '1.300', whose mark"),
        ("1.5;2\n2,5;3\n", "line 2, column 1 is '2,5'"),
        ("gain\n5mV\n20\n30\n", "line 2, column 1 is '5mV'"),
        ("gain\n$5\noops\n30\n", r"line 2, column 1 is '\$5'"),
        ("gain\n?\n30\n", "line 2"),
        ("5mV,3mV\n20,30\n", "line 1, column 1"),
        ("a,b\nn/a,n/a\n1,2\n", "line 2, column 1"),
        ("a,b\n1\n2,3\n4,5\n", "line 2 has 1"),
        ("1,,3\n4,,6\n", "line 1, column 2 is empty"),
        ("a,b\n1,5,2,5\n", "2 headings, but line 2 has 4 values"),
        (",a\n0,1\n1,2\nTotal,3\n", "line 4 is labelled 'Total'"),
        ("1.5,2\n3,4\nTotal,6\n", "line 3"),
        ("1.5,2,\n3,4,5\n6,7,\n", "line 2 has 3"),
        ("1e999\n", "too large for float64"),
        ("1\0", "is not text"),
    ],
)
def test_a_doubtful_table_is_refused_rather_than_misread(read, text, message):
    with pytest.raises(ky.ArgumentError, match=message):
        read(text)


@pytest.mark.parametrize("column", ["gain", "2"])
@pytest.mark.parametrize(
    "text",
    [
        "id,gain\n#1,5\nA2,20\n# a note,7\n#A3,1300.5\n#x,1,2\n",
        "id,gain\n#1,5\n#2,20\n#3,1300.5\n",
        "id,gain\n1,5\n#2,7\n3,20\n4,1300.5\n",
        'name,gain\na;b,5\nc|d\te,20\n5" disk,1300.5\n',
        "name,gain\na;1,5\nb;2,20\nc;3,1300.5\n",
        'name,gain\n"two\n# lines",5\n"big" one,20\nTotal Recall,"1,300.5"\n',
        "name;gain\nSmith, J;5\n1.5;20\nc;1.300,5\n",
        "name,gain,note\na,5\nb,20,late, but good\nc,1300.5,\n",
        "Gains, May\nname,gain\n,(dB)\na,5\nb,20\nc,1300.5\n,\n",
        "Gains,\nname,gain\nsum,5\nb,20\nsum,1300.5\n",
    ],
)
def test_text_in_other_columns_changes_nothing(read, text, column):
    assert read(text, column=column) == [5, 20, 1300.5]


@pytest.mark.parametrize("column", ["gain", "2"])
@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a,\nb,20\nc,30\n", "line 2"),
        ("a,oops\nb,20\nc,30\n", "line 2, column 2 is 'oops'"),
        ("a,5mV\nb,oops\nc,30\n", "line 2, column 2 is '5mV'"),
        ("a\nb,20\nc,30\n", "line 2"),
        ("a,5\nb,1,300.5\nc,30\n", "line 3 has 3"),
        ("a,5,5\nb,1,5\n", "line 2 has 3"),
        ('"a,5\nb,20\n"c,30\nd,40\n', "line 2 has a quote that is not closed"),
        ("a,5\nb,20\nGrand total:,25\n\n", "line 4 is labelled"),
    ],
)
def test_no_row_of_a_column_is_dropped_or_shifted(read, rows, message, column):
    with pytest.raises(ky.ArgumentError, match=message):
        read("name,gain\n" + rows, column=column)


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("1,5\n2,25\n", {"dtype": "i4"}, [[1, 5], [2, 25]]),
        ("1,5\n2,25\n", {"shape": [None, 2]}, [[1, 5], [2, 25]]),
        ("1,5\n2,25\n", {"shape": [2]}, [[1.5], [2.25]]),
        ("1,5\n2,25\n", {"column": "all"}, [[1, 5], [2, 25]]),
        ("level\n1,5\n2\n1.300,5\n", {}, [[1.5], [2], [1300.5]]),
        ("level in May\n1,5\n1 300,5\n", {"column": "level in May"}, [1.5, 1300.5]),
        ("a,b\n1,5\n2,25\n", {}, [[1, 5], [2, 25]]),
        ("0,1,2\n3,4,5\n", {"shape": [1, 3]}, [[3, 4, 5]]),
        ("0,1,2\n3,4,5\n", {"shape": [6]}, [[0, 1, 2], [3, 4, 5]]),
        ("0,1,2\n3,4,5\n", {"column": "all"}, [[0, 1, 2], [3, 4, 5]]),
        ("0,1,2\n", {}, [[0, 1, 2]]),
        ("0\n0.5\n1\n", {}, [[0], [0.5], [1]]),
        ("100,200,300\n", {}, [[100, 200, 300]]),
        ("100 200\n300 400\n", {}, [[100, 200], [300, 400]]),
        ("1.125;2.375\n3.500;4.250\n", {}, [[1.125, 2.375], [3.5, 4.25]]),
        ("1,200;3\n", {"dtype": "i4"}, [[1200, 3]]),
        ("some,all\n1,2\n", {"column": "all"}, [2]),
        ("2019,2020\n1,2\n", {"column": "2020"}, [2]),
    ],
)
def test_a_type_a_shape_or_a_heading_leaves_one_reading(read, text, options, expected):
    assert read(text, **options) == expected


def test_a_random_table_reads_whole_and_any_spoilt_cell_is_named(read):
    generator = random.Random(3)
    for _ in range(150):
        separator, width = generator.choice(",;\t|"), generator.randint(2, 4)
        table = [
            [generator.randint(-99999, 99999) / 4 for _ in range(width)]
            for _ in range(generator.randint(3, 6))
        ]
        marks = str.maketrans(",.", generator.choice([",.", ".,", " ,"]))
        style = generator.choice(["{:.2f}", '"{:,.2f}"'])
        labels = generator.choices(["a", "#4", "x y", '"p;q,r|s"', "5mV", "", "Größe"], k=len(table))
        cells = [[style.format(x).translate(marks if "," in style else {}) for x in row] for row in table]
        labels[-1], chosen = "last", generator.randrange(width)
        title = generator.choice([[], ["Results, May 5"], ["# by a script", ""]])

        def written(cells=cells, labels=labels, title=title, separator=separator, width=width):
            rows = [
                ["name", *"wxyz"[:width]],
                *([label, *row] for label, row in zip(labels, cells, strict=True)),
            ]
            return "\r\n".join([*title, *map(separator.join, rows)])

        column = generator.choice(["wxyz"[chosen], str(chosen + 2)])
        assert read(written(), column=column) == [row[chosen] for row in table], written()
        spoilt = generator.randrange(len(table))
        cells[spoilt][chosen] = generator.choice(["", "n/a", "12 V", "oops", "1..5"])
        with pytest.raises(ky.ArgumentError, match=rf"line {len(title) + spoilt + 2}\b"):
            read(written(), column=column)


def test_a_type_that_numpy_lacks_is_named(tmp_path):
    header = b'{"x":{"dtype":"F8_E5M2","shape":[1],"data_offsets":[0,1]}}'
    (tmp_path / "x.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + b"\0")
    with pytest.raises(ky.ArgumentError, match="F8_E5M2"):
        read_array(str(tmp_path / "x.safetensors"), None, None, "x")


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
