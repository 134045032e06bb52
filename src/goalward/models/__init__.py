"""Model clients. Subclass `Model` to bring your own."""

from goalward.attachment import Attachment
from goalward.errors import InvalidOutput, ModelError, ModelRefused, ReplyTruncated
from goalward.models.model import Model, ModelRequest, ModelResponse
from goalward.models.openai_model import OpenAIModel
from goalward.models.provider_model import ProviderModel
from goalward.records.chat import ChatMessage, ToolCall, ToolSchema
from goalward.records.usage import Price, Usage

__all__ = [
    "Attachment",
    "ChatMessage",
    "InvalidOutput",
    "Model",
    "ModelError",
    "ModelRefused",
    "ModelRequest",
    "ModelResponse",
    "OpenAIModel",
    "Price",
    "ProviderModel",
    "ReplyTruncated",
    "ToolCall",
    "ToolSchema",
    "Usage",
]
