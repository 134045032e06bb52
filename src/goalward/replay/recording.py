"""All that a replay needs of a run and its sub-runs. Saved as a file, it is a stored format, so only add to it."""

from pathlib import Path
from typing import Any, Literal
from urllib.parse import quote

from pydantic import Field, ValidationError
from pydantic_core import from_json, to_json

from goalward.core.copying import with_fields
from goalward.core.errors import GoalwardError
from goalward.core.files import read_text
from goalward.core.limits import MIB
from goalward.core.text.display import one_line
from goalward.ledger.releases.v0_2 import ResumeState, checkpoint_from
from goalward.observe.trace import Trace
from goalward.protocol.chat import ChatMessage, RequestSpec, TranscriptNode
from goalward.protocol.checkpoint import Checkpoint
from goalward.protocol.events import Answered
from goalward.protocol.failure import Failure
from goalward.protocol.finished_calls import FinishedCalls
from goalward.protocol.manifest import Message
from goalward.protocol.record import Record, digest
from goalward.protocol.sent import Sent
from goalward.protocol.status import Request
from goalward.protocol.tool_work import ToolResult
from goalward.protocol.work import ActionResult, ModelResult
from goalward.store.turns import History

RECORDING_FORMAT = 2
_MOST_BYTES = 1024 * MIB
_LONGEST_NAME = 200


class Place(Record):
    """A step, or an item of its list."""

    run: str
    agent: str
    action: str
    step: int
    item: int | None = None


class Entry(Record):
    """Something that the run got from outside its own code."""

    place: Place
    ref: str = ""
    failure: Failure | None = None
    has_ended: bool = True
    """False if the run stopped waiting for it."""
    spent: tuple[tuple[float, str], ...] = ()
    """For a tool or a body, the arguments of each `ctx.spend`."""


class RecordedReply(Entry):
    model: str | None = None
    """None for the worker's default."""
    transcript: TranscriptNode
    offer: str
    earlier: tuple[str, ...] | None = None
    """In a conversation, the names of what this turn had said before."""
    result: ModelResult | None = None


class RecordedTool(Entry):
    tool: str
    arguments: Any
    key: str
    result: ToolResult | None = None


class RecordedBody(Entry):
    is_undo: bool = False
    messages: tuple[Message, ...]
    calls: tuple[tuple[str, str, Any], ...] = ()
    """The source, name and arguments of each tool that it or its model asked for."""
    result: ActionResult | None = None


class RecordedAnswer(Entry):
    kind: Literal["approval", "question", "message"]
    request: Request | None = None
    """None for a message that had come before its wait began."""
    answer: Answered | None = None
    value: Any = None
    sent: Sent | None = None


class Recording(Record):
    """A run and its sub-runs, as a replay needs them. Large values are references, to what `stored` holds."""

    goalward_recording: int
    """The format's number."""
    trace: Trace
    input: Any = None
    """The input as it was sent, which names the classes of any messages. In a file of 0.2, the trace has it."""
    start: Checkpoint
    """The state that the run began with: its keys, its place in a conversation, and what it kept as a retry."""
    is_from_first_engine: bool = False
    budget_usd: float | None = None
    replies: tuple[RecordedReply, ...] = ()
    tools: tuple[RecordedTool, ...] = ()
    bodies: tuple[RecordedBody, ...] = ()
    answers: tuple[RecordedAnswer, ...] = ()
    once: dict[str, Any] = Field(default_factory=dict)
    """What `ctx.once` gave, by the keys of its entries."""
    messages: dict[str, ChatMessage] = Field(default_factory=dict)
    """The messages of its prompts, by name."""
    offers: dict[str, RequestSpec] = Field(default_factory=dict)
    """The tools, output schemas and settings of its prompts, by name."""
    nodes: dict[str, TranscriptNode] = Field(default_factory=dict)
    """The transcripts of its prompts, by name. Each lists the names of its messages."""
    earlier_turns: History | None = None
    earlier_calls: FinishedCalls = FinishedCalls()
    facts: dict[str, dict[str, Any]] = Field(default_factory=dict)
    """In a file: the saved facts that the run reads, by scope and name."""
    untrusted_facts: dict[str, dict[str, tuple[str, ...]]] = Field(default_factory=dict)
    """The marks of those of them that have one."""
    stored: dict[str, Any] = Field(default_factory=dict)


def save_recording(recording: Recording, folder: Path) -> None:
    """Write a file that is named after the run, in place of any earlier one."""
    run = recording.trace.run
    name = quote(run, safe="")
    if len(name) > _LONGEST_NAME or name != name.lower():  # Some file systems do not tell "A" from "a".
        name = f"{name[:_LONGEST_NAME]}-{digest(run)[:8]}"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        unfinished = folder / f"{name}.part"
        unfinished.write_text(recording.model_dump_json(indent=1) + "\n", encoding="utf-8")
        unfinished.replace(folder / f"{name}.json")
    except OSError as error:
        raise GoalwardError(f"Cannot write to {folder}: {error.strerror}.") from None


def files_in(path: Path) -> list[Path]:
    """Return a file, or a folder's recordings. Raises GoalwardError if there are none, so that no test passes idly."""
    files = sorted(file for file in path.glob("*.json") if file.name[:2] != "._") if path.is_dir() else [path]
    if not files or not path.exists():
        raise GoalwardError(f"There are no saved runs at {path}. `goalward replay --save DIR` writes some.")
    return files


def load_recording(path: Path) -> Recording:
    try:
        data = from_json(read_text(path, _MOST_BYTES))
    except ValueError as error:
        raise GoalwardError(f"{path} is not JSON: {one_line(str(error))}") from None
    number = data.get("goalward_recording") if isinstance(data, dict) else None
    if not isinstance(number, int):
        raise GoalwardError(f"{path} is no saved run. `goalward replay --save DIR` writes those.")
    if number > RECORDING_FORMAT:
        raise GoalwardError(f"{path} was written by a newer Goalward (format {number}). Upgrade this one.")
    try:
        if number == 1 and "start" in data:  # Goalward 0.2 wrote it.
            data["start"] = checkpoint_from(ResumeState.model_validate_json(to_json(data["start"])))
        recording = Recording.model_validate_json(to_json(data))
        return with_fields(recording, replies=tuple(one for one in recording.replies if one.transcript.items))
    except ValidationError as error:
        first = error.errors()[0]
        raise GoalwardError(f"{path} is damaged at {'.'.join(map(str, first['loc']))}: {first['msg']}.") from None
