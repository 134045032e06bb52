"""A model that reads page after page through a window, on any of the scripted endpoints."""

import json
import re
from collections import Counter

from temporalio import workflow

from support.model_server import tool_call

TOO_LONG = {
    "ModelServer": "This model's maximum context length is {window} tokens. Your messages resulted in {sent} tokens.",
    "ResponsesServer": "Your input exceeds the context window of this model. Please adjust your input and try again.",
    "AnthropicServer": "prompt is too long: {sent} tokens > {window} maximum",
    "GeminiServer": "The input token count ({sent}) exceeds the maximum number of tokens allowed ({window}).",
    "BedrockServer": "Input is too long for requested model.",
}
"""Only some say what the window is."""


def is_for_summary(request):
    return "You summarise the start of a conversation" in json.dumps(request)


def windowed(server, window, answer):
    """Return what answers as `answer` does, writes summaries, and refuses a request of more tokens than `window`."""

    def reply(request):
        if (sent := len(json.dumps(request)) // 4) > window:
            server.overflows += 1
            wording = TOO_LONG.get(type(server).__name__, TOO_LONG["ModelServer"])
            return server.error(400, wording.format(window=window, sent=sent))
        return "What was done so far." if is_for_summary(request) else answer(request)

    server.overflows = 0
    return reply


class PageReader:
    """Calls `fetch(number)` for the page after the last that its request has, whose text begins with "page-NUMBER."."""

    def __init__(self, pages):
        self.pages, self.asked = pages, Counter()
        """How often it has been asked, by the number of pages that it had then."""

    def __call__(self, request):
        done = max(map(int, re.findall(r"page-(\d+)\.", json.dumps(request))), default=0)
        self.asked[done] += 1
        return "Done." if done >= self.pages else [tool_call("fetch", f"call_{done}", number=done + 1)]

    @property
    def repeats(self):
        return self.asked.total() - len(self.asked)


def page(number, size):
    return f"page-{number}. ".ljust(size, "x")


def continue_as_new_at(events, monkeypatch):
    def is_due(self):
        return workflow.info().get_current_history_length() > events

    monkeypatch.setattr("goalward.workflows.capacity.Capacity.should_continue_as_new", is_due)
