import dataclasses
import sys

import pytest
from playwright.async_api import expect

from goalward.errors import GoalwardError
from goalward.examples import review
from goalward.observe.trace import Trace
from goalward.planning.domain import Slot
from goalward.protocol.events import Escalated
from goalward.serving.cockpit.site import write_site
from support.paths import ROOT

BUILD_SITE = ROOT / "scripts" / "build_site.py"


def bare(run="bare", **fields):
    known = {"execution": "e" * 36, "task_queue": "q", "agent": "a", "started_at": "2026-01-01T00:00:00Z"}
    return Trace(**{"run": run, "status": "failed", "reason": "It never began.", **known, **fields})


async def test_the_demo_site_holds_recorded_runs_of_each_kind_and_opens_from_disk(page, processes, tmp_path):
    done = await processes.call(sys.executable, str(BUILD_SITE), "my site")
    assert done.returncode == 0, done.stderr
    await page.goto((tmp_path / "my site" / "index.html").as_uri())
    outcome = page.get_by_role("region", name="Outcome")
    await expect(outcome).to_contain_text("17 × 23 = 391")
    await expect(page.locator(".run-card")).to_have_count(6)
    await expect(page.locator("#launcher")).to_be_hidden()
    await page.locator(".run-card", has_text="What is my launch score?").click()
    await expect(outcome).to_contain_text('"launch score" is 391')
    await page.locator(".run-card", has_text="1 ÷ 0").click()
    await page.reload()
    await expect(outcome).to_contain_text("Nothing was saved")
    await expect(page.locator(".call.failed")).to_contain_text("division by zero")
    await expect(page.get_by_role("region", name="Checks")).to_contain_text("6 of 6 pass")
    await page.locator(".run-card", has_text="annual report").click()
    await expect(page.get_by_role("region", name="Context")).to_contain_text("41 requests")
    await expect(page.locator(".call-note", has_text="Look hardest at the appendix.")).to_be_visible()
    await expect(page.locator(".calls .calls .call")).to_have_count(2)
    await page.locator(".run-card", has_text="today's mail").click()
    await expect(page.locator(".call-note")).to_contain_text("billing takes over")
    await page.get_by_text("All that was asked").click()
    await expect(page.locator(".source mark")).to_have_text(["1249.50", "DE89370400440532013000"])
    await page.get_by_label("Show the tenant").select_option("acme")
    await expect(page.locator(".run-card")).to_have_count(2)
    await page.locator(".run-card", has_text="Stopped").click()
    await expect(outcome).to_contain_text("stopped")


async def test_an_export_shows_markup_as_text_and_each_attempt_of_a_retried_run(page, tmp_path):
    text = "</script><script>window.hacked=1</script>\u2028`${1}`\\"
    traces = [bare(input={"__proto__": text}), bare(execution="f" * 36, input="again", reason="Again.")]
    await page.goto(write_site(traces, tmp_path / "site").as_uri())
    assert await page.get_by_role("heading", level=1).text_content() == text
    await page.locator(".run-card", has_text="again").click()
    await expect(page.get_by_role("region", name="Outcome")).to_contain_text("Again.")
    assert await page.evaluate("window.hacked") is None


async def test_a_run_of_thousands_of_steps_and_200_actions_is_shown_in_part(page, run, tmp_path):
    trace = (await run(review.agent, {"text": "A very good plan."})).trace
    actions = [
        dataclasses.replace(
            trace.domain.actions[0],
            name=f"hop_{n}",
            inputs=(Slot("a", (f"T{n}",)), Slot("b", (f"T{n // 3}",))),
            outputs=(f"T{(n + 1) % 200}",),
        )
        for n in range(200)
    ]
    steps = [trace.steps[0].model_copy(update={"number": n + 1, "action": f"hop_{n % 200}"}) for n in range(3000)]
    choice = Escalated(run=trace.run, at=trace.ended_at, step=3000, action="hop_199", choice="retry", reason="a blip")
    steps[-1] = steps[-1].model_copy(update={"escalation": choice})
    domain = dataclasses.replace(trace.domain, actions=tuple(actions))
    await page.goto(write_site([trace.model_copy(update={"steps": tuple(steps), "domain": domain})], tmp_path).as_uri())
    await expect(page.locator(".step")).to_have_count(40)
    await expect(page.locator(".step").last).to_contain_text("Escalated, and the choice was to retry: a blip")
    await expect(page.locator(".action")).to_have_count(24)
    await page.get_by_role("button", name="Show all").click()
    await expect(page.locator(".action")).to_have_count(200)
    await page.locator('[data-action="hop_0"]').press("Enter")
    await expect(page.locator("summary:focus")).to_contain_text("Step 2801")


def test_an_export_replaces_an_earlier_one_and_keeps_other_files(tmp_path):
    (tmp_path / "CNAME").write_text("mine")
    write_site([bare("first-run")], tmp_path)
    assert write_site([bare("second-run")], tmp_path) == tmp_path / "index.html"
    recorded = (tmp_path / "recorded.js").read_text()
    assert "second-run" in recorded and "first-run" not in recorded
    assert (tmp_path / "CNAME").read_text() == "mine"


def test_an_export_never_replaces_a_file_that_it_did_not_write(tmp_path):
    (tmp_path / "index.html").write_text("mine")
    (tmp_path / "main.js").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(GoalwardError, match=r"holds index\.html, main\.js.*--out"):
        write_site([bare()], tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["index.html", "main.js"]
    assert (tmp_path / "index.html").read_text() == "mine"


def test_an_export_that_cannot_be_written_says_why(tmp_path):
    (tmp_path / "file").touch()
    for traces, folder, words in [
        ([], "site", "no runs"),
        ([bare()], "file", "is a file"),
        ([bare()], "file/site", "Cannot write"),
    ]:
        with pytest.raises(GoalwardError, match=words):
            write_site(traces, tmp_path / folder)
