"""The arguments and flags that several commands have."""

from typing import Annotated

from typer import Argument, Option

Target = Annotated[str | None, Argument(metavar="[FILE|MODULE]", help="Where the agents are; else the bundled ones.")]
App = Annotated[str | None, Option("--app", metavar="FILE|MODULE", help="Where the agent is; else the bundled ones.")]
RunId = Annotated[str, Argument(metavar="RUN", help="The run's id, as `goalward runs` shows it.")]
AgentName = Annotated[str, Argument(metavar="AGENT")]
Json = Annotated[bool, Option("--json", help="Print JSON and nothing else.")]
TaskQueue = Annotated[str, Option(help="The Temporal task queue.")]
Goal = Annotated[str | None, Option(help="The goal; else the agent's first.")]
Options = Annotated[str | None, Option(metavar="JSON|@FILE", help='Run options, such as {"budget_usd": 0.1}.')]
RequestId = Annotated[str | None, Option(help="Which request, where several are open.")]
By = Annotated[str | None, Option(help="Who answers; else your user name.")]
Note = Annotated[str | None, Option(help="Why; it goes into the trace.")]
OfAgent = Annotated[str | None, Option(help="Only this agent's.")]
Since = Annotated[str | None, Option(metavar="AGE|TIME", help="Only those started since, such as 2h or 2030-01-31.")]
Before = Annotated[str | None, Option(metavar="AGE|TIME", help="Only those started before.")]
Tag = Annotated[list[str] | None, Option(metavar="KEY=VALUE", help="Only those with this tag. Repeat it for more.")]
Tenant = Annotated[str | None, Option(help="Only this tenant's.")]
AsTenant = Annotated[str | None, Option(help="The tenant that it belongs to.")]
Ended = Annotated[
    str | None, Option(help="Only those that are completed, stuck, failed, cancelled, stopped or blocked.")
]
OfConversation = Annotated[str | None, Option(metavar="AGENT/ID", help="All the turns of this conversation.")]
Port = Annotated[int, Option(min=0, max=65535, help="The cockpit's port.")]
