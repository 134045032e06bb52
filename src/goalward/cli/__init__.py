"""The `goalward` command. Each command imports what it needs when it runs, so that `--help` is quick."""

import io
import sys

from goalward.core.errors import GoalwardError

EXIT_CODES = {"completed": 0, "failed": 1, "cancelled": 1, "stopped": 1, "blocked": 1, "stuck": 3}
EXIT_MISTAKE = 2


def main() -> None:
    """Run the command line. An error from Goalward or Temporal is printed without a traceback, and exits with 2."""
    from goalward.cli.app import app

    if isinstance(sys.stdout, io.TextIOWrapper):  # Escape what the terminal cannot encode, rather than fail.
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
    """Print an error to stderr, with secrets hidden, and exit with EXIT_MISTAKE."""
    from goalward.core.secrets import scrub
    from goalward.core.text.display import printable

    print(printable(scrub(message)), file=sys.stderr)
    sys.exit(EXIT_MISTAKE)
