"""The `workbench` command: a thin layer over the package's functions."""

import io
import sys
import warnings
from collections.abc import Sequence

from workbench.cli.arguments import parser
from workbench.errors import WorkbenchError, WorkbenchWarning


def main(arguments: Sequence[str] | None = None) -> int:
    """Exits with 0, with 1 for a mistake or for damage, and with 2 for wrong flags."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a pipe on Windows cannot spell every class name
    main_parser = parser()
    namespace, unknown = main_parser.parse_known_args(arguments)
    options = vars(namespace)
    command = options.pop("command")
    if command == "lab" or options.get("beam"):
        options["passed_on"] = unknown
    elif unknown:
        main_parser.error(f"unrecognized arguments: {' '.join(unknown)}")

    from workbench.cli import commands  # not before, so that --help answers at once

    with warnings.catch_warnings():
        warnings.simplefilter("always", WorkbenchWarning)
        warnings.showwarning = lambda message, *_: print(f"Warning: {message}", file=sys.stderr)
        try:
            return int(getattr(commands, command)(**options) or 0)
        except WorkbenchError as error:
            print(f"Error: {commands.with_flags(str(error))}", file=sys.stderr)
            return 1
        except KeyboardInterrupt:
            print("Stopped.", file=sys.stderr)
            return 130
