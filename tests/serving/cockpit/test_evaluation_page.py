"""`goalward eval`'s reports, down to a case's trace in a browser."""

import json
from pathlib import Path
from xml.etree import ElementTree

from evals.test_evaluating import APP, write_cases


async def test_command_compares_two_apps_and_a_baseline_gates(processes, model, browser):
    def echo(request):
        system, said = (one["content"] for one in request["messages"])
        return said if system == "Repeat." or said == "0" else "<b>No</b>"

    model.always = echo
    write_cases(10)
    old, new = (
        processes.write(APP.format("Repeat."), "old/app.py"),
        processes.write(APP.format("Refuse."), "new/app.py"),
    )
    flags = ["--variant", "old=", "--variant", f"new={new}", "--json", "--junit", "out/junit.xml", "--html", "out"]
    both = await processes.goalward("eval", "cases.jsonl", "--app", old, *flags)
    assert both.returncode == 0, both.stderr
    assert [one["score"] for one in json.loads(both.stdout)["variants"]] == [1, 0.1]
    assert "new against old: -0.900" in both.stderr and "Got worse: <1>, <2>, <3>, <4>, <5> and 4 more" in both.stderr
    assert [suite.get("failures") for suite in ElementTree.parse("out/junit.xml").getroot()] == ["0", "9"]

    Path("baseline.json").write_text(both.stdout)
    flags = ["--app", new, "--baseline", "baseline.json", "--min-score", "0.5"]
    dropped = await processes.goalward("eval", "cases.jsonl", *flags)
    assert dropped.returncode == 1 and "scores less than 0.5. echo is worse than the baseline." in dropped.stdout

    async with await browser.new_page() as page:
        await page.goto(Path("out/index.html").absolute().as_uri())
        await page.locator("td", has_text="<b>No</b>").first.get_by_role("link").click()
        await page.wait_for_url("**/traces/index.html#run=eval-*")
        await page.get_by_text("<b>No</b>").locator("visible=true").first.wait_for()
