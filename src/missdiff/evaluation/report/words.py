"""Numbers and lists as a sentence has them."""

from collections.abc import Sequence

_LISTED = 3


def percent(share: float) -> str:
    """A share that is not quite none or all is never rounded to that.

    >>> percent(0.25), percent(0.034), percent(0.0002), percent(0.999)
    ('25%', '3.4%', '<0.1%', '>99%')
    """
    if 0 < share < 0.1:
        return f"{share:.1%}" if share >= 0.001 else "<0.1%"
    return ">99%" if 0.99 < share < 1 else f"{share:.0%}"


def names(items: Sequence[str], conjunction: str = "and") -> str:
    """The first few of them.

    >>> names(["a"]), names(["a", "b", "c"], "or"), names(list("abcde"))
    ('a', 'a, b or c', 'a, b, c and 2 more')
    """
    shown = list(items) if len(items) <= _LISTED + 1 else [*items[:_LISTED], f"{len(items) - _LISTED} more"]
    return f" {conjunction} ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))
