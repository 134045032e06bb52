"""Fixed limits. docs/limits.md lists them for users.

Workflow code reads some of them, so changing one of those changes how stored histories replay.
"""

KIB = 1024
MIB = 1024 * KIB

MAX_MESSAGE_BYTES = 32 * MIB
MAX_MAILBOX_BYTES = 128 * MIB
MAX_NESTING = 100
INLINE_BYTES = 256 * KIB
"""A value or payload of this size or more goes to the store, and history keeps a reference to it."""
PAGE_BYTES = MIB
"""About how much one query of a run returns."""

MAX_CALLS_PER_STEP = 1000
MAX_CALLS_PER_REPLY = 500
MAX_DEPTH = 5
MAX_ESCALATIONS = 3
MODEL_ATTEMPTS = 4
SCHEMA_ATTEMPTS = 3
SIDE_EFFECT_ATTEMPTS = 3

HEARTBEAT_TIMEOUT = 5.0
MAX_LOST_ATTEMPTS = 8
"""How often an activity may lose its worker before it is blamed for that."""
MAX_REQUEUES = 40
"""How often an activity is put back on its queue by workers that are stopping or do not have its code.

Temporal picks the next worker by chance, so it takes many tries to be sure of meeting the one that has it.
"""
