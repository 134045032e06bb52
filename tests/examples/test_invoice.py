"""The bundled invoice agent takes each of its routes."""

from goalward import analysis
from goalward.examples.invoice import Payment, agent

INVOICE = {"number": "7", "amount": 250}
PAYMENT = Payment(reference="p-1", amount=250)


def actions(outcome):
    return " ".join(step.action for step in outcome.trace.steps)


def test_paid_at_once(run_agent):
    assert actions(run_agent(agent, INVOICE, messages=[PAYMENT])) == "send payment settle"


def test_paid_after_the_reminder(run_agent):
    outcome = run_agent(agent, INVOICE, answers={"late_payment": PAYMENT})
    assert actions(outcome) == "send payment remind late_payment settle"


def test_never_paid(run_agent):
    assert run_agent(agent, INVOICE).result.written_off == 250


def test_nothing_is_written_off_without_a_reminder():
    assert analysis.route_without(agent, reaching="write_off", without="remind").proved
