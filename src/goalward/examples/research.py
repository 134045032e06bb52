"""Split a question, research the parts at once, merge them, and revise until a critic is content."""

from pydantic import BaseModel, Field

from goalward import Agent, Context

MOST_REVISIONS = 2


class Question(BaseModel):
    text: str = Field(examples=["Should a small town replace its diesel buses with electric ones?"])


class Part(BaseModel):
    question: str


class Outline(BaseModel):
    parts: list[Part] = Field(min_length=1, max_length=12)


class Finding(BaseModel):
    question: str
    answer: str


class Draft(BaseModel):
    text: str
    revisions: int = 0


class Critique(BaseModel):
    problems: list[str]


class Report(BaseModel):
    text: str
    open_problems: list[str]


agent = Agent("research", description="Researches the parts of a question at once. Needs a model.", max_parallel=8)


def is_final(draft: Draft, critique: Critique) -> bool:
    return not critique.problems or draft.revisions >= MOST_REVISIONS


def needs_revision(draft: Draft, critique: Critique) -> bool:
    return not is_final(draft, critique)


@agent.action
async def split(question: Question, ctx: Context) -> list[Part]:
    """Break the question into parts that can be answered separately."""
    return (await ctx.llm.create(Outline, f"Split this into separate, smaller questions: {question.text}")).parts


@agent.action(each=Part, at_once=12)
async def research(part: Part, question: Question, ctx: Context) -> Finding:
    """Answer one part."""
    reply = await ctx.llm.chat(f"Answer briefly: {part.question}\nIt is a part of: {question.text}")
    return Finding(question=part.question, answer=reply.text)


@agent.action
async def merge(findings: list[Finding], question: Question, ctx: Context) -> Draft:
    """Write one answer from all the findings."""
    notes = "\n".join(f"- {finding.question} {finding.answer}" for finding in findings)
    return Draft(text=(await ctx.llm.chat(f"Write an answer to: {question.text}\nUse only these notes:\n{notes}")).text)


@agent.action
async def critique(draft: Draft, question: Question, ctx: Context) -> Critique:
    """Find the draft's serious problems."""
    return await ctx.llm.create(
        Critique, f"List serious problems, if any, in this answer to: {question.text}\n{draft.text}"
    )


@agent.action(requires=[needs_revision])
async def revise(draft: Draft, critique: Critique, ctx: Context) -> Draft:
    """Mend the problems. The new draft retires the old critique."""
    reply = await ctx.llm.chat(f"Rewrite this to mend {critique.problems}:\n{draft.text}")
    return Draft(text=reply.text, revisions=draft.revisions + 1)


@agent.action(requires=[is_final])
def publish(draft: Draft, critique: Critique) -> Report:
    """Hand in the draft, with what the critic still objects to."""
    return Report(text=draft.text, open_problems=critique.problems)


agent.goal("answered", Report)
