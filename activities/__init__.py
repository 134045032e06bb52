"""All I/O and all user code: actions, predicates, model calls, tools."""
