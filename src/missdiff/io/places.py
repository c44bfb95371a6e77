"""Where a table lives: a file, standard input or output, or a database server."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from missdiff.errors import MissDiffError

# No file can have these names on Windows, and none is likely to elsewhere.
STDIN, STDOUT = Path("<stdin>"), Path("<stdout>")

# A driver's name after the scheme, as in postgresql+psycopg://, is SQLAlchemy's.
_URL = re.compile(r"(?P<scheme>[a-z][a-z0-9]+)(?:\+\w+)?://(?P<rest>.*)", re.IGNORECASE | re.DOTALL)
_SERVER = re.compile(r"(?:(?P<user>[^:@/?]*)(?::[^@/]*)?@)?(?P<host>[^@/?]*)(?:/(?P<name>[^@?]*))?(?:\?[^@]*)?")
# A URL that was taken for a path has lost one of its slashes. Where a password ends is in doubt, so hide the most.
_PASSWORDS = re.compile(r"(\w\w:[/\\]+[^:/\\\s]*:).*(?=@)|((?:[?&]|=\S+\s+)\w*password\s*=).*", re.IGNORECASE)


@dataclass(frozen=True)
class Server:
    """A PostgreSQL database. It prints without its password and parameters.

    Attributes:
        shown: The URL for messages.
        name: The database's name.
        url: The URL to connect to.
    """

    shown: str
    name: str
    url: str = field(repr=False)

    def __str__(self) -> str:
        return self.shown


type Place = Path | Server


def locate(given: "str | os.PathLike[str] | Server", dash: Path = STDIN) -> Place:
    """What a user means by a file name, a URL or "-", which stands for `dash`.

    >>> print(locate("postgresql://ann:secret@localhost/clinic?sslmode=require"))
    postgresql://ann@localhost/clinic
    """
    if isinstance(given, Server):
        return given
    if given == "-":
        return dash
    if not isinstance(given, str) or not (url := _URL.fullmatch(given)):
        return Path(given)
    scheme, rest = url["scheme"].lower(), url["rest"]
    if scheme in ("sqlite", "duckdb"):
        return Path(rest.removeprefix("/"))
    if scheme not in ("postgresql", "postgres"):
        raise MissDiffError(f"Cannot open a {scheme}:// URL. Give a file, or a postgresql:// URL.")
    if not (parts := _SERVER.fullmatch(rest)):
        # The driver would take a part of the password for the host or the port, and quote it.
        raise MissDiffError("The URL has an @ or / in its password or parameters. Write them as %40 and %2F.")
    user, name = f"{parts['user']}@" if parts["user"] else "", parts["name"] or ""
    return Server(f"postgresql://{user}{parts['host']}/{name}", name or "postgresql", f"postgresql://{rest}")


def hide_passwords(text: str) -> str:
    """A message without the password of a URL that was given where none belongs.

    >>> hide_passwords("There is no model file postgresql:/ann:se@cret@localhost/clinic.")
    'There is no model file postgresql:/ann:***@localhost/clinic.'
    """
    return _PASSWORDS.sub(lambda found: f"{found[1] or found[2]}***", text)
