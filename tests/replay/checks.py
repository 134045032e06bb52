"""What the tests of replay share."""

import random

from goalward.replay import replay

ran = []
"""Tools and side effects add their names to this when they run."""


def varied(request):
    return f"{request['messages'][-1]['content'][:20]} {random.random()}"


async def first(agents, client, run, **options):
    (result,) = await replay(agents, run, client=client, **options)
    return result.step, result.difference
