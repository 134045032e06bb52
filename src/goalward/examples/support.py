"""A support chat inside a FastAPI service. Run it with `uvicorn goalward.examples.support:app`."""

import asyncio
import contextlib
import sqlite3
from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import Depends, FastAPI, Header, HTTPException
from pydantic import Field

from goalward import Agent, Client, Context, NotApplied, serve, tool
from goalward.web import Access, agui, thread_id

POLICY = "You help the customers of a lamp shop. Look their orders up, and refund one that came broken."
LOGINS = {"Bearer ada-token": "ada", "Bearer staff-token": "staff"}  # Your own login goes here.
TABLES = """CREATE TABLE IF NOT EXISTS refunds (key PRIMARY KEY, order_id, amount);
    CREATE TABLE IF NOT EXISTS orders AS SELECT 'A-1' AS id, 'ada' AS customer, 'desk lamp' AS item, 250 AS amount;"""


@tool(visible=True)
async def orders(ctx: Context[sqlite3.Connection]) -> list[sqlite3.Row]:
    """List this customer's orders."""
    return ctx.deps.execute("SELECT id, item, amount FROM orders WHERE customer = ?", [ctx.tags["customer"]]).fetchall()


@tool(side_effect=True, idempotent=True, key=["order"], approval=True, on_denial="tell_model", visible=True)
async def refund(order: str, amount: Annotated[float, Field(gt=0)], ctx: Context[sqlite3.Connection]) -> str:
    """Pay back some or all of an order."""
    others = "SELECT total(amount) FROM refunds WHERE order_id = ? AND key != ?"
    paid = ctx.deps.execute(others, [order, ctx.idempotency_key]).fetchone()[0]
    if not any(one["id"] == order and paid + amount <= one["amount"] for one in await orders(ctx)):
        raise NotApplied("This customer has no such order, or not that much is left of it.")
    ctx.deps.execute("INSERT OR IGNORE INTO refunds VALUES (?, ?, ?)", [ctx.idempotency_key, order, amount])
    return f"Refunded ${amount:.2f}."


agent = Agent("support", system=POLICY, tools=[orders, refund], description="Answers, and refunds with approval.")


@contextlib.asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    with contextlib.closing(sqlite3.connect("shop.db", isolation_level=None)) as db:
        db.executescript(TABLES).connection.row_factory = sqlite3.Row
        app.state.client = await Client.connect(task_queue="support")
        worker = asyncio.create_task(serve(agent, task_queue="support", deps=db))
        yield
        worker.cancel()
        await asyncio.wait([worker])


def access(thread: Annotated[str, Depends(thread_id)], authorization: Annotated[str, Header()] = "") -> Access:
    """A thread is named "CUSTOMER:TOPIC". Customers reach only their own, and only staff may approve."""
    user, customer = LOGINS.get(authorization), thread.partition(":")[0]
    if user not in ("staff", customer):
        raise HTTPException(403, "This is not your conversation.")
    return Access(thread, tags={"customer": customer}, may_answer=user == "staff", name=user)


app = FastAPI(lifespan=lifespan)
app.include_router(agui(agent, lambda: app.state.client, access=access), prefix="/chat")
