"""The tables as they are today. Every change needs a migration."""

from sqlalchemy import BigInteger, Column, Double, Index, Integer, LargeBinary, MetaData, Table, Text

REVISION = "0003"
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
    Column("untrusted", Text),  # A JSON list of sources, if untrusted text has gone into the value.
)

# The runs whose data is in a fact. It is deleted when the last of them is erased. `saved_facts.py` explains `heir`.
fact_writers = Table(
    "goalward_fact_writers",
    metadata,
    Column("scope", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("namespace", Text, primary_key=True),
    Column("run", Text, primary_key=True),
    Column("heir", Text, nullable=False),
    Index("goalward_fact_writers_by_run", "namespace", "run"),
)

payloads = Table(
    "goalward_payloads",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("data", LargeBinary, nullable=False),
)

# A payload is deleted when the last run that has stored it is erased.
payload_uses = Table(
    "goalward_payload_uses",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("namespace", Text, primary_key=True),
    Column("run", Text, primary_key=True),
    Index("goalward_payload_uses_by_run", "namespace", "run"),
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
    # Without the time, SQLite finds a run's later executions by reading every history that has closed since.
    Index("goalward_histories_by_run", "namespace", "run", "closed_at"),
    Index("goalward_histories_by_time", "namespace", "closed_at"),
    Index("goalward_histories_by_start", "namespace", "started_at", "execution"),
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
    Column("tokens", Integer, nullable=False),  # This and `summary_tokens` were written by 0.2, and are not read.
    Column("calls", LargeBinary),
    Column("summary", LargeBinary),
    Column("summary_until", Integer),
    Column("summary_tokens", Integer),
    Index("goalward_turns_by_run", "namespace", "run", unique=True),
)

# Only a hash of each erased run's namespace and id, since an id can name a person.
erased = Table("goalward_erased", metadata, Column("name", Text, primary_key=True))

# By the same hash, the runs whose ids were chosen, and those that were retried or are parked.
run_ids = Table(
    "goalward_run_ids",
    metadata,
    Column("name", Text, primary_key=True),
    Column("execution", Text),
    Column("noted_at", Double, nullable=False),
    Column("is_parked", Integer, nullable=False),
)

# The workflows that an erasure has taken out of the store, and that Temporal may still have.
erasing = Table(
    "goalward_erasing",
    metadata,
    Column("namespace", Text, primary_key=True),
    Column("execution", Text, primary_key=True),
    Column("workflow", Text, nullable=False),
)

# The archived executions that `measures` covers. `tags` has a hash of each tag, which a codec may hide, and
# of the tenant.
measured = Table(
    "goalward_measured",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("execution", Text, nullable=False),
    Column("agent", Text, nullable=False),
    Column("state", Text, nullable=False),
    Column("started_at", Double, nullable=False),
    Column("tags", Text, nullable=False),
    Index("goalward_measured_by_execution", "execution", unique=True),
)

# The words by which a search finds a measured execution, as a payload that has been through the codec.
search_words = Table(
    "goalward_search_words",
    metadata,
    Column("execution", Text, primary_key=True),
    Column("words", LargeBinary, nullable=False),
)

# The agents, actions, tools and models that `measures` is about. `name` is a JSON list: the kind, an agent and a name.
series = Table(
    "goalward_series",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("namespace", Text, nullable=False),
    Column("name", Text, nullable=False),
    Index("goalward_series_by_name", "namespace", "name", unique=True),
)

# A row for each run, step, tool call and request to a model. The first index holds all that statistics read, with
# the times in order.
measures = Table(
    "goalward_measures",
    metadata,
    Column("measured", Integer, nullable=False),
    Column("series", Integer, nullable=False),
    Column("microseconds", BigInteger, nullable=False),
    Column("failed", Integer, nullable=False),
    Column("fell_back", Integer, nullable=False),
    Column("cost_usd", Double),
    Column("declared_cost", Double),
    Column("known_usd", Double),  # Where `cost_usd` is unknown, the part of it that is known, if there is any.
    Index("goalward_measures_by_series", "series", "microseconds", "measured", "failed", "fell_back", "cost_usd"),
    Index("goalward_measures_by_run", "measured", "series"),
    Index("goalward_measures_partly_known", "series", "known_usd"),
)

# What `goalward limit` has set. `accounts.py` explains this table and the next two.
limits = Table(
    "goalward_limits",
    metadata,
    Column("namespace", Text, primary_key=True),
    Column("account", Text, primary_key=True),
    Column("usd", Double),
    Column("per", Text, nullable=False),
    Column("calls_at_once", Integer),
)

# The model calls under way. With no `expires_at`, a row has run out and was charged, or with no `usd` it is settled.
reservations = Table(
    "goalward_reservations",
    metadata,
    Column("namespace", Text, primary_key=True),
    Column("account", Text, primary_key=True),
    Column("call", Text, primary_key=True),
    Column("worker", Text, nullable=False),
    Column("usd", Double),
    Column("started_at", Double, nullable=False),
    Column("expires_at", Double),
)

# What each tenant's calls have cost on each day in UTC, by the day's ordinal.
spend = Table(
    "goalward_spend",
    metadata,
    Column("namespace", Text, primary_key=True),
    Column("account", Text, primary_key=True),
    Column("day", Integer, primary_key=True),
    Column("usd", Double, nullable=False),
    Column("reply_tokens", Integer, nullable=False),
)
