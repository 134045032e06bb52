"""SQL conditions on names."""

from collections.abc import Iterable

import sqlalchemy as sa

from goalward.protocol.tenants import prefix_of


def starts_with(column: sa.ColumnElement[str], start: str) -> sa.ColumnElement[bool]:
    """Return the condition for this exact start. SQLite's LIKE would take "Acme" for "acme"."""
    return sa.func.substr(column, 1, len(start)) == start


def of_tenants(column: sa.ColumnElement[str], tenants: Iterable[str] | None) -> sa.ColumnElement[bool]:
    """Return the condition for the names that belong to any of these tenants. None stands for all names."""
    return sa.true() if tenants is None else sa.or_(sa.false(), *(starts_with(column, prefix_of(t)) for t in tenants))
