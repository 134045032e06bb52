"""Idempotency keys. Outside systems hold them, so they must stay what 0.1 made."""

import hashlib
import json
from random import Random

from goalward.planning import Domain
from goalward.protocol import keys
from goalward.protocol.manifest import Message
from goalward.protocol.references import STORED
from goalward.protocol.steps import StepRecord
from goalward.workflows.state.step_log import StepLog


def sha(*parts):
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def test_keys_are_made_from_what_the_first_release_used():
    arguments = {"order": "A", "amount": 40}
    assert keys.action_key("root", "pay", 0) == sha("root", "pay", 0)
    assert keys.undo_key("step") == sha("step", "undo")
    assert keys.sub_run_root("step", "call-1") == sha("step", "call-1")
    assert keys.effect_key(keys.effect_seed("root", "step", False), "pay", arguments) == sha(
        "root", "tool", "pay", arguments
    )
    assert keys.effect_key(keys.effect_seed("root", "step", True), "pay", arguments) == sha(
        "step", "undo", "pay", arguments
    )


def test_request_id_follows_a_stored_value_and_not_its_location():
    def request(sha256, location):
        data = {STORED: {"location": location, "sha256": sha256, "size": 1, "preview": ""}}
        return keys.step_request_id("key", "approval", [Message(type="Bill", data=data)])

    assert request("a", "here") == request("a", "there") != request("b", "here")


def test_action_gets_a_new_key_only_after_a_success_or_an_undo():
    for seed in range(50):
        random, log, used_up = Random(seed), StepLog(Domain(()), "root", ()), {"pay": [], "book": []}
        undone = {keys.action_key("root", "book", 0)} if seed % 2 else set()  # As after a reset.
        used_up["book"] += undone
        for _ in range(20):
            action, error = random.choice(list(used_up)), random.choice([None, "declined"])
            key = log.key_for(action, undone)
            assert key == sha("root", action, len(used_up[action]))
            log.record(StepRecord(number=log.take_number(), action=action, key=key, error=error))
            used_up[action] += [key] * (error is None)
