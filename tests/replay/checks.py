"""What the tests of replay share."""

from goalward.replay import replay

ran = []
"""Tools and side effects add their names to this when they run."""


async def first(agents, client, run, **options):
    (result,) = await replay(agents, run, client=client, **options)
    return result.step, result.difference
