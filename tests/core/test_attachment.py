"""`Attachment`: from files, to JSON and back."""

import base64
import dataclasses
import random

import pytest
from pydantic import BaseModel

from goalward import Attachment, GoalwardError
from goalward.authoring.serialization.message_types import message_type
from goalward.authoring.serialization.values import plain
from goalward.cli.attaching import with_files
from goalward.core.limits import MAX_ATTACHMENT_BYTES
from goalward.core.text.display import outline, preview
from goalward.models import ChatMessage, ModelRequest
from goalward.models.content import ready_to_send
from goalward.models.estimates import estimate_input
from support.files import pdf, png

PHOTO = Attachment(png(), "image/png", "photo.png")


class Claim(BaseModel):
    photo: Attachment
    more: list[Attachment] = []
    either: Attachment | str | None = None


@dataclasses.dataclass
class Folder:
    files: dict[str, Attachment]


@pytest.mark.parametrize(
    ("name", "data", "media_type"),
    [
        ("a.png", png(), "image/png"),
        ("IMG 1.JPG", png(), "image/png"),
        ("scan", pdf(), "application/pdf"),
        ("cars.csv", b"BMW,3\n", "text/csv"),
        ("notes.MD", b"# Notes", "text/markdown"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_type_comes_from_the_content_and_then_from_the_name(tmp_path, name, data, media_type):
    (tmp_path / name).write_bytes(data)
    assert Attachment.from_path(name) == Attachment(data, media_type, name)


@pytest.mark.parametrize(
    ("make", "said"),
    [
        (lambda: Attachment.from_path("gone.png"), "Cannot read gone.png"),
        (lambda: Attachment.from_path("."), "Is a directory"),
        (lambda: Attachment.from_path("/dev/zero", "image/png"), "over the limit of 20 MiB"),
        (lambda: Attachment(b"", "image/png", "a.png"), "a.png is empty"),
        (lambda: Attachment(bytes(MAX_ATTACHMENT_BYTES + 1), "image/png"), "over the limit"),
        (lambda: Attachment("a.png", "image/png"), "use Attachment.from_path"),
        (lambda: Attachment(b"x", "png"), 'looks like "image/png"'),
        (lambda: Attachment.from_json({"name": "a.what", "data": "AAECA/8="}), "Give its media_type"),
        (lambda: Attachment.from_json({"name": "a.png", "data": "not base64!"}), "in base64"),
        (lambda: Attachment.from_json("a.png"), "--attach FIELD=FILE"),
    ],
)
def test_what_is_no_attachment_is_refused_with_its_cause(make, said):
    with pytest.raises(GoalwardError, match=said):
        make()


def test_base64_may_be_wrapped_as_the_command_line_tool_wraps_it():
    assert Attachment.from_json({"name": "photo.png", "data": base64.encodebytes(png()).decode()}) == PHOTO


@pytest.mark.parametrize("seed", range(20))
def test_any_bytes_survive_a_message_and_a_tool_s_result(seed):
    chance = random.Random(seed)
    one, two = (Attachment(chance.randbytes(chance.randint(1, 99)), "a/b", chance.choice(["", 'é "x'])) for _ in "12")
    for message in (Claim(photo=one, more=[two], either=chance.choice([one, "text", None])), Folder({"a": two})):
        kind = message_type(type(message))
        assert kind.decode(kind.encode(message).data) == kind.decode(plain(message, "it")) == message


def test_people_see_a_name_and_a_size_and_no_data():
    data = plain(Claim(photo=PHOTO), "it")
    for text in (preview(data), outline(data, 500), preview(data["photo"])):
        assert "[photo.png, image/png, 852 bytes]" in text and data["photo"]["data"][:20] not in text
    assert "PNG" not in repr(PHOTO)


def holding(*parts):
    return [ChatMessage(role="user", content=list(parts))]


@pytest.mark.parametrize(
    ("part", "least", "most"),
    [
        (Attachment(png(600), "image/png").to_json(), 1000, 3000),
        ({"type": "image_url", "image_url": {"url": f"data:image/png;base64,{'A' * 2**20}"}}, 1000, 3000),
        (Attachment(pdf(10), "application/pdf").to_json(), 30_000, 31_000),
        (Attachment(b"%PDF-damaged", "application/pdf").to_json(), 3000, 3100),
        (Attachment(b"word " * 6000, "text/plain").to_json(), 10_000, 10_100),
    ],
)
def test_tokens_are_estimated_by_kind(part, least, most):
    assert least <= estimate_input(ModelRequest(holding(part))) <= most


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_text_file_is_sent_as_its_text_however_it_was_saved(encoding):
    file = Attachment("né,1\r\n".encode(encoding), "text/csv", "a.csv")
    assert (
        ready_to_send(holding(file.to_json()), tools_take_files=False)[0].text == "\n[a.csv]\nné,1\n\n[end of a.csv]\n"
    )


@pytest.mark.parametrize(
    ("name", "media_type", "text", "encoding"),
    [
        ("a.csv", "text/csv", "name;city\r\nZoë Müller;Köln\r\n", "cp1252"),
        ("a.csv", "application/vnd.ms-excel", "氏名,住所\r\n山田太郎,東京都\r\n", "shift_jis"),
        ("a.jsonl", "application/octet-stream", '{"a": "é"}\n', "utf-8"),
        ("a.toml", None, 'name = "é"\n', "utf-8"),
        ("a.sql", None, "SELECT 'é';\n", "utf-16"),
        ("a.eml", None, "From: a@example.com\n\nHello\n", "utf-8"),
        ("README", None, "Read me.\n", "utf-8"),
    ],
)
def test_text_file_reaches_the_model_as_its_text(tmp_path, name, media_type, text, encoding):
    (tmp_path / name).write_bytes(text.encode(encoding))
    (sent,) = ready_to_send(holding(Attachment.from_path(name, media_type).to_json()), tools_take_files=False)
    assert text.replace("\r\n", "\n") in sent.text and name in sent.text


def test_real_workbook_is_not_taken_for_text():
    workbook = Attachment(b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(600), "application/vnd.ms-excel", "a.xls")
    assert workbook.media_type == "application/vnd.ms-excel"


def test_attach_puts_files_at_fields_and_in_lists(tmp_path):
    (tmp_path / "a=b.png").write_bytes(png())
    file = Attachment.from_path("a=b.png").to_json()
    placed = with_files({"note": "hi"}, ["Claim.photo=a=b.png", "more.0=a=b.png", "more.1=a=b.png"])
    assert placed == {"note": "hi", "Claim": {"photo": file}, "more": [file, file]}
    for wrong, said in [("photo", "FIELD=FILE"), ("more.3=a=b.png", "skips"), ("note=a=b.png", "already")]:
        with pytest.raises(GoalwardError, match=said):
            with_files(placed, [wrong])
