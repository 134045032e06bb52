"""The assistant's demo mode: rules behind the model interface. It is not a language model."""

import json
import re
from dataclasses import dataclass

from goalward.models import Model, ModelRequest, ModelResponse, Price, ToolCall

HELP = (
    "I am the demo's rules, not a language model, and I did not understand {what}. I can calculate "
    '("17 × 23, and save it as launch score"), remember ("remember that my city is Oslo"), '
    'recall ("what is my launch score?") and tell the time.'
)
_VERBS = r"calculate|compute|work out|evaluate|save|store|remember|recall|look up|what|tell me|how much"
_CLAUSES = re.compile(
    rf"(?:[,;.?!]\s+(?:and\s+)?(?:then\s+)?|\s+(?:and\s+then|and|then)\s+)(?=(?:please\s+)?(?:{_VERBS})\b)", re.I
)
_WORDS = {
    r"multiplied by|times": "*",
    r"divided by|over": "/",
    r"plus": "+",
    r"minus": "-",
    r"to the power of": "**",
    r"squared": "** 2",
    r"(?:%|percent) of": "/ 100 *",
}
_PLAIN_OPERATOR = r"[*×÷^]|[\d)] ?\+|[a-z]{4}"
_IT = r"(?:it|that|this|the (?:result|answer|value))"
_ASKING = r"(?:calculate|compute|work out|evaluate|what is|what['’]s|how much is)"


@dataclass(frozen=True)
class _Use:
    """A tool call that the task asks for."""

    tool: str
    arguments: dict[str, str | None]
    """The arguments by name. None stands for the latest result of an earlier call, as "it" does in "save it as x"."""


class DemoRules(Model):
    """A stand-in for a model, which matches the task against patterns and calls the assistant's tools in turn."""

    def __init__(self) -> None:
        super().__init__("demo-rules", price=Price(input=0, output=0))

    async def complete(self, request: ModelRequest) -> ModelResponse:
        task = next(message.text for message in request.messages if message.role == "user")
        results = [message.text for message in request.messages if message.role == "tool"]
        text, calls = _next_move(task, results)
        request.on_text(text)
        return ModelResponse(text, calls, input_tokens=0, output_tokens=0, cached_tokens=0, reasoning_tokens=0)


def _next_move(task: str, results: list[str]) -> tuple[str, list[ToolCall]]:
    """Return the next reply, as text and tool calls: one more call, or the final answer.

    It keeps no state. The task is parsed again on each turn, and `results` shows how many calls are done.
    """
    uses: list[_Use] = []
    for clause in _CLAUSES.split(" ".join(task.split())):
        understood = _read(clause)
        if not understood or (None in understood[0].arguments.values() and not uses):
            return HELP.format(what=f'"{clause[:200]}"'), []
        uses += understood
    if len(uses) > 5:
        return "That is more than I can do in one task. Ask for up to five things at a time.", []
    said: list[str] = []
    last = ""
    for position, use in enumerate(uses):
        arguments = {name: last if value is None else value for name, value in use.arguments.items()}
        if position == len(results):
            return "", [ToolCall(name=use.tool, arguments=json.dumps(arguments, ensure_ascii=False))]
        if results[position].startswith("Error: "):
            unsaved = _unsaved(uses[:position], uses[position:])
            attempt = " ".join([use.tool.replace("_", " "), *list(arguments.values())[:1]])
            return " ".join([*said, f"I could not {attempt}: {results[position][7:].rstrip('.')}.{unsaved}"]), []
        last = last if use.tool == "remember" else results[position]
        said.append(_SAYINGS[use.tool].format(**arguments, result=results[position]))
    return " ".join(said), []


def _unsaved(done: list[_Use], left: list[_Use]) -> str:
    """Return what to add after a failure, if the task had more to save."""
    names = " or ".join(f'"{use.arguments["name"]}"' for use in left if use.tool == "remember")
    has_saved = any(use.tool == "remember" for use in done)
    return "" if not names else f" I did not save {names}." if has_saved else " Nothing was saved."


_SAYINGS = {
    "calculate": "{expression} = {result}.",
    "remember": 'I saved {value} as "{name}".',
    "recall": '"{name}" is {result}.',
    "current_time": "It is {result}.",
}


def _read(clause: str) -> list[_Use]:
    """Return the tool calls that one clause of the task asks for, or none if no pattern matches it."""
    clause = re.sub(r"^(?:(?:please|can you|could you)\s+)+|,? please$", "", clause.strip(" .?!"), flags=re.I)

    def match(pattern: str) -> re.Match[str] | None:
        return re.fullmatch(pattern, clause, re.IGNORECASE)

    if found := match(r"(?:remember|note) that (.+?) (?:is|are) (.+)"):  # Even if "as" or "under" follows.
        return _saving(found[1], found[2])
    if found := match(rf"(?:save|store|remember) (?:{_IT} |(.+?) )?(?:as|under) (.+)"):
        return _saving(found[2], found[1])
    if found := match(r"(?:remember|save|store|note):? (?:that )?(.+?) ?(?: is | are |=|: ) ?(.+)"):
        return _saving(found[1], found[2])
    if match(
        r"(?:what time is it|(?:what is |what['’]s |tell me )?(?:the )?(?:current )?(?:time|date))(?: now| today)?"
    ):
        return [_Use("current_time", {})]
    if (found := match(rf"(?:{_ASKING}:? )?(.+?) ?=?")) and (expression := _arithmetic(found[1])):
        return [_Use("calculate", {"expression": expression})]
    if found := match(r"(?:calculate|compute|evaluate):? (.+)"):
        return [_Use("calculate", {"expression": found[1]})]
    asks = r"recall|look up|do you remember|what did I (?:save|store) (?:as|under)|tell me(?= my )"
    asks += r"|(?:what is|what was|what['’]s)(?= my | the | \S+(?: \S+)?$)"
    is_trivia = match(r"(?:what is|what was|what['’]s) (?!my ).+ of .+(?<! from memory)")  # "the capital of Peru"
    if not is_trivia and (found := match(rf"(?:{asks}) (.+?)(?: from memory)?")):
        return [_Use("recall", {"name": _name(found[1])})]
    return []


def _saving(name: str, value: str | None) -> list[_Use]:
    """Return the calls that save `value` under `name`, calculating it first if it is plainly arithmetic.

    A phone number, a date or a size such as 3x4 is saved as it was said.
    """
    expression = _arithmetic(value) if value and re.search(_PLAIN_OPERATOR, value) else None
    if expression:
        return [_Use("calculate", {"expression": expression}), *_saving(name, None)]
    return [_Use("remember", {"name": _name(name), "value": value and value.strip("\"'“”")})]


def _arithmetic(text: str) -> str | None:
    """Return the text with words such as "times" replaced by operators, or None if it is not arithmetic."""
    for words, symbol in _WORDS.items():
        text = re.sub(rf"(?<![a-z])(?:{words})\b", symbol, text, flags=re.IGNORECASE)
    return text.strip() if re.fullmatch(r"[-+*/×÷−^%x().,\d\s]+", text) and re.search(r"\d", text) else None


def _name(text: str) -> str:
    """Return a fact's name without quotes, or a leading "my", "the" or "our"."""
    return re.sub(r"^(?:my|the|our) (?:saved )?", "", text, flags=re.IGNORECASE).strip("\"'“”‘’ ")
