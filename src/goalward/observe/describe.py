"""One line for each event, the same in logs and on the command line."""

from goalward.core.text.attachments import label
from goalward.core.text.display import count, dollars, one_line, preview, step_name
from goalward.protocol import events
from goalward.protocol.finished_calls import Refusal
from goalward.protocol.request_wording import awaited

_CAUSES = {"limit": "past its limit", "files": "for its files", "overflow": "refused as too long"}


def describe(event: events.Event) -> str:
    """Return a short description of an event, for people."""
    text = _what_happened(event)
    if isinstance(event, events.CallEvent | events.Steered):  # Its error tells of a hook that has blocked it.
        notes = (one for one in event.hook_notes if one.outcome == "changed" or str(one.text) not in text)
        return "; ".join([text, *(one_line(str(note), 500) for note in notes)])
    return text


def _what_happened(event: events.Event) -> str:
    match event:
        case events.RunStarted():
            return f"run {event.run} started"
        case events.Planned():
            return f"plan: {route(event)}"
        case events.Replanned():
            return f"replan: {route(event)}, because {event.reason}"
        case events.ActionStarted():
            return f"{_step(event)}. {event.action} started"
        case events.ActionCompleted():
            output = f": {event.output.type}" if event.output else ""
            return f"{_step(event)}. {event.action} completed{_tries(event.tries.count)}{output}"
        case events.ActionFailed(failure=failure):
            where = f" ({failure.where})" if failure.where else ""
            why = one_line(failure.message, 500)
            return f"{_step(event)}. {event.action} failed{_tries(failure.tries.count)}: {why}{where}"
        case events.ModelCalled(ran=False):
            return "model: the reply to an earlier try (reused)"
        case events.ModelCalled():
            outcome = f"failed: {one_line(event.error, 500)}" if event.error else str(event.usage)
            given = f", given {', '.join(map(label, event.attachments))}" if event.attachments else ""
            warning = f". {event.warning}" if event.warning else ""
            purpose = ", for a summary" * (event.purpose == "summary")
            return f"model{purpose}{given}{_tries(event.tries.count)}: {outcome}{warning}"
        case events.ToolCalled(refusal=Refusal() as refusal):
            why = f"the rule failed: {refusal.error}" if refusal.error else one_line(refusal.text)
            return f"tool {event.tool} {preview(event.arguments, 100)} refused by {refusal.rule}: {why}"
        case events.ToolCalled():
            outcome = f"failed: {one_line(event.error)}" if event.error else f"→ {preview(event.result, 100)}"
            reused = " (reused)" if not event.ran and not event.error else ""
            return f"tool {event.tool} {preview(event.arguments, 100)}{_tries(event.tries.count)} {outcome}{reused}"
        case events.Compacted():
            done = [f"{count(event.cleared, 'message')} shortened"] * bool(event.cleared)
            done += [f"{event.summarised:,} summarised for {dollars(event.usage.cost_usd)}"] * bool(event.summarised)
            sizes = f"from about {event.tokens_before:,} to {event.tokens_after:,} tokens"
            return f"compacted {sizes} ({_CAUSES[event.cause]}): {', '.join(done)}"
        case events.InputChecked():
            return f"input: {one_line('; '.join(map(str, event.hook_notes)), 500)}"
        case events.Steered():
            what = one_line(event.text) + (f" (id {event.id})" if event.id else "")
            return f"steering not given to a model: {what}: {event.dropped}" if event.dropped else f"steered: {what}"
        case events.Spent():
            return f"spent {dollars(event.usd)}: {event.what}"
        case events.SubRunStarted():
            return f"sub-run {event.sub_run} started"
        case events.SubRunEnded():
            return f"sub-run {event.sub_run} " + (f"ended: {event.error}" if event.error else "completed")
        case events.Delayed():
            return event.reason
        case events.Waiting(request=request):
            return f"waiting for {awaited(request)}: {request.text}"
        case events.Answered():
            who, edit = f" by {event.by}" if event.by else "", f" with {preview(event.edit)}" if event.edit else ""
            return event.verdict + who + edit + (f": {event.note}" if event.note else "")
        case events.MessageReceived():
            what = f"{event.message} {event.preview}".strip() + (f" (id {event.id})" if event.id else "")
            return f"dropped {what}: {event.dropped}" if event.dropped else f"received {what}"
        case events.ItemsCounted():
            kept = f", of which {event.kept:,} are kept from an earlier try" if event.kept else ""
            return f"{event.step}. {event.action} has {count(event.total, 'item')}{kept}"
        case events.Discarded():
            return f"{event.step}. {event.action} is discarded: {event.reason}"
        case events.Escalated():
            return f"escalation chose {event.choice}: {event.reason}"
        case events.Undone():
            return f"{_step(event)}. {event.action} " + (
                f"could not be undone: {event.error}" if event.error else "undone"
            )
        case events.RunEnded():
            return event.status + (f": {event.reason}" if event.reason else "")


def route(plan: events.BasePlan) -> str:
    """Return a plan's actions and cost, such as "fetch → export (cost 2)"."""
    return f"{' → '.join(plan.actions)} (cost {plan.cost:g}{'' if plan.optimal else ', not proved cheapest'})"


def _step(event: events.StepEvent) -> str:
    return step_name(event.step, event.item)


def _tries(attempts: int) -> str:
    return f" after {count(attempts, 'attempt')}" if attempts > 1 else ""
