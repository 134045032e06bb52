"""A message that the outside world sends to a run: a signal that is named after the message's class."""

from collections.abc import Sequence

from pydantic import ConfigDict, Field
from temporalio.common import RawValue

from goalward.protocol import calls
from goalward.protocol.record import Record

MAX_ID_LENGTH = 200
ENDING = "the run was ending; a retry gets it"
"""Why a message was not checked."""
OWN_SIGNALS = (
    calls.CALLS_SIGNAL,
    calls.EFFECTS_SIGNAL,
    calls.FENCE_SIGNAL,
    calls.UNDONE_SIGNAL,
    calls.SUB_RUN_SIGNAL,
    calls.STILL_OPEN_SIGNAL,
    calls.CLEARANCE_SIGNAL,
    calls.TIME_OUT_SIGNAL,
    calls.SPEND_SIGNAL,
    calls.DEFAULT_SPENT_SIGNAL,
)
"""Any other signal is a message."""


class Envelope(Record):
    """The signal's second input, which may be left out, or be the id alone."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    id: str | None = Field(default=None, min_length=1, max_length=MAX_ID_LENGTH)
    classes: tuple[str, ...] = ()
    """Set if the message was made from an object: the names of its class and of that one's ancestors."""


class Sent(Record):
    name: str
    text: str
    """JSON text that the workflow has not parsed, so that no message can make the workflow itself fail."""
    envelope: Envelope = Envelope()
    type: str | None = None
    """The class that the run takes it as, once it has been found to fit."""


def read_signal(name: str, args: Sequence[RawValue]) -> Sent:
    """Return the message in a signal. Raises ValueError, with words for its sender, if the inputs cannot be one."""
    usage = f"it takes the message as JSON, and then perhaps an id of up to {MAX_ID_LENGTH} characters"
    if len(args) > 2 or any(
        arg.payload.metadata.get("encoding") not in (b"json/plain", b"binary/null") for arg in args
    ):
        raise ValueError(usage)
    try:
        text, second = (*(arg.payload.data.decode() for arg in args), "", "")[:2]
        is_object = second.lstrip().startswith("{")
        envelope = Envelope.model_validate_json(second if is_object else f'{{"id": {second or "null"}}}')
    except ValueError:
        raise ValueError(usage) from None
    return Sent(name=name, text=text or "{}", envelope=envelope)
