"""Recognises a provider's refusal of a request that is too long or has too many files. Each words it otherwise."""

import re

from goalward.core.errors import ModelError

_TOO_LONG = re.compile(
    r"context.length.exceeded"  # OpenAI's and Groq's code
    r"|maximum context length|maximum model length"  # OpenAI's chat completions, vLLM, OpenRouter, Mistral, DeepSeek
    r"|exceeds? (the |model |the model's )?context (window|limit|length)"  # OpenAI's Responses API, Anthropic
    r"|input tokens exceed the configured limit"  # OpenAI
    r"|prompt (is )?too long"  # Anthropic, Ollama
    r"|input is too long"  # Bedrock
    r"|input token count.* exceeds the maximum"  # Gemini
    r"|maximum prompt length"  # xAI
    r"|reduce the length of the messages"  # Groq
    r"|exceeds the available context size"  # llama.cpp
    r"|(greater|longer) than the (model's )?context length",  # LM Studio, SGLang
    re.IGNORECASE,
)
_WINDOW = re.compile(
    r"(?:context length is|prompt length is|model length of|configured limit of|allowed \(?|context size \()"
    r" ?(\d{3,})|> (\d{3,})|(\d{3,}) maximum context",
    re.IGNORECASE,
)
_TOO_MANY_FILES = re.compile(
    r"too many (images|documents|files)|too much media"  # Anthropic, Bedrock, OpenAI
    r"|(more than|maximum of|at most) \d+ (documents?|images?|files?|pdf pages)"  # Bedrock, Anthropic, vLLM
    r"|request.too.large|entity too large|payload size exceeds|exceeds the maximum (allowed )?size",
    re.IGNORECASE,
)


class RequestTooLarge(ModelError):
    """The provider has refused a request for its size."""

    window: int | None = None
    """The tokens that the model takes, if the refusal says."""
    is_about_files = False


def overflow_in(error: ModelError) -> RequestTooLarge | None:
    """Return a model's error as a refusal for size, or None if it is something else."""
    text = str(error)
    is_too_long = _TOO_LONG.search(text)
    if not (is_too_long or _TOO_MANY_FILES.search(text) or text.startswith("HTTP 413")) or "HTTP 429" in text:
        return None
    refusal = RequestTooLarge(text)
    refusal.is_about_files = not is_too_long
    if is_too_long and (found := _WINDOW.search(text)):
        refusal.window = int(next(filter(None, found.groups())))
    return refusal
