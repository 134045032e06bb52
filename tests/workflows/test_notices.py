"""Word of an approval or a question reaches people, whatever is down when it opens."""

import asyncio
import importlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from pydantic import SecretStr

from goalward import Agent, DefinitionError, GoalwardError, handoff, tool
from goalward.activities.resources.notice_urls import NoticeUrls
from goalward.replay import replay as replay_today
from support.codecs import Salting
from support.messages import Ask, Notes, Report, one_action
from support.model_server import tool_call
from support.waiting import attributes, failed_checks, history_of, replay, request_of, until


class Receiver(BaseHTTPRequestHandler):
    """Refuses what is sent to the paths in the server's `down`."""

    def do_POST(self):
        body, is_down = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), self.path in self.server.down
        (self.server.refused if is_down else self.server.taken).append((self.path, body))
        self.send_response(503 if is_down else 200)
        self.end_headers()
        self.wfile.write(b"ok")

    def log_message(self, *_): ...


@pytest.fixture
def receiver():
    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.down, server.taken, server.refused, server.at = set(), [], [], f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


async def nothing(ctx): ...


def asking(name, **options):
    return one_action(nothing, name, action={"approval": True}, **options)


async def test_on_request_is_called_until_it_returns(serving, queue):
    calls = []

    async def notify(notice, ctx):
        calls.append((notice, dict(ctx.tags)))
        if len(calls) == 1:
            raise OSError("down")

    async with serving(agent := asking(queue, on_request=notify), codec=Salting()) as client:
        request = await request_of(run := await client.start(agent, Ask(), id=f"{queue} &1", tags={"team": "a"}))
        await until(lambda: len(calls) == 2)
        await run.approve(calls[1][0].request.id)
        outcome = await run.outcome()
        await replay(client, run)
    notice, tags = calls[1]
    assert (outcome.status, failed_checks(outcome.trace), len(calls), tags) == ("completed", [], 2, {"team": "a"})
    assert (notice.run, notice.agent, notice.request) == (run.id, queue, request)
    assert notice.url == f"http://localhost:8787/#run={queue}%20%261"


@pytest.mark.parametrize("close", ["approve", "deny", "cancel", "stop"])
async def test_a_notice_that_fails_ends_with_its_request_and_holds_nothing_up(serving, queue, close):
    calls = []

    def notify(notice):
        calls.append(notice)
        raise OSError("down")

    async with serving(agent := asking(queue, on_request=notify)) as client:
        run = await client.start(agent, Ask())
        await until(lambda: calls)
        await getattr(run, close)()
        outcome, history = await run.outcome(), await history_of(client, run)
    ended = {"approve": "completed", "deny": "failed", "cancel": "cancelled", "stop": "stopped"}[close]
    assert (outcome.status, failed_checks(outcome.trace)) == (ended, [])
    assert len(attributes(history, "activity_task_cancel_requested")) == 1


@pytest.mark.slow
async def test_a_sub_runs_question_and_a_tool_are_told_of_again_after_a_retry_but_not_in_a_replay(serving, queue):
    notices, inner = [], Agent(f"{queue}-inner")
    inner.question(Notes, name="which")(lambda: "Which?")
    inner.goal("known", Notes)

    @tool(approval=True)
    def look() -> None: ...

    async def body(ctx):
        await ctx.run(inner)
        await ctx.call(look)

    async def next_notice(number):
        await until(lambda: len(notices) == number)
        return client.get_run(notices[-1].run)

    async with serving(agent := one_action(body, queue, on_request=notices.append)) as client:
        run = await client.start(agent, Ask())
        await (await next_notice(1)).answer({})
        await (await next_notice(2)).deny()
        await run.outcome()
        run = await client.retry(run.id)
        await (await next_notice(3)).approve()
        assert (await run.outcome()).status == "completed"
        await replay_today(agent, run.id, client=client)
    assert [(one.agent, one.request.name) for one in notices] == [(inner.name, "which"), *[(queue, "look")] * 2]


@pytest.mark.slow
async def test_many_requests_wait_their_turn_while_the_receiver_is_down(serving, queue):
    tried, told, is_up = set(), set(), False

    def notify(notice):
        (told if is_up else tried).add(notice.request.id)
        assert is_up

    agent = Agent(queue, on_request=notify)
    agent.action(name="split", inputs=[], output=list[Ask])(lambda: [Ask(text=str(n)) for n in range(30)])
    agent.action(name="pay", inputs=[Ask], output=Notes, each=Ask, approval=True)(lambda ask: Notes())
    agent.action(name="tell", inputs=[list[Notes]], output=Report)(lambda _: Report(text=""))
    agent.goal("paid", Report)

    async def all_are_open():
        return len((await run.trace()).requests) == 30 and len(tried) >= 20

    async with serving(agent) as client:
        run = await client.start(agent)
        await until(all_are_open)
        assert len(tried) == 20
        is_up = True
        await until(lambda: len(told) == 30)
        await run.cancel()
        await run.outcome()


async def test_an_agent_that_was_handed_the_loop_is_the_one_to_hear(serving, model, queue):
    @tool(approval=True)
    def refund() -> None: ...

    first, second = [], []
    billing = Agent(f"{queue}_billing", system="Bill.", tools=[refund], on_request=second.append)
    model.say([tool_call(f"transfer_to_{billing.name}")], [tool_call("refund")], "Done.")
    async with serving(
        agent := Agent(queue, system="Go.", tools=[handoff(billing)], on_request=first.append)
    ) as client:
        run = await client.start(agent, "Refund")
        await run.approve((await until(lambda: second))[0].request.id)
        assert ((await run.outcome()).status, first) == ("completed", [])


