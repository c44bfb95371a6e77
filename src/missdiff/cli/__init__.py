"""The `missdiff` command."""

import atexit
import gc
import io
import signal
import sys
from types import FrameType
from typing import NoReturn

from missdiff.cli.commands import app
from missdiff.cli.console import printable
from missdiff.errors import MissDiffError
from missdiff.io.places import hide_passwords

_USER_MISTAKE = 2
_OBJECTS_BETWEEN_COLLECTIONS = 100_000


def main() -> None:
    """Run the command line, as the whole process."""
    # A quarter of a short run would go on searching the libraries' objects for cycles, at import and again at exit.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        # A signal that is ignored, as under nohup, stays ignored.
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) != signal.SIG_IGN:
            signal.signal(getattr(signal, name), _unwind)
    try:
        run(sys.argv[1:])
    finally:
        if sys.platform != "win32":
            signal.alarm(0)


def run(arguments: list[str]) -> None:
    """Run one command. It always ends by raising SystemExit."""
    try:
        app(arguments, prog_name="missdiff")
    except MissDiffError as error:
        print(f"Error: {printable(hide_passwords(str(error)))}", file=sys.stderr)
        sys.exit(_USER_MISTAKE)
    except UnicodeEncodeError as error:
        print(f"Error: {error.object[:40]!a} is broken text. Set the terminal's encoding to UTF-8.", file=sys.stderr)
        sys.exit(_USER_MISTAKE)
    except MemoryError:
        sys.exit("Error: out of memory. Close other programs, or leave columns out with --column NAME=ignore.")


def _unwind(number: int, _: FrameType | None) -> NoReturn:
    """Leave through the open `with` blocks, which remove their partial files.

    A library can swallow the exception, so it is raised again each second in which it is not on its way out.
    """

    def insist(*_: object) -> None:
        signal.alarm(1)
        if sys.exception() is None:
            sys.exit(128 + number)

    if sys.platform != "win32":
        signal.signal(signal.SIGALRM, insist)
        signal.alarm(1)
    sys.exit(128 + number)
