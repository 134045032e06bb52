"""An agent that works through the folder ./documents. Try: goalward chat documents --app goalward.examples.documents"""

from pathlib import Path

from goalward import Agent, Attachment, NotApplied, ToolError, tool

DOCUMENTS, NOTES = Path("documents"), Path("notes")
PLAN = """You work through a folder of documents for the user. Look at the progress. Then, for each document that has no
note, ask the reader what the user wants to know, and save its answer as the note. When all have one, report."""


def _names() -> list[str]:
    return sorted(file.name for file in DOCUMENTS.glob("[!.]*") if file.is_file())


@tool
def progress() -> dict[str, str | None]:
    """List the documents, each with its note, or with null if it has none yet."""
    notes = {name: NOTES / f"{name}.txt" for name in _names()}
    return {name: note.read_text("utf-8") if note.exists() else None for name, note in notes.items()}


@tool
def open_document(name: str) -> Attachment:
    """Return a document."""
    if name not in _names():
        raise ToolError(f'There is no document "{name}".')
    return Attachment.from_path(DOCUMENTS / name)


@tool(side_effect=True, idempotent=True, repeats=True)
def save_note(name: str, note: str) -> str:
    """Save what a document says about the task, in place of any earlier note."""
    if name not in _names():
        raise NotApplied(f'There is no document "{name}".')
    NOTES.mkdir(exist_ok=True)
    (NOTES / f"{name}.txt").write_text(note, "utf-8")
    return "Saved."


reader = Agent(
    "reader",
    description="Reads one document. Give it the document's name, and a question.",
    system="Open the document that you are asked about, and answer the question from it in a few sentences.",
    tools=[open_document],
)
agent = Agent(
    "documents",
    description="Works through the folder ./documents, and keeps a note on each in ./notes.",
    system=PLAN,
    tools=[progress, reader.as_tool(), save_note],
    max_turns=5000,
    max_tool_calls=10_000,
)
