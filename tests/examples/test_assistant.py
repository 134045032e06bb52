import json
import random

import pytest

from goalward import Failed, ToolError
from goalward.examples import assistant
from goalward.examples.calculator import evaluate
from support.model_server import tool_call


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("17 × 23", "391"),
        ("1,000 ÷ 8", "125"),
        ("1,234,567.5 − 0.5", "1234567"),
        ("0.1 + 0.2", "0.3"),
        ("2^10", "1024"),
        ("3 x 007", "21"),
        ("-(2 + 3) ** 2 % 7", "3"),
        ("1 / 3", "0.3333333333333"),
        ("9 ** 0.5", "3"),
        ("1 ** 10**100", "1"),
    ],
)
def test_calculator_is_exact(expression, value):
    assert evaluate(expression) == value


@pytest.mark.parametrize(
    ("expression", "says"),
    [
        ("9**9**9", "too large"),
        ("1e999999999", "too large"),
        ("0.5 ** -99999", "too large"),
        ("1 ÷ 0", "division by zero"),
        ("1,5 + 1", "comma"),
        ("(-8) ** 0.5", "no real root"),
        ("__import__('os')", "not arithmetic"),
        ("True + 1", "not arithmetic"),
        ("", "not arithmetic"),
        ("1+" * 200, "over 300 characters"),
    ],
)
def test_calculator_refuses(expression, says):
    with pytest.raises(ToolError, match=says):
        evaluate(expression)


def test_calculator_agrees_with_integer_arithmetic():
    rng = random.Random(3)
    for _ in range(300):
        a, b, c = (rng.randint(-(10**9), 10**9) for _ in range(3))
        assert evaluate(f"({a:,}) × ({b}) − ({c:,})") == str(a * b - c)


@pytest.mark.slow
async def test_demo_rules_parse_tasks_and_remember_across_runs(serving):
    dialogue = [
        ("What is 1,200 times 3? Then remember it as My Budget.", 'I saved 3600 as "Budget"'),
        ("recall budget", '"budget" is 3600'),
        ("Calculate 8 divided by 0, and save the result as budget", "division by zero is undefined. Nothing was saved"),
        ("what's my budget?", "3600"),
        ("Save 6 × 7 as the answer", 'I saved 42 as "answer"'),
        ("Remember that my city is Tromsø and tell me the time", 'I saved Tromsø as "city". It is 20'),
        ("What is 15% of 200?", "= 30."),
        ("What is my shoe size?", 'nothing is saved as "shoe size" (saved: answer, budget, city)'),
        ("Write me a poem", "not a language model, and I did not understand"),
        ("What is the capital of France?", "I can calculate"),
        ("save it as nothing", "I can calculate"),
    ]
    async with serving(assistant.agent) as client:
        for task, says in dialogue:
            outcome = await (await client.start(assistant.agent, {"task": task})).outcome()
            assert says in outcome.result.text, task
            assert (outcome.usage.models, outcome.usage.cost_usd) == (("demo-rules",), 0)


@pytest.mark.slow
async def test_live_mode_uses_the_configured_model_with_fresh_messages(run, model):
    model.say([tool_call("remember", name="n", value=391)], "Saved.", [tool_call("recall", name="N")], "391.")
    for task in ("save", "recall"):
        outcome = await run(assistant.agent, {"task": task, "mode": "live"})
    assert outcome.result.text == "391."
    assert [(m["role"], m["content"]) for m in model.requests[-1]["messages"][1::2]] == [
        ("user", "recall"),
        ("tool", "391"),
    ]


async def test_live_mode_without_a_model_fails_and_says_what_to_set(run):
    outcome = await run(assistant.agent, {"task": "hi", "mode": "live"})
    assert isinstance(outcome, Failed) and "AGENT_MODEL" in outcome.reason


async def test_ask_prints_the_answer_and_labels_the_demo(temporal, processes):
    done = await processes.goalward("ask", "Calculate 12 × 12 and save it as gross")
    assert "144" in done.stdout and "rules, not a model" in done.stderr
    assert json.loads((await processes.goalward("facts", "--json")).stdout)[0]["value"] == "144"
