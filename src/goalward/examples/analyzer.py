"""Two goals. A run does only what its goal needs."""

import re
from collections import Counter

from pydantic import BaseModel, Field

from goalward import Agent


class Document(BaseModel):
    text: str = Field(examples=["Plans change. Good plans change cheaply."])


class Words(BaseModel):
    words: list[str]


class Statistics(BaseModel):
    words: int
    distinct_words: int


class Keywords(BaseModel):
    keywords: list[str]


agent = Agent("analyzer", description="Counts a text's words, or finds its keywords: two goals.")


@agent.action
def split_words(document: Document) -> Words:
    """Split the text into lower-case words."""
    return Words(words=re.findall(r"\w+", document.text.casefold()))


@agent.action
def count_words(split: Words) -> Statistics:
    """Count all words and distinct ones."""
    return Statistics(words=len(split.words), distinct_words=len(set(split.words)))


@agent.action
def find_keywords(split: Words) -> Keywords:
    """Pick the most frequent longer words."""
    return Keywords(keywords=[word for word, _ in Counter(w for w in split.words if len(w) > 4).most_common(5)])


agent.goal("statistics", Statistics)
agent.goal("keywords", Keywords)
