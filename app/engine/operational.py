"""Publishing what was noted for the platform, as events of its own account."""

from sqlalchemy import Select, select

from app import accounts, profile
from app.core import clock
from app.endpoints.models import OperationalNote
from app.engine import publish
from app.events.intake import EventRow, NewEvent
from app.profile.data_check import as_subject
from app.storage import quarantine
from app.storage.database import db, write

_BATCH = 200


def unpublished() -> Select[OperationalNote]:
    return select(OperationalNote).where(OperationalNote.pk.not_in(quarantine.keys("report")))


def publish_next_batch() -> bool:
    if (first := db.session.scalar(unpublished().order_by(OperationalNote.pk).limit(1))) is None:
        return False
    own = accounts.platforms_own()
    with quarantine.on_failure("report", first.pk), write():
        accounts.lock(own)
        # Those that are locked are going with their account.
        oldest = unpublished().order_by(OperationalNote.pk).limit(_BATCH).with_for_update(skip_locked=True)
        notes, now = db.session.scalars(oldest.execution_options(populate_existing=True)).all(), clock.now_micros()
        events = [_as_event(note, own.pk, now + index) for index, note in enumerate(notes)]
        publish.store(events, own.catalogue)
        for note in notes:
            db.session.delete(note)
    return True


def _as_event(note: OperationalNote, own_pk: int, now: int) -> NewEvent:
    """Its subject is the customer's account, so that it can be erased with that, and ordered within it."""
    platform, account_id, created_at = profile.current(), note.data["account_id"], clock.to_micros(note.created_at)
    event_id = platform.new_event_id()
    body = platform.envelope.serialise(event_id, note.type, created_at, True, account_id, note.data)
    row = EventRow(event_id, own_pk, note.type, True, as_subject(account_id), None, body, created_at, now)
    return NewEvent(row, account_id, note.data, is_dated=True, once=None)
