"""What a run shows of itself: events, its status, and its page in Temporal UI."""
