"""Every use of a private or experimental name of temporalio or pydantic, and one of Python's own.

Each module says why it needs that name. `tests/sdk` fails when a name or its behaviour changes, and pyproject.toml
caps both libraries at the minor version that those tests pass on.
"""
