"""Counts and lists as people read them."""

from collections.abc import Iterable


def count_of(count: int, noun: str) -> str:
    """
    >>> count_of(1, "case"), count_of(0, "case")
    ('1 case', '0 cases')
    """
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def first_of(names: Iterable[str], most: int) -> str:
    """
    >>> first_of("abcd", 2), first_of("ab", 2)
    ('a; b and 2 more', 'a; b')
    """
    every = list(names)
    shown = "; ".join(every[:most])
    return f"{shown} and {len(every) - most} more" if len(every) > most else shown


def labelled(label: str | None, text: str) -> str:
    return f"{label}: {text}" if label else text
