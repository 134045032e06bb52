"""An agent with steps that overlap, and ways to wait for its runs."""

from support.gates import Gated
from support.waiting import failed_checks, replay, until


async def ending(client, run):
    outcome = await run.outcome()
    assert failed_checks(outcome.trace) == []
    await replay(client, run)
    return outcome


async def settled(run, completed):
    """Wait until the run has seen these actions end, and so has had its chance to start others."""

    async def has_seen():
        trace = await run.trace()
        return set(completed.split()) <= {step.action for step in trace.steps if step.status != "running"}

    await until(has_seen)
    await run._handle.query("__temporal_workflow_metadata")
    return [step.action for step in (await run.trace()).steps]


def diamond(held, **options):
    gated = Gated(held, **options)
    gated.step("a", "In -> A")
    gated.step("b", "In -> B")
    gated.step("after_b", "B -> C")
    gated.step("join", "A C -> Out")
    return gated
