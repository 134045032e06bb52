"""Score, revise, approve. A revised draft retires its old review, so the loop needs no bookkeeping."""

import re

from pydantic import BaseModel, Field

from goalward import Agent, Expression

FILLER = re.compile(r"\b(very|really|basically|actually|just)\b ?", re.IGNORECASE)


class Draft(BaseModel):
    text: str = Field(examples=["This is really a very good plan."])


class Review(BaseModel):
    value: float
    needs_edit: bool


class Approved(BaseModel):
    text: str


agent = Agent("review", description="Revises a draft until its review is good enough.", input=Draft)


def needs_work(review: Review) -> bool:
    return review.needs_edit


@agent.action
def score(draft: Draft) -> Review:
    """Each filler word costs a quarter of the score."""
    fillers = len(FILLER.findall(draft.text))
    return Review(value=max(0, 1 - fillers / 4), needs_edit=fillers > 0)


@agent.action(requires=[needs_work])
def revise(draft: Draft) -> Draft:
    """Strike the filler words."""
    return Draft(text=FILLER.sub("", draft.text))


@agent.action(requires=[Expression(Review, "value >= 0.8 && !needs_edit")])
def approve(draft: Draft) -> Approved:
    """Accept the draft as it stands."""
    return Approved(text=draft.text)


agent.goal("approved", Approved)
