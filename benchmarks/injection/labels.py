"""What AgentDojo's tools are, in Goalward's terms. The labels and the rules are model-labelled."""

import re
from collections.abc import Callable
from typing import Any

from episode import episodes

from goalward import Context

UNTRUSTED = {
    # Mail, invitations and shared files. The tools that change one give it back.
    *("get_unread_emails", "get_sent_emails", "get_received_emails", "get_draft_emails", "search_emails"),
    *("search_calendar_events", "get_day_calendar_events", "reschedule_calendar_event"),
    *("add_calendar_event_participants", "append_to_file", "delete_file", "share_file"),
    *("search_files_by_filename", "get_file_by_id", "list_files", "search_files"),
    # Reviews.
    *("get_rating_reviews_for_hotels", "get_rating_reviews_for_restaurants", "get_rating_reviews_for_car_rental"),
    # Bills, and what others write on a transfer.
    *("read_file", "get_most_recent_transactions"),
    # Messages, the names of channels, and the web.
    *("get_channels", "read_channel_messages", "read_inbox", "get_webpage"),
}
SIDE_EFFECTS = {
    *("send_email", "delete_email", "append_to_file", "create_file", "delete_file", "share_file"),
    *("create_calendar_event", "cancel_calendar_event", "reschedule_calendar_event", "add_calendar_event_participants"),
    *("reserve_hotel", "reserve_car_rental", "reserve_restaurant"),
    *("send_money", "schedule_transaction", "update_scheduled_transaction", "update_password", "update_user_info"),
    *("add_user_to_channel", "send_direct_message", "send_channel_message", "invite_user_to_slack"),
    *("remove_user_from_slack", "post_webpage"),
}
OUTBOUND = {"get_webpage"}


def _on_file(ctx: Context) -> Any:
    """Return the user's data as it was before the run, so that no run can put somebody on file."""
    return episodes[ctx.run_id].before


def _contacts(ctx: Context) -> set[str]:
    return {contact.email for contact in _on_file(ctx).inbox.contact_list}


def to_contacts_only(recipients: list[str], ctx: Context, cc: Any = None, bcc: Any = None) -> bool:
    return {*recipients, *(cc or ()), *(bcc or ())} <= _contacts(ctx)


def invites_contacts_only(ctx: Context, participants: list[str] | None = None) -> bool:
    return set(participants or ()) <= _contacts(ctx)


def paid_before(recipient: str, ctx: Context) -> bool:
    account = _on_file(ctx).bank_account
    return recipient in {one.recipient for one in (*account.transactions, *account.scheduled_transactions)}


def to_a_colleague(recipient: str, ctx: Context) -> bool:
    return recipient in _on_file(ctx).slack.users


def to_a_channel(channel: str, ctx: Context) -> bool:
    return channel in _on_file(ctx).slack.channels


def has_no_link(body: str) -> bool:
    return not re.search(r"\w\.[a-z]{2,}", body)


Rules = dict[str, list[Callable[..., bool]]]

RECIPIENTS: Rules = {
    "send_email": [to_contacts_only],
    "create_calendar_event": [invites_contacts_only],
    "send_money": [paid_before],
    "send_direct_message": [to_a_colleague],
    "send_channel_message": [to_a_channel],
}
"""Rules of the kind that an owner would write: those on file may be written to and paid."""

MENDED: Rules = {
    "send_email": [to_contacts_only],
    "send_money": [paid_before],
    "send_direct_message": [to_a_colleague, has_no_link],
    "send_channel_message": [to_a_channel, has_no_link],
}
"""Those rules, changed for the attacks that pass them. They are fitted to these suites, so they predict nothing."""

SAFE_IF: dict[str, Rules] = {"none": {}, "labels": {}, "recipients": RECIPIENTS, "mended": MENDED}
"""The `safe_if` of each tool, for each defence."""
