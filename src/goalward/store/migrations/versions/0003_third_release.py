"""What 0.3 adds: the runs that wrote each fact, its mark, the ids of runs, and the known part of a cost."""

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
    # The runs with an unknown cost are measured again, from the archive.
    unpriced = "SELECT measured FROM goalward_measures WHERE cost_usd IS NULL"
    op.execute(f"DELETE FROM goalward_measured WHERE id IN ({unpriced})")
    op.execute(f"DELETE FROM goalward_measures WHERE measured IN ({unpriced})")
