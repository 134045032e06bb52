"""Fixed limits. docs/settings.md lists them for users.

Workflow code reads some of them, so changing one of those needs a new `ENGINE`.
"""

ENGINE = 3
"""The number of this release's engine. A worker carries the open runs of a lower one over."""

KIB = 1024
MIB = 1024 * KIB

MAX_MESSAGE_BYTES = 32 * MIB
MAX_ATTACHMENT_BYTES = 20 * MIB
"""The largest attachment. In base64 it is a third larger, and must still fit a message."""
MAX_REPLY_BYTES = 8 * MIB
"""The text, calls and reasoning of a model's reply. That is over ten times what any model writes at once."""
MAX_RESPONSE_BYTES = 64 * MIB
"""The body of a model's response. In a stream, each token comes with some 300 bytes around it."""
DEFAULT_BUDGET_USD = 10.0
LOCAL_STORE_SECONDS = 0.4
"""How long a local activity waits for the store. It holds a workflow task meanwhile, of which a worker has few."""
MAX_MAILBOX_BYTES = 128 * MIB
MAX_NESTING = 100
MAX_ITEMS = 1_000_000
"""How many items are read from generators, cursors and the like in one value, since they may never end."""
INLINE_BYTES = 256 * KIB
"""A value or payload of this size or more goes to the store, and history keeps a reference to it."""
REPEATED = "goalward-repeated"
"""Payload metadata: every later execution of the run gets this payload too, so it is stored from a smaller size."""
KEEP_INLINE = "goalward-inline"
"""Payload metadata: clients without Goalward read this payload, so it is not stored if history can hold it."""
MAX_PAYLOAD_BYTES = 2 * MIB - 16 * KIB
"""Temporal's limit, less room for what wraps a payload."""
MAX_RESULT_BYTES = 1_500_000
"""Up to this size, the goal's message is whole in the workflow's result."""
MAX_STEP_LIST_BYTES = MIB
PAGE_BYTES = MIB
"""About how much one query of a run returns."""

MAX_PARALLEL = 256
MAX_LOOK_AHEAD = 300
"""How far down the plan a step may be and still start early."""
MAX_LIST_ITEMS = 10_000
MAX_ITEMS_TO_UNDO = 2000
"""How many items with an undo one run may have, since all its undos must fit one execution's history."""
MAX_ITEMS_AT_ONCE = 1000
"""How many items one run may have under way. Temporal allows 2,000 pending activities."""
INLINE_ITEM_BYTES = 16 * KIB
"""An item or its result goes to the store from this size, since so many can be under way."""
MAX_UNREAD_MESSAGES = 1000
MAX_STEERING_CHARACTERS = 32_000
BYTES_PER_TOKEN = 3
"""Prose has about four bytes a token, so estimates err on the high side."""
DEFAULT_HISTORY_TOKENS = 64_000
"""The default of `max_history_tokens` for a model whose window is not known."""
MAX_FILE_BYTES_IN_HISTORY = 16 * MIB
"""Past this much base64, old files give way to their ids. The providers' limits on a request begin at 20 MB."""
MAX_COMPACTIONS = 8
"""For one request."""

MAX_KEPT_CALL_BYTES = 4 * MIB
"""How much of one tool's arguments and results a run keeps for `ctx.calls`."""
MAX_CALLS_PER_STEP = 1000
MAX_CALLS_PER_REPLY = 500
MAX_DEPTH = 5
MAX_ESCALATIONS = 3
ROOMY_OUTPUT_TOKENS = 2048
"""The output that a small share of the budget must buy for a call to use it. A cut-off reply is paid in vain."""
MODEL_ATTEMPTS = 4
SCHEMA_ATTEMPTS = 3
SIDE_EFFECT_ATTEMPTS = 3

DEFAULT_PATIENCE = 600.0
HEARTBEAT_TIMEOUT = 5.0
"""The default of `GOALWARD_HEARTBEAT_TIMEOUT`."""
MAX_LOST_ATTEMPTS = 8
"""How many workers may die while they do one activity's work, before that work is blamed."""
MAX_SPARE_ATTEMPTS = 200
"""How many attempts an activity may lose to stalls, deploys and other activities' crashes."""
