"""Fetch, validate, export. Flags keep the export from running on rows that nobody checked."""

from collections import Counter
from decimal import Decimal
from pathlib import Path

from pydantic import BaseModel, Field

from goalward import Agent, Fail
from goalward.examples.spreadsheet import read_amounts, read_rows


class Source(BaseModel):
    path: str | None = Field(
        default=None, description="A CSV file with id, customer and amount; leave empty for a sample."
    )


class Order(BaseModel):
    id: str
    customer: str
    amount: Decimal


class Orders(BaseModel):
    orders: list[Order]


class Export(BaseModel):
    rows: int
    total: Decimal
    by_customer: dict[str, Decimal]


agent = Agent("data-pipeline", description="Reads, checks and sums a CSV file of orders.", supervision=Fail())


@agent.action(establishes=["fetched"])
def fetch(source: Source) -> Orders:
    """Read the file."""
    rows = read_rows(Path(source.path or Path(__file__).with_name("orders.csv")), ["id", "customer", "amount"])
    amounts = read_amounts({line: row["amount"] for line, row in rows.items()})
    return Orders(orders=[Order(id=r["id"], customer=r["customer"], amount=amounts[line]) for line, r in rows.items()])


@agent.action(requires=["fetched"], establishes=["validated"])
def validate(table: Orders) -> None:
    """Refuse an order that is listed twice."""
    if twice := [id for id, times in Counter(order.id for order in table.orders).items() if times > 1]:
        raise ValueError(f"these ids appear more than once: {', '.join(twice)}")


@agent.action(requires=["validated"], establishes=["exported"])
def export(table: Orders) -> Export:
    """Sum the orders by customer."""
    sums: dict[str, Decimal] = {}
    for order in table.orders:
        sums[order.customer] = sums.get(order.customer, Decimal()) + order.amount
    return Export(rows=len(table.orders), total=sum(sums.values(), Decimal()), by_customer=sums)


agent.goal("exported", Export, requires=["exported"])
