"""Gets a declared agent's system prompt and tools, once in a run."""

from goalward.core.copying import with_fields
from goalward.protocol.calls import AskModel
from goalward.protocol.identity import AgentName
from goalward.protocol.manifest import Message
from goalward.protocol.work import BriefResult, BriefWork

from ..calls.call_activity import perform_for_frame
from ..state.frame import Frame
from ..state.run_state import RunState


async def take_over(run: RunState, frame: Frame, agent: AgentName | None, input: Message | None = None) -> AskModel:
    """Give the frame's loop to this agent, or with None to the run's own, and return that agent's request."""
    frame.handed_to = None if agent is None or agent.name == run.manifest.agent else agent
    name = agent.name if agent else run.manifest.agent
    if name not in run.briefs:
        made = await perform_for_frame(
            run,
            frame,
            BriefWork(input=input, timeout=frame.timeout),
            BriefResult,
            name="load prompt",
            activity_id=f"{frame.label}-prompt-{name}",
            summary=name,
        )
        run.briefs[name] = with_fields(made.request, untrusted=made.untrusted)
        run.dispatcher.shared_fields["hooks"] = run.hooks
    run.handed_to = frame.handed_to
    return run.briefs[name]
