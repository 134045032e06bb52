"""A refund that is paid once, whatever crashes. `python -m goalward.examples.shop` plays the shop."""

import os

import httpx2
from pydantic import BaseModel, Field

from goalward import Agent, Context, NotApplied


class Complaint(BaseModel):
    text: str = Field(examples=["Order A-1042 arrived broken. Please refund it."])


class Claim(BaseModel):
    order_id: str = Field(pattern=r"^[\w-]+$")


class Order(BaseModel):
    id: str
    amount: float


class Refund(BaseModel):
    payment_id: str
    amount: float


SHOP = os.environ.get("SHOP_URL", "http://127.0.0.1:8790")
agent = Agent("refund", description="Refunds an order, with approval above $100. Needs a model.", budget_usd=0.05)


@agent.action
async def read_claim(complaint: Complaint, ctx: Context) -> Claim:
    return await ctx.llm.create(Claim, f"Which order is this about?\n\n{complaint.text}")


@agent.action(cost=1)
def look_up_order(claim: Claim) -> Order:
    return Order(**httpx2.get(f"{SHOP}/orders/{claim.order_id}").raise_for_status().json())


@agent.action(cost=5)
def look_up_archive(claim: Claim) -> Order:
    return Order(**httpx2.get(f"{SHOP}/archive/{claim.order_id}").raise_for_status().json())


@agent.action(side_effect=True, idempotent=True, approval=lambda order: order.amount > 100)
def pay(order: Order, ctx: Context) -> Refund:
    answer = httpx2.post(f"{SHOP}/refunds", json=order.model_dump(), headers={"Idempotency-Key": ctx.idempotency_key})
    if answer.status_code == 402:
        raise NotApplied(answer.text)
    return Refund(**answer.raise_for_status().json())


agent.goal("refunded", Refund)
