"""Agents that leave something of every kind behind: facts, files, sub-runs, turns and open requests."""

from pydantic import BaseModel

from goalward import Agent, Attachment, Context


class Note(BaseModel):
    text: str
    file: Attachment | None = None


class Kept(BaseModel):
    tenant: str | None
    earlier: list
    inner: str | None = None


class Seen(BaseModel):
    tenant: str | None


class Paid(BaseModel):
    by: str | None


inner = Agent("tenant_inner")
keeper = Agent("tenant_keeper")
payer = Agent("tenant_payer")
talker = Agent("tenant_talker", system="Answer briefly.")
AGENTS = (keeper, payer, talker)


@inner.action
def look(note: Note, ctx: Context) -> Seen:
    return Seen(tenant=ctx.tenant)


@keeper.action
async def keep(note: Note, ctx: Context) -> Kept:
    scopes = (ctx.memory, ctx.memory.shared, ctx.memory.scope("user-1"))
    earlier = [await scope.recall("note") for scope in scopes]
    for scope in scopes:
        await scope.save("note", note.text)
    if note.text.startswith("fail"):
        raise ValueError(note.text)
    return Kept(tenant=ctx.tenant, earlier=earlier, inner=(await ctx.run(inner, Note(text=note.text))).tenant)


@payer.action(side_effect=True, approval=True)
def pay(note: Note, ctx: Context) -> Paid:
    return Paid(by=ctx.approval.by)


for agent, result in ((inner, Seen), (keeper, Kept), (payer, Paid)):
    agent.goal("done", result)
