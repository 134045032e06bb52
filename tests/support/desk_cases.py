"""The cases of a support desk: what the model will do in each, and what its customer has said and answered."""

from dataclasses import dataclass, field

PAYING = ("refund", "settle")
LOOKS_TO_FORGET = 6
"""After this many results, the history that was before them has been summarised."""


@dataclass
class Case:
    number: int
    is_older: bool
    """Whether it begins under 0.2."""
    tenant: str | None
    is_unattended: bool
    """Whether calls that follow untrusted text are refused, and not asked about."""
    plan: list[str]
    """The tools that the model calls, one in each reply."""
    position: int = -1
    """The most calls that were behind one of its requests."""
    steering: list[str] = field(default_factory=list)
    """What its customer has sent, or is sending."""
    asked: dict[str, bool] = field(default_factory=dict)
    """For each bill that its customer was asked about, whether the shop had already been sent it."""

    @property
    def id(self):
        return f"tenant={self.tenant}:case-{self.number}" if self.tenant else f"case-{self.number}"

    def bill(self, position):
        return f"bill-{self.number}-{position}"

    def bills(self, before=None):
        """The bills that the model wants to pay, with their positions."""
        return {self.bill(n): n for n, tool in enumerate(self.plan[:before]) if tool in PAYING}

    def is_marked(self, position):
        return any(tool.endswith("_mail") for tool in self.plan[:position])

    def is_allowed(self, position):
        """The customer denies every other refund that follows the mail, and approves the rest."""
        is_denied = self.is_unattended or (self.plan[position] == "refund" and position % 2 == 1)
        return not (self.is_marked(position) and is_denied)

    def paid(self, before=None):
        return {bill for bill, position in self.bills(before).items() if self.is_allowed(position)}


def plan_for(random, is_older, rounds):
    """Payments, a mail, and payments again once the mail is summarised away and another agent has the case.

    Each `confirm` waits for the customer, who is away until the upgrade and answers the last only after all steering.
    """

    def work():
        tools = ["refund", "refund" if is_older else "settle", "look"] * rounds
        return random.sample(tools, len(tools))

    forgetting = ["look"] * LOOKS_TO_FORGET
    if is_older:
        return [*work(), "confirm", "read_mail", *forgetting, *work(), "confirm"]
    mail = random.choice(["read_mail", "skim_mail"])
    return [
        "transfer_to_billing",
        *work(),
        "transfer_to_desk",
        mail,
        *forgetting,
        "transfer_to_billing",
        *work(),
        "confirm",
    ]
