"""Files as people save them."""

import gzip
import io
import json
import zipfile
from datetime import datetime

import openpyxl
import pyarrow
import pyarrow.ipc
import pyarrow.parquet
import pytest

from runtime.errors import InputError
from runtime.spec.sources import Columns, Reading
from runtime.tasks.mapping import read_tasks

ROWS = [{"question": "Où est Zoë, à Noël?", "answer": "007"}, {"question": 'Say "no";\r\nthen', "answer": "NA"}]
PAIRS = [(row["question"], row["answer"]) for row in ROWS]
BODY = '"Où est Zoë, à Noël?"{0}007{1}\n"Say ""no"";\r\nthen"{0}NA{1}\n'
CSV = "question,answer\n" + BODY.format(",", "")
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)
USER, REPLY = {"role": "user", "content": "1+1"}, {"role": "assistant", "content": "2"}
SYSTEM = {"role": "system", "content": "Be brief."}


@pytest.fixture
def read(tmp_path):
    def read(name, content, columns=None, **reading):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        read.notes = []
        choices = Columns(**columns or {}), Reading(**reading)
        return list(read_tasks(str(tmp_path / name), name, *choices, read.notes.append))

    return read


def pairs(tasks):
    return [(task.messages[-1]["content"], task.answer) for task in tasks]


def parquet(rows, **options):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), file := io.BytesIO(), **options)
    return file.getvalue()


def zipped(files):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return file.getvalue()


