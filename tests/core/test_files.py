"""`.env`, JSON and CSV files give the same values in every encoding that people save them in."""

import io
import json
import sys
from pathlib import Path

import pytest

from goalward import GoalwardError
from goalward.authoring.serialization import validation
from goalward.cli import common
from goalward.cli.common import read_json
from goalward.core.files import read_text
from goalward.core.settings import environment
from goalward.examples.spreadsheet import read_rows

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


WESTERN = ["Zoë", "José", "café", "£5", "5 €", "it’s", "Müller, Straße 5", "São Paulo", "25°C"]
WESTERN += ["François à Genève", "naïve – “x”", "Città"]
OTHERS = {"Привет": "cp1251", "山田太郎": "shift_jis", "Łódź": "cp1250", "Wałęsa": "cp1250", "Αθήνα": "cp1253"}
OTHERS |= {"Michał": "cp1250", "Příliš žluťoučký kůň": "cp1250", "Ayşe Yılmaz": "cp1254", "Rīga, Bērziņš": "cp1257"}  # noqa: RUF001


@pytest.mark.parametrize(("value", "code_page"), [*((one, "cp1252") for one in WESTERN), *OTHERS.items()])
def test_windows_code_page_is_read(value, code_page, monkeypatch):
    Path(".env").write_bytes(f"# {value}\r\nSAMPLE={value}".encode(code_page))
    Path("o.csv").write_bytes(f'id,name\r\n1,"{value}"\r\n'.encode(code_page))
    Path("in.json").write_bytes(f'{{"name": "{value}"}}'.encode(code_page))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(Path("in.json").read_bytes())))
    assert environment()["SAMPLE"] == read_rows(Path("o.csv"), ["id", "name"])[2]["name"] == value
    assert read_json("@in.json", "--input") == read_json("-", "--input") == {"name": value}


def test_code_page_that_is_in_doubt_is_refused():
    Path("o.csv").write_bytes('id,name\r\n1,"Győr"\r\n'.encode("cp1250"))
    with pytest.raises(GoalwardError, match=r"o\.csv is in a code page that cannot be told.*Save it as UTF-8"):
        read_text(Path("o.csv"), 100)


@pytest.mark.parametrize("text", ['{"to": "a", "to": "b"}', '[{"x": {"to": 1, "n": 2, "to": 1}}]'])
def test_key_that_stands_twice_is_named(text):
    with pytest.raises(GoalwardError, match='the key "to" twice'):
        read_json(text, "--input")


@pytest.mark.parametrize(
    ("line", "says"),
    [
        ('$env:SHOP_KEY="hunter2"', "belongs to a Windows shell"),
        ("set SHOP_KEY=hunter2", "belongs to a Windows shell"),
        ("SHOP_KEY=“hunter2”", "SHOP_KEY is in curly quotes"),
        ("SHOP_KEY = ‘hunter2’", "SHOP_KEY is in curly quotes"),
        ("SHOP\u200b_KEY=hunter2", "retype it"),
    ],
)
def test_dotenv_line_that_would_not_set_what_was_meant_is_named_without_its_value(line, says):
    Path(".env").write_text(f"A=1\n{line}\n")
    with pytest.raises(GoalwardError, match=f"line 2: .*{says}") as error:
        environment()
    assert "hunter2" not in str(error.value)


@pytest.mark.parametrize("codec", ["utf-16", "utf-16-le", "utf-16-be"])
def test_utf16_that_is_cut_inside_a_character_is_refused(codec):
    Path(".env").write_bytes("A=1\nB=2".encode(codec)[:-1])
    with pytest.raises(GoalwardError, match="is damaged"):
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


@pytest.mark.parametrize("title", ["日本語", "Привет"])
def test_utf16_with_no_mark_and_no_latin_first_letter_is_not_misread(title):
    Path("o.csv").write_bytes(f"{title}\nid,name\n1,a\n".encode("utf-16-le"))
    try:
        rows = read_rows(Path("o.csv"), ["id", "name"])
    except (GoalwardError, ValueError):
        rows = None
    assert rows in (None, {3: {"id": "1", "name": "a"}})
