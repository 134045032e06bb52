"""The tables as they are today. Every change needs a migration."""

from sqlalchemy import Column, Double, Index, Integer, LargeBinary, MetaData, Table, Text

REVISION = "0002"
"""The newest migration. A database that is at this revision is opened without loading Alembic."""
VERSION_TABLE = "goalward_version"

metadata = MetaData()

facts = Table(
    "goalward_facts",
    metadata,
    Column("scope", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("value", Text, nullable=False),
    Column("saved_at", Double, nullable=False),
)

payloads = Table(
    "goalward_payloads",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("data", LargeBinary, nullable=False),
)

histories = Table(
    "goalward_histories",
    metadata,
    Column("execution", Text, primary_key=True),
    Column("namespace", Text, nullable=False),
    Column("run", Text, nullable=False),
    Column("agent", Text, nullable=False),
    Column("state", Text, nullable=False),
    Column("status", LargeBinary),
    Column("started_at", Double, nullable=False),
    Column("closed_at", Double, nullable=False),
    Column("history", LargeBinary, nullable=False),
    Index("goalward_histories_by_run", "namespace", "run"),
    Index("goalward_histories_by_time", "namespace", "closed_at"),
)

scratch = Table(
    "goalward_scratch",
    metadata,
    Column("execution", Text, primary_key=True),
    Column("topic", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("data", LargeBinary),
    Column("written_at", Double, nullable=False),
)

turns = Table(
    "goalward_turns",
    metadata,
    Column("namespace", Text, primary_key=True),
    Column("conversation", Text, primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("run", Text, nullable=False),
    Column("token", Text, nullable=False),
    Column("started_at", Double, nullable=False),
    Column("said", LargeBinary),
    Column("tokens", Integer, nullable=False),
    Column("calls", LargeBinary),
    Column("summary", LargeBinary),
    Column("summary_until", Integer),
    Column("summary_tokens", Integer),
    Index("goalward_turns_by_run", "namespace", "run", unique=True),
)
