"""These tables have no foreign keys: a large account is erased in batches, after its own row is gone."""

from datetime import datetime

from sqlalchemy import Index, text
from sqlalchemy.orm import Mapped, mapped_column

from app.storage.database import NEVER_REUSE_KEYS, Identifier, Model

_HAS_CORRELATION_ID = text("correlation_id IS NOT NULL")


class Event(Model):
    """Keys are drawn under the account's lock, so within an account they follow the order of commits."""

    __tablename__ = "events"
    __table_args__ = (
        Index(None, "account_pk", "pk", "created_at"),
        Index(None, "subject", "account_pk", "received_at"),
        Index(
            None,
            "correlation_id",
            "account_pk",
            "received_at",
            sqlite_where=_HAS_CORRELATION_ID,
            postgresql_where=_HAS_CORRELATION_ID,
        ),
        NEVER_REUSE_KEYS,
    )

    pk: Mapped[int] = mapped_column(primary_key=True)
    id: Mapped[str] = mapped_column(Identifier, unique=True)
    account_pk: Mapped[int]
    type: Mapped[str]
    livemode: Mapped[bool]
    # Empty if its type has none.
    subject: Mapped[str] = mapped_column(Identifier)
    correlation_id: Mapped[str | None] = mapped_column(Identifier)
    body: Mapped[str]
    created_at: Mapped[datetime]
    received_at: Mapped[datetime] = mapped_column(index=True)
    # JSON: for each endpoint that got no delivery, its key and the reason at the time.
    skipped: Mapped[str | None]
    # Its fates at endpoints whose log has been erased, each followed by a space.
    erased_fates: Mapped[str | None]
    # It stays, so that publishing it again is a duplicate and support can say what became of it.
    withdrawn_at: Mapped[datetime | None]
    # JSON: what it replaced of its document's state. Schema 0004 did not keep it.
    state_before: Mapped[str | None]


class Document(Model):
    __tablename__ = "documents"
    __table_args__ = {"sqlite_with_rowid": False}

    account_pk: Mapped[int] = mapped_column(primary_key=True)
    id: Mapped[str] = mapped_column(Identifier, primary_key=True)
    livemode: Mapped[bool] = mapped_column(primary_key=True)
    status: Mapped[str]
    failure_code: Mapped[str | None]
    updated_at: Mapped[datetime]
    # JSON: signer id to [status, time in microseconds].
    signers: Mapped[str]


class OnceMark(Model):
    """A type that is sent once per value of a field has been sent for this one. The mark outlives its event."""

    __tablename__ = "once_marks"
    __table_args__ = (Index(None, "account_pk", "subject"), {"sqlite_with_rowid": False})

    account_pk: Mapped[int] = mapped_column(primary_key=True)
    type: Mapped[str] = mapped_column(Identifier, primary_key=True)
    value: Mapped[str] = mapped_column(Identifier, primary_key=True)
    livemode: Mapped[bool] = mapped_column(primary_key=True)
    event_id: Mapped[str]
    subject: Mapped[str] = mapped_column(Identifier)
