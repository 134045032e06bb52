"""The `goalward` command. Each command imports what it needs when it runs, so that `--help` is quick."""

import io
import sys

from goalward.errors import GoalwardError

EXIT_CODES = {"completed": 0, "failed": 1, "cancelled": 1, "stuck": 3}
EXIT_MISTAKE = 2


def main() -> None:
    from goalward.cli.app import app

    if isinstance(sys.stdout, io.TextIOWrapper):  # Whatever the terminal's encoding, text must not stop a command.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="goalward")
    except GoalwardError as error:
        _complain(str(error))
    except Exception as error:
        if not type(error).__module__.startswith("temporalio"):
            raise
        _complain(f"Temporal: {error.__cause__ or error}")


def _complain(message: str) -> None:
    from goalward.secrets import scrub
    from goalward.text.display import printable

    print(printable(scrub(message)), file=sys.stderr)
    sys.exit(EXIT_MISTAKE)