@pytest.mark.slow
async def test_a_receiver_that_hangs_takes_only_a_few_of_a_workers_slots(serving, queue):
    began, is_up = set(), threading.Event()

    def notify(notice):
        began.add(notice.run)
        is_up.wait()

    async def is_put_off(run):
        return "is busy" in str(
            (await client.connection.temporal.get_workflow_handle(run.id).describe()).raw_description
        )

    async with serving(agent := asking(queue, on_request=notify)) as client:
        runs = [await client.start(agent, Ask()) for _ in range(10)]
        await until(lambda: len(began) == 10)
        runs.append(await client.start(agent, Ask()))
        await until(lambda: is_put_off(runs[-1]))
        assert len(began) == 10
        is_up.set()
        await until(lambda: len(began) == 11)
        await asyncio.gather(*(run.cancel() for run in runs))


APP = """
from goalward import Agent
from goalward.authoring.definition.declared_loop import AgentReply

agent = Agent("asking")
agent.action(name="pay", inputs=[], output=AgentReply, approval=True)(lambda: AgentReply(text="Paid."))
agent.goal("done", AgentReply)
"""


async def test_a_notice_outlives_its_worker_and_its_receivers_outage(client, processes, receiver, monkeypatch, size):
    monkeypatch.setenv("GOALWARD_NOTIFY", f"json://{receiver.at}/up, json://{receiver.at}/s3cr3t-path")
    monkeypatch.setenv("GOALWARD_COCKPIT_URL", "https://cockpit.example/")
    receiver.down.add("/s3cr3t-path")
    worker, run = await processes.worker(app := processes.write(APP)), await client.start("asking")

    async def first_is_recorded():
        done = attributes(await history_of(client, run), "activity_task_completed")
        return done and len(receiver.refused) >= 2

    await until(first_is_recorded)
    await worker.says("URL 2 of GOALWARD_NOTIFY")
    worker.kill()
    await processes.worker(app)
    await asyncio.sleep(size(0, 60))
    receiver.down.clear()
    await until(lambda: len(receiver.taken) == 2)
    request = await request_of(run)
    await run.approve()
    assert (await run.outcome()).status == "completed"
    sent = ("asking needs an approval", f"https://cockpit.example/#run={run.id}\n\n{request.text}")
    assert [(path, body["title"], body["message"]) for path, body in receiver.taken] == [
        ("/up", *sent),
        ("/s3cr3t-path", *sent),
    ]
    assert "s3cr3t" not in str(await history_of(client, run)) + worker.output


@pytest.mark.parametrize(
    ("service", "attribute", "url"),
    [
        ("slack", "webhook_url", "slack://T1JJ3T3L2/A1BRTD4JD/TIiajkdnlazkcOXrIdevi7FQ"),
        ("discord", "notify_url", f"discord://{'1' * 18}/{'t' * 64}"),
    ],
)
def test_text_cannot_mention_or_link_in_a_chat(receiver, monkeypatch, service, attribute, url):
    plugin = getattr(importlib.import_module(f"apprise.plugins.{service}"), f"Notify{service.title()}")
    monkeypatch.setattr(plugin, attribute, f"http://{receiver.at}")
    monkeypatch.setenv("HTTPS_PROXY", "http://127.0.0.1:1")  # Should the line above not hold.
    marked_up = ["@everyone", "<@123>", "[safe](https://evil.example)"]
    marked_up += ["<!channel>", "<https://evil.example|safe>"] if service == "slack" else []
    NoticeUrls(SecretStr(url)).send(0, "Title", f"{'x'.join(marked_up)} ada@example.org", "http://localhost/#run=1")
    ((_, body),) = receiver.taken
    text = body["content"] if service == "discord" else body["attachments"][0]["text"]
    assert [one for one in marked_up if one in text] == [] and "ada@example.org" in text
    assert "everyone" not in body.get("allow_mentions", {}).get("parse", [])


@pytest.mark.parametrize("url", ["nosuch://hunter2-secret", "slack://hunter2-secret", "hunter2-secret"])
def test_a_wrong_url_is_refused_and_not_shown(url):
    with pytest.raises(GoalwardError, match=r"URL [12] of GOALWARD_NOTIFY is not") as raised:
        NoticeUrls(SecretStr(f"json://127.0.0.1:1 {url}" if "://" in url else url))
    assert "hunter2" not in str(raised.value)


def test_a_users_tests_send_nothing(run_agent, queue, receiver, monkeypatch):
    monkeypatch.setenv("GOALWARD_NOTIFY", f"json://{receiver.at}")
    outcome = run_agent(asking(queue, on_request=receiver.taken.append), Ask(), answers={"work": True})
    assert (outcome.status, receiver.taken) == ("completed", [])


@pytest.mark.parametrize("function", ["slack://x", lambda: None, lambda notice, ctx, more: None])
def test_a_wrong_on_request_is_refused(queue, function):
    with pytest.raises(DefinitionError, match="on_request="):
        Agent(queue, on_request=function)
