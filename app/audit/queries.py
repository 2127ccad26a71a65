"""Reading the audit trail, newest first."""

from datetime import datetime
from uuid import UUID

from sqlalchemy import ColumnElement, select

from app.audit.kinds import Action
from app.audit.models import KEPT_FOR, AuditEntry
from app.core import clock, cursors
from app.storage.database import db

Page = tuple[list[AuditEntry], str | None]


def of_account(account_pk: int, cursor: str | None, limit: int) -> Page:
    return _page(AuditEntry.account_pk == account_pk, cursor, limit)


def of_operators(cursor: str | None, limit: int) -> Page:
    """What was done in the console, and what concerns the whole service."""
    return _page(AuditEntry.is_of_operators.expression, cursor, limit)


def between(action: Action, since: datetime, until: datetime, account_pk: int | None = None) -> list[AuditEntry]:
    query = select(AuditEntry).where(AuditEntry.at.between(since, until), AuditEntry.action == action.value)
    return list(db.session.scalars(query.where(AuditEntry.account_pk == account_pk) if account_pk else query))


def _page(which: ColumnElement[bool], cursor: str | None, limit: int) -> Page:
    query = select(AuditEntry).where(which, AuditEntry.at >= clock.now() - KEPT_FOR)
    if cursor:
        at, name = cursors.decode("a", cursor)
        query = query.where(AuditEntry.at <= at, (AuditEntry.at != at) | (AuditEntry.id < str(UUID(name))))
    found = list(db.session.scalars(query.order_by(AuditEntry.at.desc(), AuditEntry.id.desc()).limit(limit + 1)))
    if len(found) <= limit:
        return found, None
    return found[:limit], cursors.encode("a", found[limit - 1].at, UUID(found[limit - 1].id).hex)
