"""What 0.2 adds: notes on open executions, the turns of conversations, erasure and statistics."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "goalward_scratch",
        sa.Column("execution", sa.Text, primary_key=True),
        sa.Column("topic", sa.Text, primary_key=True),
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("data", sa.LargeBinary),
        sa.Column("written_at", sa.Double, nullable=False),
    )
    op.create_table(
        "goalward_turns",
        sa.Column("namespace", sa.Text, primary_key=True),
        sa.Column("conversation", sa.Text, primary_key=True),
        sa.Column("position", sa.Integer, primary_key=True),
        sa.Column("run", sa.Text, nullable=False),
        sa.Column("token", sa.Text, nullable=False),
        sa.Column("started_at", sa.Double, nullable=False),
        sa.Column("said", sa.LargeBinary),
        sa.Column("tokens", sa.Integer, nullable=False),
        sa.Column("calls", sa.LargeBinary),
        sa.Column("summary", sa.LargeBinary),
        sa.Column("summary_until", sa.Integer),
        sa.Column("summary_tokens", sa.Integer),
    )
    op.create_index("goalward_turns_by_run", "goalward_turns", ["namespace", "run"], unique=True)
    op.drop_index("goalward_histories_by_run", "goalward_histories")
    op.create_index("goalward_histories_by_run", "goalward_histories", ["namespace", "run", "closed_at"])
    op.create_index("goalward_histories_by_start", "goalward_histories", ["namespace", "started_at", "execution"])
    _add_erasure()
    _add_statistics()


def _add_erasure() -> None:
    op.create_table(
        "goalward_payload_uses",
        sa.Column("digest", sa.Text, primary_key=True),
        sa.Column("namespace", sa.Text, primary_key=True),
        sa.Column("run", sa.Text, primary_key=True),
    )
    op.create_index("goalward_payload_uses_by_run", "goalward_payload_uses", ["namespace", "run"])
    # 0.1 did not note whose a payload is. The first erasure finds that out.
    op.execute("INSERT INTO goalward_payload_uses SELECT digest, '', '' FROM goalward_payloads")
    op.create_table("goalward_erased", sa.Column("name", sa.Text, primary_key=True))
    op.create_table(
        "goalward_erasing",
        sa.Column("namespace", sa.Text, primary_key=True),
        sa.Column("execution", sa.Text, primary_key=True),
        sa.Column("workflow", sa.Text, nullable=False),
    )


def _add_statistics() -> None:
    """The rows for what is already archived come later, since reading a history takes the user's codec."""
    op.create_table(
        "goalward_measured",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("execution", sa.Text, nullable=False),
        sa.Column("agent", sa.Text, nullable=False),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("started_at", sa.Double, nullable=False),
        sa.Column("tags", sa.Text, nullable=False),
    )
    op.create_index("goalward_measured_by_execution", "goalward_measured", ["execution"], unique=True)
    op.create_table(
        "goalward_series",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("namespace", sa.Text, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
    )
    op.create_index("goalward_series_by_name", "goalward_series", ["namespace", "name"], unique=True)
    op.create_table(
        "goalward_measures",
        sa.Column("measured", sa.Integer, nullable=False),
        sa.Column("series", sa.Integer, nullable=False),
        sa.Column("microseconds", sa.BigInteger, nullable=False),
        sa.Column("failed", sa.Integer, nullable=False),
        sa.Column("fell_back", sa.Integer, nullable=False),
        sa.Column("cost_usd", sa.Double),
        sa.Column("declared_cost", sa.Double),
    )
    covered = ["series", "microseconds", "measured", "failed", "fell_back", "cost_usd"]
    op.create_index("goalward_measures_by_series", "goalward_measures", covered)
    op.create_index("goalward_measures_by_run", "goalward_measures", ["measured", "series"])
