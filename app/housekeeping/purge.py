"""The purge of what has outlived the log, in batches small enough that publishing does not notice."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from sqlalchemy import ColumnElement, delete, exists, select, tuple_

from app import profile
from app.accounts.idempotency import StoredAnswer
from app.accounts.models import ConsolePass, SignIn, SignInLink
from app.audit.models import KEPT_FOR, AuditEntry
from app.core import clock
from app.endpoints.models import Endpoint
from app.engine.models import Attempt, Delivery, Dismissal, QuarterHour, Recovery, Sweep, Waiting
from app.events.models import Event
from app.mail.models import Mail
from app.storage.database import Model, db, write

BATCH = 500

_UNTRACKED = {"synchronize_session": False}


def remove(table: type[Model], condition: ColumnElement[bool]) -> bool:
    """Delete one batch. False if there was nothing to delete."""
    key = table.__mapper__.primary_key
    batch = select(*key).where(condition).limit(BATCH).with_for_update(skip_locked=True)
    statement = delete(table).where(tuple_(*key).in_(batch.correlate(None))).returning(key[0])
    return bool(db.session.execute(statement, execution_options=_UNTRACKED).all())


def next_deliveries(condition: ColumnElement[bool]) -> Sequence[int]:
    return db.session.scalars(select(Delivery.pk).where(condition).limit(BATCH).with_for_update(skip_locked=True)).all()


def remove_deliveries(pks: Sequence[int]) -> bool:
    for key in (Waiting.delivery_pk, Attempt.delivery_pk, Delivery.pk):
        db.session.execute(delete(key.class_).where(key.in_(pks)), execution_options=_UNTRACKED)
    return bool(pks)


def _expiries() -> dict[type[Model], tuple[Any, ColumnElement[bool]]]:
    """For each table, its indexed time and which rows have expired."""
    now, cutoff = clock.now(), profile.retention_start()
    # Dead letters stay, and so does whatever is still waiting to be sent or can still be made one again.
    can_be_undone = exists().where(Dismissal.id == Delivery.dismissal_id)
    finished = ~Delivery.dead_letter & Delivery.next_attempt_at.is_(None) & ~can_be_undone
    return {
        Delivery: (Delivery.created_at, finished & (Delivery.created_at < cutoff)),
        Event: (Event.received_at, Event.received_at < cutoff),
        QuarterHour: (QuarterHour.start, QuarterHour.start < cutoff - timedelta(days=1)),
        Recovery: (Recovery.created_at, Recovery.all_queued & (Recovery.created_at < cutoff)),
        SignInLink: (SignInLink.expires_at, SignInLink.expires_at < now),
        SignIn: (SignIn.expires_at, SignIn.expires_at < now),
        ConsolePass: (ConsolePass.expires_at, ConsolePass.expires_at < now),
        AuditEntry: (AuditEntry.at, AuditEntry.at < now - KEPT_FOR),
        Sweep: (Sweep.created_at, Sweep.finished & (Sweep.created_at < now - KEPT_FOR)),
        Mail: (Mail.given_up_at, Mail.given_up_at < cutoff),
        StoredAnswer: (StoredAnswer.expires_at, StoredAnswer.expires_at < now),
        Dismissal: (Dismissal.expires_at, Dismissal.finished & (Dismissal.expires_at < now)),
    }


def is_due() -> bool:
    """Asks for the oldest row of each table. Asked whether any exists, PostgreSQL may read them all."""
    old_secrets = (Endpoint.overlap_until, Endpoint.overlap_until < clock.now())
    oldest = (
        select(time).where(expired).order_by(time).limit(1).scalar_subquery()
        for time, expired in (old_secrets, *_expiries().values())
    )
    return any(db.session.execute(select(*oldest)).one())


def purge_next_batch() -> bool:
    with write():
        removed = [
            remove_deliveries(next_deliveries(expired)) if table is Delivery else remove(table, expired)
            for table, (_time, expired) in _expiries().items()
        ]
        overlap_ended = select(Endpoint).where(Endpoint.overlap_until < clock.now()).limit(BATCH)
        for endpoint in db.session.scalars(overlap_ended.with_for_update(skip_locked=True, key_share=True)):
            endpoint.sealed_previous_secret = endpoint.overlap_until = None
    return any(removed)
