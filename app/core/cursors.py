"""Opaque paging cursors: a letter for the kind of list, then a position in it."""

import re

from app.core.errors import Invalid
from app.core.i18n import Text


def encode(kind: str, *position: int) -> str:
    return kind + "".join(f"{number:014x}" for number in position)


def decode(kind: str, cursor: str, size: int) -> list[int]:
    match = re.fullmatch(kind + "([0-9a-f]{14})" * size, cursor.strip())
    if not match:
        raise Invalid(("cursor", Text("This is not a cursor of this list. Pass next_cursor on unchanged.")))
    return [int(number, 16) for number in match.groups()]
