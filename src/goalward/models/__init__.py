"""Model clients. Subclass `Model` to bring your own."""

from goalward.errors import InvalidOutput, ModelError, ModelRefused, ReplyTruncated
from goalward.models.model import Model, ModelRequest, ModelResponse
from goalward.models.openai_model import OpenAIModel
from goalward.records.chat import ChatMessage, ToolCall, ToolSchema
from goalward.records.usage import Price, Usage

__all__ = [
    "ChatMessage",
    "InvalidOutput",
    "Model",
    "ModelError",
    "ModelRefused",
    "ModelRequest",
    "ModelResponse",
    "OpenAIModel",
    "Price",
    "ReplyTruncated",
    "ToolCall",
    "ToolSchema",
    "Usage",
]
