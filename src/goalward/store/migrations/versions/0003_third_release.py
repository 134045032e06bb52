"""What 0.3 adds: each fact's writers and mark, the ids and words of runs, the known part of a cost, and limits."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("goalward_facts", sa.Column("untrusted", sa.Text))
    op.create_table(
        "goalward_fact_writers",
        sa.Column("scope", sa.Text, primary_key=True),
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("namespace", sa.Text, primary_key=True),
        sa.Column("run", sa.Text, primary_key=True),
        sa.Column("heir", sa.Text, nullable=False),
    )
    op.create_index("goalward_fact_writers_by_run", "goalward_fact_writers", ["namespace", "run"])
    op.create_table(
        "goalward_run_ids",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("execution", sa.Text),
        sa.Column("noted_at", sa.Double, nullable=False),
        sa.Column("is_parked", sa.Integer, nullable=False),
    )
    op.add_column("goalward_measures", sa.Column("known_usd", sa.Double))
    op.create_index("goalward_measures_partly_known", "goalward_measures", ["series", "known_usd"])
    op.create_table(
        "goalward_search_words",
        sa.Column("execution", sa.Text, primary_key=True),
        sa.Column("words", sa.LargeBinary, nullable=False),
    )
    # All runs are measured again, from the archive, for their words and the known part of their cost.
    op.execute("DELETE FROM goalward_measured")
    op.execute("DELETE FROM goalward_measures")
    _create_accounts()


def _create_accounts() -> None:
    def key() -> list[sa.Column[str]]:
        return [sa.Column(name, sa.Text, primary_key=True) for name in ("namespace", "account")]

    op.create_table(
        "goalward_limits",
        *key(),
        sa.Column("usd", sa.Double),
        sa.Column("per", sa.Text, nullable=False),
        sa.Column("calls_at_once", sa.Integer),
    )
    op.create_table(
        "goalward_reservations",
        *key(),
        sa.Column("call", sa.Text, primary_key=True),
        sa.Column("worker", sa.Text, nullable=False),
        sa.Column("usd", sa.Double),
        sa.Column("started_at", sa.Double, nullable=False),
        sa.Column("expires_at", sa.Double),
    )
    op.create_table(
        "goalward_spend",
        *key(),
        sa.Column("day", sa.Integer, primary_key=True),
        sa.Column("usd", sa.Double, nullable=False),
        sa.Column("reply_tokens", sa.Integer, nullable=False),
    )
