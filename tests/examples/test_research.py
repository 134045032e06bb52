"""The bundled research agent revises its draft until the critic is content."""

from goalward.examples.research import agent
from goalward.testing import ScriptedModel


def answer(request):
    prompt = request.messages[-1].text
    if prompt.startswith("Split"):
        return {"parts": [{"question": "Cost?"}, {"question": "Range?"}]}
    if prompt.startswith("List serious problems"):
        return {"problems": [] if "Better" in prompt else ["too vague"]}
    return "Better" if prompt.startswith("Rewrite") else "Some text"


def test_draft_is_revised_once(run_agent):
    outcome = run_agent(agent, {"text": "Electric buses?"}, model=ScriptedModel(*[answer] * 7))
    assert outcome.result.text == "Better"
    assert [len(step.items) for step in outcome.trace.steps if step.action == "research"] == [2]
