"""A changed call, as a newcomer meets and settles it at the command line."""

from support.apps import HEAD

MAILER = """
    from datetime import datetime
    from goalward import tool

    @tool(side_effect=True)
    def mail(text: str) -> None:
        with open("outbox", "a") as file: print(text, file=file)

    @agent.action
    async def confirm(ask: Ask, ctx: Context) -> Report:
        await ctx.call(mail, text=f"Received at {datetime.now()}")
        await ctx.sleep(1)
        return Report(text="confirmed")
"""


async def test_run_shows_both_calls_and_the_printed_command_settles_it(temporal, processes, queue):
    app = processes.write(HEAD + MAILER)
    failed = await processes.goalward("run", "app", "--app", app, "--id", queue, "--input", "{}")
    lines = (failed.stdout + failed.stderr).splitlines()
    assert failed.returncode == 1 and any(line.startswith('  before: mail({"text": "Received at') for line in lines)

    done = await processes.goalward("retry", queue, "--app", app, "--changed-call", "same")
    assert done.returncode == 0 and len((processes.folder / "outbox").read_text().splitlines()) == 1
