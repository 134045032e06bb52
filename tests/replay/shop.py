"""An agent with several routes, which a test can change in one place at a time."""

from pydantic import BaseModel

from goalward import Agent, Context, tool
from support.model_server import tool_call

ran = []
"""The tools, side effects and undos that have run."""


class Ticket(BaseModel):
    text: str
    amount: int = 0


class Claim(BaseModel):
    amount: int


class Question(BaseModel):
    text: str


class Checked(BaseModel):
    amount: int


class Reply(BaseModel):
    text: str


def shop(
    name="shop",
    *,
    prompt="Answer kindly.",
    quick_cost=1,
    small=50,
    described="How many are in stock.",
    without=(),
    fee=0,
    item="lamp",
    rules=(),
    asks_above=500,
    **options,
):
    agent = Agent(name, **options)

    def action(**options):
        return lambda function: function if function.__name__ in without else agent.action(**options)(function)

    @tool(description=described, requires=rules)
    def stock(item: str) -> int:
        ran.append("stock")
        return 7

    @tool(side_effect=True, requires=rules)
    def transfer(amount: int) -> str:
        ran.append("transfer")
        return "sent"

    def is_small(claim: Claim) -> bool:
        return claim.amount <= small

    def is_large(checked: Checked) -> bool:
        return checked.amount > asks_above

    @action()
    def sort(ticket: Ticket) -> Claim | Question:
        return Claim(amount=ticket.amount) if ticket.amount else Question(text=ticket.text)

    @action()
    async def answer(question: Question, ctx: Context) -> Reply:
        return Reply(text=(await ctx.llm.chat(question.text, system=prompt, tools=[stock])).text)

    @action(cost=quick_cost, requires=[is_small])
    def quick_check(claim: Claim) -> Checked:
        return Checked(amount=claim.amount)

    @action(cost=3)
    async def full_check(claim: Claim, ctx: Context) -> Checked:
        await ctx.call(stock, item=item)
        return Checked(amount=claim.amount - fee)

    @action(side_effect=True, approval=is_large, undo=lambda: ran.append("undo"))
    async def pay(checked: Checked, ctx: Context) -> Reply:
        ran.append("pay")
        return Reply(text=await ctx.call(transfer, amount=checked.amount))

    agent.goal("replied", Reply)
    return agent


def clerk(request):
    """Looks at the stock, and then answers."""
    last = request["messages"][-1]
    return f"We have {last['content']}." if last["role"] == "tool" else [tool_call("stock", "a", item="lamp")]


def differences(results):
    return {result.run.rpartition("-")[2]: result.step for result in results if result.verdict != "same"}
