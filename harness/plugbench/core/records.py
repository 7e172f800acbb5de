"""What the stored records share. msgspec reads them, and checks each field against its type."""

from dataclasses import fields
from typing import TYPE_CHECKING, Annotated, Any

from msgspec import Meta

if TYPE_CHECKING:
    from typing import Literal as Words
else:

    class Words:
        """A Literal to mypy, and any text to msgspec, since a later release may add words."""

        def __class_getitem__(cls, words: object) -> type:
            return str


__all__ = ["Integer", "Real", "Words", "set_fields"]

# Beyond any size or time. These also keep out NaN and infinity, which Python's JSON lets in.
Integer = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]
Real = Annotated[float, Meta(gt=-1e30, lt=1e30)]


def set_fields(record: Any) -> dict[str, Any]:
    """Leaves out a field that is None by default, so that an older record is written as it was."""
    own = ((field, getattr(record, field.name)) for field in fields(record))
    return {f.name: value for f, value in own if not (f.default is None and value is None)}
