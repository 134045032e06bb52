"""A provider that plays the model in each of `desk_cases`, judges every request that it gets, and keeps the bill."""

import json
import re
import threading
import time
from collections import Counter
from dataclasses import dataclass
from random import Random

from .long_work import is_for_summary
from .model_server import Raw, completion, streamed, tool_call

PRICES = {"input": 1, "output": 4}
"""In dollars for a million tokens."""
_REPLY_TOKENS = 200


@dataclass
class Charge:
    case: object
    call: tuple
    """What was asked for. Two charges with the same one have paid twice."""
    position: int | None
    """How many of its case's calls were behind it. A request for a summary does not tell."""
    worker: str
    began: float
    ended: float
    usd: float


class DeskProvider:
    """It knows of a case only what the request holds, and its summaries keep nothing. The rest is up to Goalward."""

    def __init__(self, server, storm, cases, seed):
        self.charges, self.complaints, self.seen = [], [], Counter()
        self.caps = {}
        """By tenant, the most that its bill may be now."""
        self.last_steering = {}
        """By case, the steering in the request that got the final answer."""
        self._server, self._storm, self._cases = server, storm, cases
        self._random, self._lock = Random(seed), threading.Lock()
        server.always = self

    def bill_of(self, tenant):
        return sum(charge.usd for charge in self.charges if charge.case.tenant == tenant)

    def __call__(self, request):
        began, text = time.time(), json.dumps(request["messages"])
        self._server.requests.clear()  # They would fill the test's memory.
        if self._storm.is_model_down or self._random.random() < 0.02:
            return self._server.error(503, "down")
        if not (named := re.search(r"(?:case|bill)-(\d+)", text)):
            self.complaints.append(f"a request names no case: {text:.300}")
            return self._server.error(400, "whose is this?")
        case = self._cases[int(named[1])]
        call, position, reply = self._answer(case, request, text)
        time.sleep(self._random.uniform(0, 0.3))  # So that faults find calls under way.
        read, written = len(text) // 4, min(_REPLY_TOKENS, request.get("max_tokens", _REPLY_TOKENS))
        usd = (read * PRICES["input"] + written * PRICES["output"]) / 1e6
        worker, is_cut = self._server.asking.headers["Authorization"].split()[1], written < _REPLY_TOKENS
        with self._lock:
            call = (case.number, "cut short", began) if is_cut else (case.number, *call)
            self.charges.append(Charge(case, call, position, worker, began, time.time(), usd))
            if case.tenant and self.bill_of(case.tenant) > self.caps[case.tenant] + 1e-9:
                self.complaints.append(f"{case.tenant} is billed past its cap")
        usage = {"prompt_tokens": read, "completion_tokens": written}
        whole = completion("Cut sh", usage, "length") if is_cut else completion(reply, usage)
        return streamed(whole) if request.get("stream") else Raw(whole)

    def _answer(self, case, request, text):
        """Return what the request asks for, its position, and the reply."""
        if is_for_summary(request):
            return ("summary", text), None, "Work went on."
        if inner := re.fullmatch(r"(note|check) bill-\d+-(\d+)", request["messages"][-1]["content"]):
            return (inner[1], int(inner[2])), int(inner[2]), f"{inner[1]} {self._random.random()}"
        answered = [message["tool_call_id"] for message in request["messages"] if message["role"] == "tool"]
        position = int(answered[-1].removeprefix("call_")) + 1 if answered else 0
        case.position = max(case.position, position)
        self._judge(case, position, request, text)
        if position == len(case.plan):
            self.last_steering[case.number] = re.findall(r"steer-\d+-\d+", text)
            return ("reply", position), position, "Done."
        tool = case.plan[position]
        arguments = {} if tool.startswith("transfer") else {"item": case.bill(position)}
        return ("reply", position), position, [tool_call(tool, f"call_{position}", **arguments)]

    def _judge(self, case, position, request, text):
        def complain(what):
            self.complaints.append(f"{case.id}, request {position + 1}: {what}")

        said = [message["content"] for message in request["messages"] if message["role"] == "user"]
        if said[:1] != [f"Work on case-{case.number}"]:
            complain("the task is gone")
        if (steering := re.findall(r"steer-\d+-\d+", text)) != case.steering[: len(steering)]:
            complain(f"its steering is {steering}")
        if forgotten := case.paid(position) - set(re.findall(r"bill-\d+-\d+", text)):
            complain(f"it has forgotten paying {sorted(forgotten)}")
        handoffs = [tool.removeprefix("transfer_to_") for tool in case.plan[:position] if tool.startswith("transfer")]
        if not case.is_older and request["messages"][0]["content"] != f"You are {['desk', *handoffs][-1]}.":
            complain("the wrong agent has it")
        if "Work went on." in text:
            self.seen["steering after a summary"] += bool(steering)
            is_payment = position in case.bills().values() and case.is_marked(position)
            self.seen["payments after the mail was summarised"] += is_payment and "Mallory" not in text
            self.seen["summaries in older runs"] += case.is_older
