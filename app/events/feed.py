"""Reading an account's events: the feed for programs, and the search for people."""

import re
from datetime import datetime

from sqlalchemy import Select, func, select, union

from app.accounts.models import Actor
from app.core import clock, cursors, ids
from app.core.database import db
from app.core.errors import NotFound
from app.core.i18n import Text
from app.events.models import Event

FROM_NOW_ON = "now"


def _visible(actor: Actor) -> Select[Event]:
    query = select(Event).where(Event.account_pk == actor.account.pk, Event.received_at >= clock.retention_start())
    return query.where(~Event.livemode) if actor.test_only else query


def read(actor: Actor, cursor: str | None, since: datetime | None, limit: int) -> tuple[list[Event], str]:
    """Oldest first. No event can still be committed below the newest key of its account."""
    newest = db.session.scalar(select(func.max(Event.pk)).where(Event.account_pk == actor.account.pk)) or 0
    after = newest if cursor == FROM_NOW_ON else cursors.decode("e", cursor, 1)[0] if cursor else 0
    query = _visible(actor).where(Event.pk > after, Event.pk <= newest)
    if since:
        query = query.where(Event.created_at >= since)
    events = list(db.session.scalars(query.order_by(Event.pk).limit(limit)))
    return events, cursors.encode("e", events[-1].pk if len(events) == limit else max(after, newest))


def search(actor: Actor, term: str, cursor: str | None, limit: int) -> tuple[list[Event], str | None]:
    """Newest first. The term is a whole event, document or correlation id."""
    query = _visible(actor)
    if term:
        matches = union(
            *(
                select(Event.pk).where(match, Event.account_pk == actor.account.pk)
                for match in (
                    Event.id == term.lower(),
                    Event.document_id == ids.as_uuid(term),
                    Event.correlation_id == term,
                )
            )
        )
        query = query.where(Event.pk.in_(matches))
    if cursor:
        query = query.where(Event.pk < cursors.decode("s", cursor, 1)[0])
    events = list(db.session.scalars(query.order_by(Event.pk.desc()).limit(limit + 1)))
    return events[:limit], cursors.encode("s", events[limit - 1].pk) if len(events) > limit else None


def get(actor: Actor, event_id: str) -> Event:
    if re.fullmatch(ids.EVENT_ID_PATTERN, event_id) and (
        event := db.session.scalar(_visible(actor).where(Event.id == event_id))
    ):
        return event
    raise NotFound(Text("There is no such event in the last 30 days."))
