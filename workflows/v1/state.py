"""Everything that the parts of one run share."""

from dataclasses import dataclass, field
from typing import Any

from goalward.records.manifest import Manifest
from goalward.records.resume_state import ResumeState as Carry
from goalward.records.status import Status

from .budget import Budget
from .desk import Desk
from .ledger import Ledger
from .reporter import Reporter
from .scope import Scope
from .transcripts import Transcripts


@dataclass
class RunState:
    manifest: Manifest
    carry: Carry
    """What this execution began with."""
    scope: Scope
    reporter: Reporter
    budget: Budget
    desk: Desk
    ledger: Ledger
    effects: dict[str, Any]
    sub_runs: dict[str, Status] = field(default_factory=dict)
    """The last word from each sub-run that is under way."""
    updates: int = 0
    """How many this execution has accepted."""
    transcripts: Transcripts = field(default_factory=Transcripts)
