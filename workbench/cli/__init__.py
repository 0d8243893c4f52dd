"""The `workbench` command: a thin layer over the package's functions."""

import io
import os
import sys
import warnings
from collections.abc import Sequence

from cyclopts import CycloptsError

from workbench.cli.commands import app
from workbench.cli.flags import in_the_shell
from workbench.errors import WorkbenchError, WorkbenchWarning


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command. It exits with 0, with 1 for a mistake or for damage, and with 2 for wrong flags."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a pipe on Windows cannot spell every class name
    with warnings.catch_warnings():
        warnings.simplefilter("always", WorkbenchWarning)
        warnings.showwarning = lambda message, *_: print(f"Warning: {message}", file=sys.stderr)
        try:
            status = int(app(arguments, exit_on_error=False) or 0)
            sys.stdout.flush()
            return status
        except BrokenPipeError:  # the reader has left, as `head` does
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes once more as it exits
            return 141
        except CycloptsError:  # the library has printed it
            raise SystemExit(2) from None
        except WorkbenchError as error:
            print(f"Error: {in_the_shell(error)}", file=sys.stderr)
            return 1
        except KeyboardInterrupt:
            print("Stopped.", file=sys.stderr)
            return 130
