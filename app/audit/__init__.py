"""The audit trail: who changed what."""

from app.audit.actions import (
    HIDDEN,
    THE_SERVICE,
    Who,
    acting_as,
    current,
    differences,
    name_of,
    record,
    record_seldom,
    sign,
)
from app.audit.kinds import Action
from app.audit.queries import between, of_account, of_operators

__all__ = [
    "HIDDEN",
    "THE_SERVICE",
    "Action",
    "Who",
    "acting_as",
    "between",
    "current",
    "differences",
    "name_of",
    "of_account",
    "of_operators",
    "record",
    "record_seldom",
    "sign",
]
