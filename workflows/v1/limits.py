"""Fixed limits. docs/limits.md lists them for users."""

MIB = 1024 * 1024

MAX_MESSAGE_BYTES = 32 * MIB
MAX_MAILBOX_BYTES = 128 * MIB
MAX_NESTING = 100
MAX_CALLS_PER_STEP = 1000
MAX_UPDATES = 1800
"""Temporal allows 2,000 in one execution, and answers and undos need some."""
MAX_CALLS_PER_REPLY = 500
MAX_BATCH_BYTES = 2 * MIB
"""Temporal terminates a run whose workflow task sends over 4 MB."""
INLINE_BYTES = 256 * 1024
"""A larger payload goes to the store."""
MAX_CALLS_IN_FLIGHT = 8
"""Temporal allows 10, which leaves room for a person's answer."""
MAX_HISTORY_EVENTS = 45_000
MAX_HISTORY_BYTES = 40 * MIB
MAX_DEPTH = 5
MAX_LOST_ATTEMPTS = 8
"""How often work may lose its worker before it is blamed for that."""
MAX_PASSES = 40
"""How often work is handed back by workers that are stopping or do not have its code.

Temporal picks the next worker by chance, so it takes many tries to be sure of meeting the one that has it.
"""
MAX_ESCALATIONS = 3
MODEL_ATTEMPTS = 4
SCHEMA_ATTEMPTS = 3
SIDE_EFFECT_ATTEMPTS = 3
HEARTBEAT_TIMEOUT = 5.0
PAGE_BYTES = MIB
