"""The source of an app that workers of 0.1, of 0.2 and of today can all serve. Each effect is logged to a file."""

APP = """
    import asyncio, os, httpx2
    from decimal import Decimal
    from pydantic import BaseModel
    from goalward import *

    class Ask(BaseModel): text: str
    class Room(BaseModel): text: str
    class Pile(BaseModel): text: str; count: int; weight: str = "x" * 200_000
    class Report(BaseModel): text: str

    def log(name, what, ctx):
        with open("effects", "a") as file: print(name, what, ctx.idempotency_key, file=file)

    def new(name):
        agent = globals()[f"agent_{name}"] = Agent(name, input=Ask)
        agent.goal("done", Report)
        return agent

    @tool(side_effect=True)
    def tip(name: str, amount: Decimal, ctx: Context) -> str:
        log(name, "tip", ctx)
        return "tipped"

    @tool(side_effect=True, approval=True)
    def wire(name: str, ctx: Context) -> str:
        log(name, "wire", ctx)
        return "wired"

    async def post(key):
        async with httpx2.AsyncClient(timeout=60) as http:
            order, headers = {"id": 1, "amount": 5}, {"Idempotency-Key": key}
            (await http.post(os.environ["SHOP_URL"], json=order, headers=headers)).raise_for_status()

    @tool(side_effect=True)
    async def charge(name: str, ctx: Context) -> str:
        log(name, "charge", ctx)
        await post(ctx.idempotency_key)
        return "charged"

    @new("looping").action
    async def talk(ask: Ask, ctx: Context) -> Report:
        return Report(text=(await ctx.llm.chat(ask.text, tools=[tip, wire])).text)

    @new("paying").action(side_effect=True, supervision=Retry(2, 0))
    async def pay(ask: Ask, ctx: Context) -> Report:
        await ctx.call(tip, name=ask.text, amount="1.50")
        log(ask.text, "pay", ctx)
        await post(ctx.idempotency_key)
        return Report(text="paid")

    @new("charging").action
    async def buy(ask: Ask, ctx: Context) -> Report:
        for _ in range(2): await ctx.call(tip, name=ask.text, amount=1)
        return Report(text=await ctx.call(charge, name=ask.text))

    def book(ask: Ask, ctx: Context) -> Room:
        log(ask.text, "book", ctx)
        return Room(text=ask.text)

    def release(room: Room, ctx: Context) -> None: log(room.text, "release", ctx)

    trip = new("trip")
    trip.action(side_effect=True, undo=release)(book)

    @trip.action(side_effect=True, approval=True, approval_timeout=3600)
    def fly(room: Room, ctx: Context) -> Report:
        log(room.text, "fly", ctx)
        return Report(text="flown")

    greeting = new("greeting")

    @greeting.action
    def greet(ask: Ask) -> Report: return Report(text=ask.text * 100_000)

    @new("parent").action
    async def delegate(ask: Ask, ctx: Context) -> Report:
        greeted = await ctx.run(greeting, Ask(text="hello"))
        return Report(text=f"{(await ctx.run(trip, ask)).text} {len(greeted.text)}")

    @new("grandparent").action
    async def hand_down(ask: Ask, ctx: Context) -> Report: return await ctx.run(agent_parent, ask)

    @new("asking").question(Report)
    def which(ask: Ask) -> str: return "Which?"

    piling = Agent("piling", input=Ask)

    @piling.action
    def begin(ask: Ask) -> Pile: return Pile(text=ask.text, count=0)

    def is_last(pile: Pile) -> bool: return pile.count == 11

    @piling.action(side_effect=True, max_runs=20, approval=is_last)
    def add(pile: Pile, ctx: Context) -> Pile:
        log(pile.text, "add", ctx)
        return Pile(text=pile.text, count=pile.count + 1)

    def is_high(pile: Pile) -> bool: return pile.count >= 12
    piling.goal("high", Pile, requires=[is_high])

    if hasattr(Context, "sleep"):
        @new("napping").action
        async def nap(ask: Ask, ctx: Context) -> Report:
            await ctx.call(tip, name=ask.text, amount=1)
            await ctx.sleep(25)
            return Report(text="woke")

        listing = new("listing")

        @listing.action
        def split(ask: Ask) -> list[Room]: return [Room(text=f"item{number}") for number in range(4)]

        @listing.action(each=Room, side_effect=True, at_once=2, undo=release)
        async def settle(room: Room, ctx: Context) -> Pile:
            await ctx.call(tip, name=room.text, amount=1)
            if room.text in ("item1", "item2"): await ctx.call(wire, name=room.text)
            return Pile(text=room.text, count=1, weight="")

        @listing.action
        def total(piles: list[Pile]) -> Report: return Report(text=" ".join(pile.text for pile in piles))

        @tool(side_effect=True, key=["order"], approval=True)
        def refund(order: str, ctx: Context) -> str:
            log(order, "refund", ctx)
            return "refunded"

        @new("chatting").action
        async def reply(ask: Ask, ctx: Context) -> Report:
            return Report(text=(await ctx.conversation.chat(ask.text, tools=[refund])).text)

        new("billing").wait(Report, name="payment")(lambda: "Pay")
"""
