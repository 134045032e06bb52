"""Send an invoice, wait three days for the payment, remind after one, and else write it off."""

import sys
from datetime import timedelta
from decimal import Decimal

from pydantic import BaseModel, Field

from goalward import Agent, Context

DAY = timedelta(days=1)


class Invoice(BaseModel):
    number: str = Field(examples=["2031-007"])
    amount: Decimal = Field(gt=0, examples=["250.00"])


class Issued(BaseModel):
    pass


class Payment(BaseModel):
    reference: str
    amount: Decimal = Field(gt=0)


class Overdue(BaseModel):
    pass


class Reminded(BaseModel):
    pass


class Unpaid(BaseModel):
    pass


class Closed(BaseModel):
    payment: str | None
    written_off: Decimal


agent = Agent("invoice", description="Sends an invoice, waits for its payment, reminds, and writes it off.")


def mail(text: str, key: str) -> None:
    """Stands in for a mail service. A real one takes the key, so that a crash cannot send a mail twice."""
    print(f"mail {key}: {text}", file=sys.stderr, flush=True)


@agent.action(side_effect=True, idempotent=True)
def send(invoice: Invoice, ctx: Context) -> Issued:
    mail(f"Please pay ${invoice.amount} for invoice {invoice.number}.", ctx.idempotency_key)
    return Issued()


@agent.wait(Payment, timeout=DAY, otherwise=Overdue)
def payment(invoice: Invoice, issued: Issued) -> str:
    return f"Invoice {invoice.number} is to be paid"


@agent.action(side_effect=True, idempotent=True)
def remind(invoice: Invoice, overdue: Overdue, ctx: Context) -> Reminded:
    mail(f"Invoice {invoice.number} is still open.", ctx.idempotency_key)
    return Reminded()


@agent.wait(Payment, timeout=2 * DAY, otherwise=Unpaid)
def late_payment(invoice: Invoice, reminded: Reminded) -> str:
    return f"Invoice {invoice.number} is overdue"


@agent.action
def settle(invoice: Invoice, payment: Payment) -> Closed:
    return Closed(payment=payment.reference, written_off=max(Decimal(0), invoice.amount - payment.amount))


@agent.action(cost=10)
def write_off(invoice: Invoice, unpaid: Unpaid) -> Closed:
    return Closed(payment=None, written_off=invoice.amount)


agent.goal("closed", Closed)