def workbook(change=lambda sheet: None, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    change(sheet)
    book.save(file := io.BytesIO())
    return file.getvalue()


FORMS = {
    "cp1252.csv": CSV.encode("cp1252"),
    "cp1252.jsonl": LINES.encode("cp1252"),
    "unicode-text.txt": ("question\tanswer\n" + BODY.format("\t", "")).encode("utf-16"),
    "no-mark.csv": CSV.encode("utf-16-be"),
    "wide.json": json.dumps(ROWS).encode("utf-32"),
    "declared.csv": "\ufeffsep=;\r\nquestion;answer\n" + BODY.format(";", ""),
    "titled.csv": "Week 3, part 1;\nExported;2025\n;\n Question ;ANSWER\n" + BODY.format(";", "") + ";\n;\n",
    "trailing.csv": "question,answer,,\n" + BODY.format(",", ",,"),
    "trailing-in-rows.csv": "question,answer\n" + BODY.format(",", ","),
    "trailing-in-header.csv": "question|answer|\n" + BODY.format("|", ""),
    "pretty.jsonl": "\n".join(json.dumps(row, indent=2) for row in ROWS),
    "list.jsonl": json.dumps(ROWS, indent=2).replace("\n", "\r"),
    "joined.jsonl": "\ufeff" + LINES.replace("\n", "\n\ufeff"),
    "own-data.jsonl": "\n".join(json.dumps({"data": [{"a": 1}], **row}) for row in ROWS),
    "wrapped.json": json.dumps({"data": ROWS, "version": 1}),
    "examples.json": json.dumps({"name": "x", "examples": ROWS}),
    "pandas.json": json.dumps({key: {str(n): row[key] for n, row in enumerate(ROWS)} for key in ROWS[0]}),
    "pandas-split.json": json.dumps({"columns": list(ROWS[0]), "index": [0, 1], "data": PAIRS}),
    "lines.csv": LINES,
    "table.json": CSV,
    "table.xls": CSV,
    "parquet.csv": parquet([row | {"__index_level_0__": 4} for row in ROWS]),
    "t.JSONL.GZ": gzip.compress(LINES.encode()),
    "gzipped.csv": gzip.compress(CSV.encode("utf-16")),
    "t.parquet.gz": gzip.compress(parquet(ROWS)),
    "t.zip": zipped({"mine/t.csv": CSV, "__MACOSX/mine/._t.csv": "x", "mine/.DS_Store": "x"}),
}


@pytest.mark.parametrize("name", FORMS)
def test_a_file_as_people_save_it_gives_the_same_tasks(read, name):
    assert pairs(read(name, FORMS[name])) == PAIRS


@pytest.mark.parametrize(
    ("text", "page"),
    [
        ("It costs £5", "cp1252"),
        ("Сколько будет два плюс два?", "cp1251"),
        ("太郎はりんごを三個持っています。花子から二個もらいました。全部でいくつですか。", "cp932"),
    ],
)
def test_a_code_page_is_found_and_named(read, text, page):
    tasks = read("t.csv", f"prompt\n{text}".encode(page))
    assert tasks[-1].messages[0]["content"] == text
    assert f"was read as {page}" in read.notes[0]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_a_first_accent_may_come_late(read, encoding):
    tasks = read("t.csv", ("prompt\n" + f"{'x' * 999}\n" * 200 + "It costs £5").encode(encoding))
    assert tasks[-1].messages[0]["content"] == "It costs £5"


def test_beyond_the_sample_utf_8_is_read_and_a_code_page_is_refused(read, monkeypatch):
    monkeypatch.setattr("runtime.tasks.formats.text.SAMPLE_BYTES", 10)
    text = "prompt\nplain words\nIt costs £5"
    assert pairs(read("t.csv", text))[-1] == ("It costs £5", None)
    with pytest.raises(InputError, match=r"line 3: the byte 0xa3 .* set 'encoding'"):
        read("t.csv", text.encode("cp1252"))


def test_damaged_utf_8_is_never_read_in_silence(read):
    content = "prompt\nZoë à\n".encode() + b"a\xff\n"
    read("t.csv", content)
    assert "It is not Unicode" in read.notes[0]
    with pytest.raises(InputError, match="line 3: the byte 0xff"):
        read("t.csv", content, encoding="utf-8")


def test_a_zero_byte_inside_a_file_does_not_make_it_utf_16(read):
    assert pairs(read("t.csv", "prompt\n\0é\n")) == [("\0é", None)]


def test_an_encoding_can_be_chosen(read):
    assert pairs(read("t.csv", CSV.encode("mac_roman"), encoding="MacRoman")) == PAIRS


def test_what_is_passed_over_is_said(read):
    assert len(read("t.csv", "My sums\nstory,result\na,1\nstory,result\nb,2\n", {"prompt": ["story"]})) == 2
    assert read.notes == [
        "t.csv: The header is on line 2. What stands above it was taken for a title.",
        "t.csv: Rows that repeat the header were passed over: 1.",
    ]


def test_a_value_with_a_usual_name_is_not_taken_for_the_header(read):
    with pytest.raises(InputError, match="choose the prompt from: word, kind"):
        read("t.csv", "word,kind\nproblem,noun\nrun,verb\n")


@pytest.mark.parametrize(
    ("written", "delimiter", "decimal", "expected"),
    [
        (
            ["1,234", "3,5", "-1.234,5", "12.000", "1\xa0234,5"],
            ";",
            None,
            ["1.234", "3.5", "-1234.5", "12000", "1234.5"],
        ),
        (["1,234", "3.5"], ";", None, None),
        (["1,2", "1,2,3"], ";", None, None),
        (["1.234", "12345678901234567890", "null", "01.02.2024"], ";", None, None),
        (["3,5"], ";", ".", None),
        (["3,5", "1,234"], "\t", None, None),
        (["1,234"], "\t", ",", ["1.234"]),
    ],
)
def test_decimal_commas(read, written, delimiter, decimal, expected):
    text = f"prompt{delimiter}answer\n" + "".join(f"1,5{delimiter}{answer}\n" for answer in written)
    assert pairs(read("t.csv", text, decimal=decimal)) == [("1,5", answer) for answer in expected or written]


def test_an_answer_that_a_spreadsheet_has_spoilt_is_pointed_out(read):
    read("t.csv", "prompt,answer\na,1\nb,1.23457E+17\n")
    assert "'1.23457E+17' on line 3" in read.notes[0]


def test_a_workbook_gives_what_its_cells_show(read):
    def change(sheet):
        sheet["D3"].number_format = "000"
        sheet.merge_cells("B3:B4")

    rows = [["Week 3"], [None, "Passage", "Question", "Answer"], [None, "Once.", "a_x000D_\nb", 7]]
    rows += [[None, None, "c", 0.1 + 0.2], [], [None, None, "d", datetime(2024, 3, 15)], [None, None, "e", "007"]]
    tasks = read("t.xlsx", workbook(change, Notes=[["Read me"]], Empty=[], Sums=rows))
    assert pairs(tasks) == [("Once.\na\r\nb", "007"), ("Once.\nc", 0.3), ("d", "2024-03-15"), ("e", "007")]
    assert "The sheet 'Sums' was read, and not 'Notes'" in read.notes[0]


def test_a_sheet_can_be_chosen(read):
    book = workbook(Train=[["prompt"], ["a"]], Test=[["prompt"], ["b"]])
    assert pairs(read("t.xlsx", book) + read("t.xlsx", book, sheet="test")) == [("a", None), ("b", None)]
    with pytest.raises(InputError, match=r"no sheet 'Tset'\. Did you mean 'Test'"):
        read("t.xlsx", book, sheet="Tset")


def share(*turns):
    return [{"from": who, "value": text} for who, text in turns]


LAYOUTS = {
    "ShareGPT": {"conversations": share(("system", "Be brief."), ("human", "1+1"), ("gpt", "2"))},
    "ShareGPT with a system column": {"system": "Be brief.", "conversations": share(("human", "1+1"), ("gpt", "2"))},
    "Alpaca": {"system": "Be brief.", "instruction": "1+1", "input": "", "output": "2"},
    "question and answer": {"System Prompt": "Be brief.", "Question": "1+1", "Final-Answer": "2", "system": "metric"},
    "TRL": {"prompt": [SYSTEM, USER], "completion": [REPLY]},
    "TRL with text": {"prompt": [SYSTEM, USER], "completion": "2"},
    "TRL preferences": {"prompt": "1+1", "chosen": [SYSTEM, USER, REPLY], "rejected": [SYSTEM, USER]},
    "TRL preferences alone": {"chosen": [SYSTEM, USER, REPLY], "rejected": [SYSTEM, USER]},
    "OpenAI parts": {
        "messages": [
            {"role": "developer", "content": "Be brief."},
            {"role": "User", "content": [{"type": "text", "text": "1+"}, {"type": "input_text", "text": "1"}]},
            REPLY,
        ]
    },
    "verl as JSON text": {"prompt": json.dumps([SYSTEM, USER]), "reward_model": '{"ground_truth": "2"}', "tools": ""},
    "verl through pandas": {"prompt": f"[{SYSTEM}\n {USER}]", "reward_model": "{'ground_truth': '2'}"},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_usual_layout_needs_no_mapping(read, layout):
    (task,) = read("t.jsonl", json.dumps(LAYOUTS[layout]))
    assert (task.messages, task.answer) == ([SYSTEM, USER], "2")


def test_a_dot_reaches_into_json_in_a_cell_and_text_that_is_json_stays_text(read):
    (task,) = read("t.csv", 'prompt,meta\n"[1, 2]","{""a"": ""[3]""}"\n', {"answer": "meta.a"})
    assert (pairs([task]), task.extra["meta"]) == ([("[1, 2]", "[3]")], '{"a": "[3]"}')


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (
            "t.csv",
            "prompt;answer\na;1\nb;1,234\n",
            r"line 3: the answer '1,234' may mean 1\.234 or 1234\. Set 'decimal'",
        ),
        ("t.csv", "prompt,answer\na,1\nb,c,\n", "line 3: 3 values under a header of 2"),
        ("t.csv", CSV.encode("utf-16")[:-1], "is not whole utf-16 text|line 4: the byte"),
        ("t.csv", 'prompt\n"[{""role"": ""user"", ""cont"\n', "line 2: this looks like a list of messages"),
        ("t.jsonl", '{"prompt": "a"}\r\n{"prompt": "b"\r\n{"prompt": "c"}', "line 2: not valid JSON .* on line 3"),
        ("t.jsonl", '{"prompt": "a", "prompt": "b"}', "line 1: the key 'prompt' is given twice"),
        ("t.jsonl", '{"prompt": "\\ud83d"}', "half of a character"),
        ("t.jsonl", '{"prompt": "a", "answer": Infinity}', "infinite"),
        ("t.jsonl", '{"prompt": "a", "\\u0000": 1}', "has a column named"),
        (
            "t.jsonl",
            '{"prompt": [{"role": "user", "content": [{"type": "image_url"}]}]}',
            "1 <image> marker for 0 images",
        ),
        ("t.jsonl", '{"prompt": "a",}', "line 1: not valid JSON: remove the comma"),
        ("t.json", "// mine\n[]", "line 1: JSON has no comments"),
        ("t.csv", f"```csv\n{CSV}```", "line 1: this is a code fence"),
        ("t.json", '[{"prompt": "a"}', "cut short"),
        ("t.json", '[{"prompt": "a"}]\n[{"prompt": "b"}]', "line 2: more follows the list"),
        ("t.jsonl.gz", gzip.compress(LINES.encode())[:-9], "cannot be unpacked"),
        ("t.parquet", "version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("t.parquet", parquet(ROWS)[:-20], "not a readable Parquet file"),
        ("t.xls", b"\xd0\xcf\x11\xe0\xa1\xb1", "Save it as .xlsx"),
        ("t.xlsx", zipped({"[Content_Types].xml": "<"}), "not a readable Excel workbook"),
        (
            "t.zip",
            zipped({"a.csv": CSV, "b.csv": "question,answer\nx,\n"}),
            r"t\.zip, b\.csv, line 2: 'answer' is empty",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 50 else "",
)
def test_a_broken_or_ambiguous_file_is_refused_with_its_place_and_cause(read, name, content, message):
    with pytest.raises(InputError, match=message):
        read(name, content)


def test_a_damaged_parquet_column_is_named(read):
    content = bytearray(parquet(ROWS))
    start = pyarrow.parquet.read_metadata(io.BytesIO(content)).row_group(0).column(1).dictionary_page_offset
    content[start : start + 12] = b"\xff" * 12
    with pytest.raises(InputError, match=r"t\.parquet, row 1 or soon after: the column 'answer' cannot be read"):
        read("t.parquet", bytes(content))
