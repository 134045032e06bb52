"""Alembic's entry point. It runs the migrations on the connection that `Store` has opened and locked."""

from alembic import context

from goalward.store.tables import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()
