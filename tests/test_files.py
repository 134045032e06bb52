"""`.env`, JSON and CSV files give the same values in every Unicode encoding, and other encodings are refused."""

import io
import json
import sys
from pathlib import Path

import pytest

from goalward import GoalwardError
from goalward.cli import common
from goalward.cli.common import read_json
from goalward.examples.spreadsheet import read_rows
from goalward.files import read_text
from goalward.serialization import validation
from goalward.settings import environment

VALUES = ["1", "!!", "sk-Zx9_Qk3-aB7xYqPw", "$%&*+?@^~", "Zoë", "一中文", "日本語" * 30, "Привет", "🙂", "👨‍👩‍👧‍👦"]


@pytest.fixture(params=["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def encoding(request):
    return request.param


@pytest.fixture(params=["", "\ufeff"], ids=["no-mark", "mark"])
def save(request, encoding):
    """`save(name, text)` writes a file in one encoding, with or without a byte-order mark."""

    def write(name, text):
        Path(name).write_bytes((request.param + text).encode(encoding))
        return Path(name)

    return write


def test_one_line_dotenv_keeps_its_value(save):
    for value in VALUES:
        for ending in ("", "\n"):  # In UTF-8, one of the two has an even length, and so decodes as UTF-16 too.
            save(".env", f"SAMPLE={value}{ending}")
            assert environment()["SAMPLE"] == value


def test_csv_keeps_its_cells_under_a_title_in_any_script(save):
    for value in VALUES:
        path = save("o.csv", f"Orders {value}\r\nid;name\r\n1;{value}\r\n")
        assert read_rows(path, ["id", "name"]) == {3: {"id": "1", "name": value}}


def test_json_keeps_its_value_in_a_file_and_on_standard_input(save, monkeypatch):
    for value in [1, *VALUES, {"text": VALUES}]:
        path = save("in.json", json.dumps(value, ensure_ascii=False, indent=1).replace("\n", "\r\n"))
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(path.read_bytes())))
        assert read_json("@in.json", "--input") == read_json("-", "--input") == value


def test_empty_file_is_empty_text(save):
    assert read_text(save("a", ""), 100) == ""


def test_every_line_ending_becomes_a_line_feed(save):
    assert read_text(save("a", "A=1\r\nB=2\rC=3\n"), 100) == "A=1\nB=2\nC=3\n"


@pytest.mark.parametrize("text", ["日本語", "ab", "+/v8=1", "# coding: utf-16-le\nA=é\n", "A=" + "x" * 70 + "\0y"])
def test_utf8_is_read_as_utf8_whatever_it_resembles(text):
    Path("a").write_bytes(text.encode())
    assert read_text(Path("a"), 100) == text


@pytest.mark.parametrize("ending", ["", "\n"])
@pytest.mark.parametrize(("value", "code_page"), [("Zoë", "latin-1"), ("Привет", "cp1251"), ("日本", "shift_jis")])
def test_legacy_code_page_is_refused_with_its_line(value, code_page, ending, monkeypatch):
    says = "line 2: the text is not UTF-8 or UTF-16. Save it as UTF-8."
    Path(".env").write_bytes(f"A=1\nB={value}{ending}".encode(code_page))
    Path("o.csv").write_bytes(f"id,name\n1,{value}{ending}".encode(code_page))
    Path("in.json").write_bytes(f'[\n"{value}"]{ending}'.encode(code_page))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(Path("in.json").read_bytes())))
    readers = {
        ".env": environment,
        "o.csv": lambda: read_rows(Path("o.csv"), ["id", "name"]),
        "in.json": lambda: read_json("@in.json", "--input"),
        "standard input": lambda: read_json("-", "--input"),
    }
    for name, read in readers.items():
        with pytest.raises(GoalwardError) as error:
            read()
        assert str(error.value) == f"{name}, {says}"


@pytest.mark.parametrize("codec", ["utf-16", "utf-16-le", "utf-16-be"])
def test_utf16_that_is_cut_inside_a_character_is_refused(codec):
    Path(".env").write_bytes("A=1\nB=2".encode(codec)[:-1])
    with pytest.raises(GoalwardError, match="not UTF-8 or UTF-16"):
        environment()


def test_json_size_limit_is_the_same_in_utf8_and_utf16(monkeypatch):
    for module in (common, validation):
        monkeypatch.setattr(module, "MAX_MESSAGE_BYTES", 100)
    Path("in.json").write_bytes(json.dumps("x" * 90).encode("utf-16"))
    assert read_json("@in.json", "--input") == "x" * 90
    Path("in.json").write_bytes(json.dumps("x" * 110).encode())
    with pytest.raises(GoalwardError, match=r"in\.json is too large"):
        read_json("@in.json", "--input")


def test_file_over_its_limit_is_refused():
    Path("a").write_bytes(b"x" * (2**20 + 1))
    with pytest.raises(GoalwardError, match="a is over the limit of 1 MiB"):
        read_text(Path("a"), 2**20)


def test_json_may_have_two_marks_and_pasted_spaces_around_it():
    Path("in.json").write_text('\ufeff\ufeff\u00a0{"a": 1}\u00a0\f')
    assert read_json("@in.json", "--input") == {"a": 1}


def test_utf16_with_no_mark_and_no_latin_first_letter_is_refused_and_not_misread():
    for title in ("日本語", "Привет"):
        Path("o.csv").write_bytes(f"{title}\nid,name\n1,a\n".encode("utf-16-le"))
        with pytest.raises((GoalwardError, ValueError)):
            read_rows(Path("o.csv"), ["id", "name"])
