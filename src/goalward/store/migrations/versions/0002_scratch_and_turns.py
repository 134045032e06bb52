"""What workers note about executions that are open, and the turns of conversations."""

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
