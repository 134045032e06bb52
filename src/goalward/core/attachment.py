"""An image or a document, for a prompt, a message or a tool's result."""

import base64
import binascii
import mimetypes
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from pydantic_core import core_schema

from goalward.core.errors import GoalwardError
from goalward.core.files import readings
from goalward.core.limits import MAX_ATTACHMENT_BYTES, MIB
from goalward.core.text.attachments import MARK, is_text_type
from goalward.core.text.unicode import clean

IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
"""The image types that models take, and that a browser shows without running anything."""
_MEDIA_TYPE = re.compile(r"[a-z0-9][a-z0-9.+_-]*/[a-z0-9][a-z0-9.+_-]*")
_MAY_BE_TEXT = ("application/vnd.ms-excel", "application/octet-stream")
"""What browsers call a CSV where Excel is installed, and a file whose ending they do not know."""
_OVER_LIMIT = f"is over the limit of {MAX_ATTACHMENT_BYTES // MIB} MiB for an attachment"


class BadAttachment(GoalwardError, ValueError):
    """An attachment's data or type is not valid. As a ValueError, pydantic reports it with its field."""


@dataclass(frozen=True)
class Attachment:
    """An image or a document: an item of a prompt, a field of a message, or a tool's result or a part of it.

    Its bytes are kept in the store. A run's history and its trace hold only its name, type and size.

    A file may have 20 MiB, and providers have lower limits of their own. It is stored once, however many messages use
    it, but under a codec each new read from disk stores a copy. The cockpit previews images and offers other files for
    download, while an export only names them.

    - PNG, JPEG, GIF and WebP reach a model as images, and a PDF as a document. Text files, such as CSV, Markdown and
      JSON, go as text. Any other type is passed on if the API has a form for it.
    - A tool's result names its files, and `max_result_bytes` counts only that text. The files follow in a user's
      message, or with the Responses API in the result itself.
    - A model that cannot take a file fails. But if the file is an MCP server's or an earlier turn's, the model is asked
      again without it, and the trace has a warning. An endpoint that drops a file silently cannot be noticed.
    - A budget counts an image as 2,000 tokens, a PDF as 3,000 a page, text as one for 3 bytes, and any other file as a
      page for each 50 kB, until the provider's own count comes. A model that counts an image much higher, as
      gpt-4o-mini does, can overshoot a budget by that one prompt.

    Attributes:
        data: The file's bytes.
        media_type: Such as "image/png" or "application/pdf".
        name: What people and models see it as. By default "attachment", with the type's usual ending.
    """

    data: bytes = field(repr=False)
    media_type: str
    name: str = ""

    def __post_init__(self) -> None:
        if not isinstance(self.data, bytes | bytearray | memoryview):
            kind = type(self.data).__name__
            raise BadAttachment(f"An attachment's data is bytes, not {kind}. For a file, use Attachment.from_path.")
        media_type = str(self.media_type).partition(";")[0].strip().lower().replace("image/jpg", "image/jpeg")
        if not _MEDIA_TYPE.fullmatch(media_type):
            raise BadAttachment(f'An attachment\'s media_type looks like "image/png", unlike {self.media_type!r:.80}.')
        data = bytes(self.data)
        name = clean(str(self.name or f"attachment{mimetypes.guess_extension(media_type) or ''}"))[:255]
        if not data or len(data) > MAX_ATTACHMENT_BYTES:
            raise BadAttachment(f"{name} {_OVER_LIMIT if data else 'is empty'}.")
        if media_type in _MAY_BE_TEXT and Path(name).suffix != ".bin" and readings(data):
            media_type = _text_type_of(name)
        for attribute, value in (("data", data), ("media_type", media_type), ("name", name)):
            object.__setattr__(self, attribute, value)

    @classmethod
    def from_path(cls, path: str | os.PathLike[str], media_type: str | None = None) -> Self:
        """Read a file. Images, PDFs and text are told by their content, and other types by their extension.

        Args:
            path: The file.
            media_type: Its type, to use in place of the one that is found.

        Raises:
            GoalwardError: The file cannot be read, is empty or too large, or its type is not known.
        """
        file = Path(path).expanduser()
        try:
            with file.open("rb") as stream:
                data = stream.read(MAX_ATTACHMENT_BYTES + 1)
        except OSError as error:
            raise GoalwardError(f"Cannot read {file}: {error.strerror}.") from None
        return cls(data, media_type or _type_of(data, file.name), file.name)

    @classmethod
    def from_json(cls, value: Any) -> Self:
        """Return the attachment that a part of a `ChatMessage`'s content, or a field of a run's input, stands for.

        Args:
            value: An object with `data` in base64, and a `media_type` or a `name` that tells the type.
        """
        if isinstance(value, cls):
            return value
        if not isinstance(value, dict) or not isinstance(value.get("data"), str):
            raise BadAttachment(
                'an attachment is {"name": "a.png", "data": BASE64}; `goalward run --attach FIELD=FILE` makes one'
            )
        try:
            data = base64.b64decode("".join(value["data"].split()), validate=True)  # `base64` wraps its lines.
        except (binascii.Error, ValueError):
            raise BadAttachment("an attachment's data must be in base64") from None
        name = str(value.get("name") or "")
        return cls(data, value.get("media_type") or _type_of(data, name), name)

    def to_json(self) -> dict[str, Any]:
        """Return the attachment as JSON data, which `from_json` reads."""
        about = {"type": MARK, "name": self.name, "media_type": self.media_type, "size": len(self.data)}
        return {**about, "data": base64.b64encode(self.data).decode()}

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> core_schema.CoreSchema:
        write = core_schema.plain_serializer_function_ser_schema(_written)
        return core_schema.no_info_plain_validator_function(cls.from_json, serialization=write)

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: Any, handler: Any) -> dict[str, Any]:
        """Return the JSON Schema of an attachment. Its `format` tells the cockpit's form to ask for a file."""
        text = {"type": "string"}
        fields = {"name": text, "media_type": text, "data": {**text, "contentEncoding": "base64"}}
        return {"type": "object", "format": MARK, "properties": fields, "required": ["name", "data"]}


def _written(value: Any) -> Any:
    """Return an attachment's JSON, and any other value as it is.

    In a union such as `Attachment | str`, pydantic offers every value to this serializer first.
    """
    return value.to_json() if isinstance(value, Attachment) else value


def _type_of(data: bytes, name: str) -> str:
    """Return a file's media type. Content comes first, since providers refuse a PNG that is saved as "photo.jpg".

    It decides only for the types whose first bytes no text has: a table that starts with "BM" is no bitmap.
    """
    import filetype  # type: ignore[import-untyped]

    by_content = filetype.guess_mime(data) if data else "application/octet-stream"
    if by_content in (*IMAGE_TYPES, "image/heic", "application/pdf"):
        return str(by_content)
    by_name, compression = mimetypes.guess_type(name)
    by_name = None if compression else by_name
    if by_name and is_text_type(by_name):
        return by_name
    if by_name not in (*IMAGE_TYPES, "application/pdf") and readings(data):
        return _text_type_of(name)
    if found := by_name or by_content:
        return str(found)
    raise BadAttachment(f'The type of "{name or "the attachment"}" is not known. Give its media_type.')


def _text_type_of(name: str) -> str:
    """Return the type of a file that holds text. Python's own table lacks some of these endings."""
    types = {".csv": "text/csv", ".md": "text/markdown", ".yaml": "text/yaml", ".yml": "text/yaml"}
    return types.get(Path(name).suffix.lower(), "text/plain")
