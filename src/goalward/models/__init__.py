"""Model clients. Subclass `Model` to bring your own."""

from goalward.core.attachment import Attachment
from goalward.core.errors import InvalidOutput, ModelError, ModelRefused, ReplyTruncated
from goalward.models.model import Model, ModelRequest, ModelResponse
from goalward.models.openai_model import OpenAIModel
from goalward.models.provider_model import ProviderModel
from goalward.protocol.chat import ChatMessage, ToolCall, ToolSchema
from goalward.protocol.usage import Price, Usage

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
