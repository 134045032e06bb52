"""The caller's side: connecting to Temporal, and starting, following, answering and retrying runs."""
