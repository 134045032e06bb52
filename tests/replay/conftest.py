import pytest

from goalward.replay import replay

from .checks import ran


@pytest.fixture
def same(model):
    """`await same(agents, client, *runs)` asserts that they replay as the same, with no request and no tool."""

    async def check(agents, client, *runs, **options):
        asked = len(model.requests)
        ran.clear()
        results = await replay(agents, *runs, client=client, **options)
        assert [str(result) for result in results if result.verdict != "same"] == []
        assert (len(model.requests), ran) == (asked, [])
        return results

    return check
