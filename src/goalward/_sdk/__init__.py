"""Every use of a private or experimental name of temporalio, and one each of boto3's and of Python's own.

Each module says why it needs that name. `tests/sdk` fails when a name or its behaviour changes, and pyproject.toml
caps temporalio at the minor version that those tests pass on.
"""
