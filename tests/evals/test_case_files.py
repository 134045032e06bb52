"""Files of cases, as people save them."""

from datetime import date
from pathlib import Path

import pytest
from pydantic import BaseModel

from goalward import Agent, GoalwardError
from goalward.authoring.tools.mcp import declared_servers
from goalward.evals import evaluate
from goalward.evals.case import has_arguments, has_fields
from goalward.evals.case_files import located_cases


class Order(BaseModel):
    code: str
    amount: float


class Verdict(BaseModel):
    is_paid: bool
    day: date | None = None


agent = Agent("clerk")
agent.goal("done", Verdict)


@agent.action
def decide(order: Order) -> Verdict:
    return Verdict(is_paid=order.amount < 100)


def saved(name, text, encoding="utf-8"):
    Path(name).write_bytes(text.encode(encoding))
    return Path(name)


@pytest.mark.parametrize(
    ("name", "text", "encoding"),
    [
        ("a.jsonl", '\r\n{"input": {"code": "007 é", "amount": 12.5}, "expected": {"is_paid": true}}\r\n', "utf-16"),
        ("a.csv", "input.code,input.amount,expected.Is Paid,Remarks\n007 é,12.5,true,Old\n", "utf-8"),
        ("a.CSV", "Cases;;\r\n\r\nInput.Code;input.amount;expected.is_paid;\r\n007 é;12,5;TRUE;\r\n;;;\r\n", "cp1252"),
        ("a.tsv", 'expected.is_paid\tinput\nyes\t"{""code"": ""007 é"", ""amount"": 12.5}"', "utf-8-sig"),
    ],
)
def test_each_form_gives_the_same_case(name, text, encoding):
    ((_, case),) = located_cases(saved(name, text, encoding), agent)
    assert (case.input, case.expected) == ({"code": "007 é", "amount": 12.5}, {"is_paid": True})


GOOD, HEAD = '{"id": 1, "input": {"code": "a", "amount": 1}}\n', "input.code;input.amount;expected.day\n"


@pytest.mark.parametrize(
    ("name", "text", "problem"),
    [
        ("a.jsonl", GOOD + "\n{oops}", "line 3"),
        ("a.jsonl", GOOD + GOOD, 'line 2: an earlier case has the id "1"'),
        ("a.jsonl", GOOD + '{"input": {}, "expcted": 1}', "line 2.*expcted"),
        ("a.jsonl", GOOD + '{"input": {"code": "a"}}', "line 2.*amount"),
        ("a.jsonl", GOOD + '{"expected": {}}', 'line 2.*"input" or "messages"'),
        ("a.jsonl", GOOD[:-2] + ', "expected": {"is_payed": true}}', 'line 1.*Did you mean "is_paid"'),
        ("a.jsonl", GOOD[:-2] + ', "never": ["decid"]}', 'line 1.*Did you mean "decide"'),
        ("a.jsonl", GOOD[:-2] + ', "expected": {"is_paid": "true"}}', "line 1.*in quotes"),
        ("a.csv", "input.code,input.amount,answer\na,1,yes", 'line 2 has no field "answer"'),
        ("a.jsonl", "\n", "has no cases"),
        ("a.csv", "question,answer\na,b", 'no column "input"'),
        ("a.csv", HEAD + '"a\nb";1;\nc;1.234;', "line 4.*thousands or decimals"),
        ("a.csv", HEAD + "a;1;01/02/2024", 'line 2, column "expected.day"'),
        ("a.csv", HEAD + "a;1;;more", "line 2.*no name"),
        ("a.csv", HEAD + '"a;1;', "line 2"),
    ],
)
async def test_bad_line_is_named_before_anything_starts(name, text, problem, monkeypatch):
    monkeypatch.setattr(declared_servers, "values", list)  # Other tests have declared some.
    with pytest.raises(GoalwardError, match=problem):
        await evaluate(agent, saved(name, text))
    assert not Path(".goalward").exists()


@pytest.mark.parametrize("cell", ["1,250.75", "1.250,75", "1 250,75", "1250,75"])
def test_number_that_leaves_no_doubt_is_read(cell):
    ((_, case),) = located_cases(saved("a.csv", f"{HEAD}a;{cell};"), agent)
    assert case.input["amount"] == 1250.75


@pytest.mark.parametrize("text", ["[\n  %s,\n  %s\n]", "```json\n# Cheap\n%s\n// Dear\n%s\n```"])
def test_list_comments_and_fences_give_the_same_cases(text):
    lines = '{"input": {"code": "#1", "amount": 1}}', '{"input": {"code": "2", "amount": 200}}'
    clean, other = saved("a.jsonl", "\n".join(lines)), saved("b.json", text % lines)
    assert [case for _, case in located_cases(other, agent)] == [case for _, case in located_cases(clean, agent)]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.jsonl", '{"input": {"code": "\\",}", "amount": 1,},}'),
        ("a.jsonl", '{"input": {"code": "\\",}", "amount": 1}},\r\n'),
        ("a.json", '[\n  {"input": {"code": "\\",}", "amount": 1}},\n]'),
        ("a.csv", '```csv\r\ninput.code,input.amount\r\n""",}",1\r\n```\r\n'),
    ],
)
def test_last_comma_or_fence_is_dropped_and_text_like_it_is_kept(name, text):
    assert [case.input for _, case in located_cases(saved(name, text), agent)] == [{"code": '",}', "amount": 1}]


@pytest.mark.parametrize(
    ("given", "wanted", "fits"),
    [
        ("7", 7, True),
        (7.5, "7.50", True),
        ("true", True, True),
        ("1", True, False),
        ("07", "7", False),
        ("x", 7, False),
    ],
)
def test_number_that_a_model_has_put_in_quotes_is_the_same_argument(given, wanted, fits):
    assert has_arguments({"lines": [given]}, {"lines": [wanted]}) == fits
    assert not has_fields(given, wanted)
