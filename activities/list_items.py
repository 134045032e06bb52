"""Takes a list apart into its items, and puts their results together. The workflow cannot see into a stored list."""

from collections import Counter
from typing import Any

from pydantic_core import to_json

from goalward.activities.attempts import Attempt
from goalward.activities.user_code.run_user_code import off_loop
from goalward.activities.worker_state import WorkerState
from goalward.authoring.serialization.validation import Invalid, check_size
from goalward.core.copying import with_fields
from goalward.core.limits import INLINE_BYTES, INLINE_ITEM_BYTES, MAX_LIST_ITEMS
from goalward.protocol.manifest import Message
from goalward.protocol.record import digest
from goalward.protocol.references import is_reference
from goalward.protocol.work import ActionResult, Item, JoinWork, SplitResult, SplitWork

_MOST_IN_PAGE = 500
_MOST_BYTES_IN_PAGE = INLINE_BYTES // 2
_BYTES_AROUND_ITEM = 120
_BYTES_OF_REFERENCE = 2000


async def split_list(worker: WorkerState, attempt: Attempt, work: SplitWork) -> SplitResult:
    """Return one page of a list's items from `work.first_item` on, with the action's other inputs."""
    values = worker.values(attempt)
    whole = await values.get(work.messages[work.list].data)
    page = await off_loop(lambda: _page_of(whole, work), f"{work.action}: reading its list", work.timeout)
    items = [Item(message=await values.put_message(i.message, INLINE_ITEM_BYTES), identity=i.identity) for i in page]
    others = [
        message
        if is_reference(message.data)
        else await values.put_message(await values.get_message(message), INLINE_ITEM_BYTES)
        for position, message in enumerate(work.messages)
        if position != work.list
    ]
    return SplitResult(items=tuple(items), total=len(whole), others=tuple(others))


async def join_list(worker: WorkerState, attempt: Attempt, work: JoinWork) -> ActionResult:
    """Return the items' results as one list message, or no output if the action has none."""
    if work.type is None:
        return ActionResult()
    values = worker.values(attempt)
    results = [await values.get(result) for result in work.results]

    def measure() -> int:
        check_size(size := len(to_json(results)), work.type or "")
        return size

    size = await off_loop(measure, f"{work.action}: joining its results", work.timeout)
    return ActionResult(
        output=await values.put_message(
            Message(type=work.type, data=results, step=work.step, size=size, untrusted=work.untrusted)
        )
    )


def _page_of(whole: list[Any], work: SplitWork) -> list[Item]:
    """Return the items that fit into one result. Equal items get different identities, by their order."""
    if len(whole) > MAX_LIST_ITEMS:
        limit = f"its list has {len(whole):,} items, and the limit is {MAX_LIST_ITEMS:,}"
        raise Invalid(f"{limit}; put several into each item, or share them out among sub-agents")
    page: list[Item] = []
    seen: Counter[str] = Counter()
    page_bytes = 0
    for number, data in enumerate(whole, 1):
        content = digest(data)
        seen[content] += 1
        if number < work.first_item:
            continue
        size = len(to_json(data))
        message = with_fields(work.messages[work.list], type=work.item_type, data=data, size=size)
        page.append(Item(message=message, identity=digest(content, seen[content])))
        page_bytes += _BYTES_AROUND_ITEM + (size if size < INLINE_ITEM_BYTES else _BYTES_OF_REFERENCE)
        if len(page) == _MOST_IN_PAGE or page_bytes > _MOST_BYTES_IN_PAGE:
            break
    return page
