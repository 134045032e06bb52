"""`Skills`."""

import pytest

from goalward import Agent, DefinitionError, Skills
from support.model_server import tool_call

SKILL = "---\nname: refunds\ndescription: How to refund a café's order.\n---\nAsk for the receipt.\n"


@pytest.fixture
def folder(tmp_path):
    (skill := tmp_path / "skills" / "refunds" / "references").mkdir(parents=True)
    (skill / "limits.md").write_text("Up to $50.")
    (skill.parent / "SKILL.md").write_text(SKILL)
    return tmp_path / "skills"


async def test_a_model_loads_a_skill_and_its_files_and_nothing_outside(run, model, queue, folder, tmp_path):
    for secret in (tmp_path / "secret.txt", folder / "refunds" / ".env"):
        secret.write_text("hunter2")
    (folder / "refunds" / "link.txt").symlink_to(tmp_path / "secret.txt")
    outside = ["../../secret.txt", str(tmp_path / "secret.txt"), "link.txt", ".env", "a\0b", "references"]
    paths = ["SKILL.md", "references/limits.md", *outside]
    model.say([tool_call("load_skill", f"c{n}", name="refunds", path=path) for n, path in enumerate(paths)], "Done.")
    await run(Agent(queue, system="Help.", tools=[Skills(folder)]), "Refund")
    assert "refunds: How to refund a café's order." in model.requests[0]["tools"][0]["function"]["description"]
    assert "receipt" not in str(model.requests[0]) and "hunter2" not in str(model.requests)
    skill, limits, *refused = [message["content"] for message in model.requests[1]["messages"][3:]]
    assert skill.endswith("receipt.\n\n\nThis skill's other files: references/limits.md") and limits == "Up to $50."
    assert ["is none of the files of refunds" in one for one in refused] == [True] * len(outside)


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-8", "\r")])
async def test_a_skill_as_editors_save_it(folder, encoding, newline):
    (folder / "refunds" / "SKILL.md").write_text(SKILL.replace(": ", ":\N{NO-BREAK SPACE}"), encoding, newline=newline)
    (tool,) = await Skills(folder).tools()
    assert tool.schema.description.endswith("- refunds: How to refund a café's order.")


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("Ask.", "must begin with its name and description"),
        (SKILL.replace("refunds", "Refunds"), "lower-case"),
        (SKILL.replace("refunds", "returns"), "its folder must have that name"),
        (SKILL.replace("How to", "Use when: you"), "in quotes"),
        ("---\nname: refunds\n---\n", "needs a description"),
    ],
)
def test_one_that_breaks_the_specification_says_how(folder, text, problem):
    (folder / "refunds" / "SKILL.md").write_text(text)
    with pytest.raises(DefinitionError, match=problem):
        Skills(folder)


def test_a_folder_with_no_skill_is_refused(tmp_path):
    with pytest.raises(DefinitionError, match="has no NAME/SKILL"):
        Skills(tmp_path)
