"""Finding and removing all that an account has about one subject."""

from collections.abc import Sequence

from sqlalchemy import ColumnElement, Select, delete, func, literal_column, select, union

from app import accounts, endpoints, profile
from app.accounts import idempotency
from app.accounts.models import Account, Actor
from app.core import clock
from app.core.errors import Conflict, Invalid
from app.core.i18n import Text
from app.engine import lanes, ordering
from app.engine.models import Delivery, Waiting
from app.engine.tallies import Tally
from app.events.models import Document, Event, OnceMark
from app.housekeeping import purge
from app.storage.database import db, write


def spared_types(account: Account, subject: str, field: str | None) -> list[str]:
    """Those for which this value is that of another kind of subject."""
    catalogue = profile.current().catalogue
    if field is not None and field not in catalogue.subject_fields:
        expected = ", ".join(map(repr, catalogue.subject_fields))
        raise Invalid(("field", Text("Use one of these: %(expected)s.", expected=expected)))
    if field is None and len(catalogue.subject_fields) > 1 and len(fields := _fields_with(account, subject)) > 1:
        problem = Text("This is the value of several subjects. Name one of %(fields)s in ?field=.")
        raise Conflict(problem.fill(fields=", ".join(fields)))
    return catalogue.with_other_subject(field)


def _fields_with(account: Account, subject: str) -> list[str]:
    its_endpoints = Delivery.endpoint_pk.in_([endpoint.pk for endpoint in endpoints.list_all(Actor(account))])
    stored = union(
        select(Event.type).where(Event.subject == subject, Event.account_pk == account.pk),
        select(Delivery.event_type).where(Delivery.subject == subject, its_endpoints, Delivery.dead_letter),
        select(OnceMark.type).where(OnceMark.account_pk == account.pk, OnceMark.subject == subject),
    )
    kinds = map(profile.current().catalogue.types.get, db.session.scalars(stored))
    return sorted({kind.subject for kind in kinds if kind and kind.subject})


def remove_some(account: Account, subject: str, spared_types: Sequence[str] = ()) -> bool:
    """False once nothing is left. Events go after their deliveries, which are found through them."""
    with write():
        accounts.lock(account)
        lanes.lock(endpoint_pks := [endpoint.pk for endpoint in endpoints.list_all(Actor(account))])
        its_events = (Event.subject == subject) & (Event.account_pk == account.pk) & Event.type.not_in(spared_types)
        # The newest first. At an ordered endpoint, taking the oldest away would let the next go out.
        newest = select(Event.pk).where(its_events).order_by(Event.received_at.desc())
        event_pks = db.session.scalars(newest.limit(purge.BATCH // 5)).all()
        found = _its_deliveries(subject, event_pks, endpoint_pks)
        unspared = (query.where(Delivery.event_type.concat("").not_in(spared_types)) for query in found)
        if pks := db.session.scalars(union(*unspared).order_by(literal_column("1").desc()).limit(purge.BATCH)).all():
            _remove_deliveries(account, pks)
        elif event_pks:
            db.session.execute(delete(Event).where(Event.pk.in_(event_pks)))
        else:
            marks = delete(OnceMark).where(OnceMark.account_pk == account.pk, OnceMark.subject == subject)
            db.session.execute(marks.where(OnceMark.type.not_in(spared_types)))
            db.session.execute(delete(Document).where(Document.account_pk == account.pk, Document.id == subject))
            return False
    return True


def _its_deliveries(subject: str, event_pks: Sequence[int], endpoint_pks: Sequence[int]) -> list[Select[int]]:
    def among(*conditions: ColumnElement[bool]) -> Select[int]:
        return select(Delivery.pk).where(
            Delivery.subject == subject, Delivery.endpoint_pk.in_(endpoint_pks), *conditions
        )

    if event_pks:
        return [
            among(Event.pk.in_(event_pks), Delivery.event_type == Event.type, Delivery.created_at == Event.received_at)
        ]
    # What waited or was dismissed may have outlived its event.
    oldest_event = db.session.scalar(select(func.min(Event.received_at))) or clock.now()
    outlived = ~Delivery.dead_letter & (Delivery.created_at <= max(oldest_event, profile.retention_start()))
    return [among(Delivery.requested.expression), among(Delivery.dead_letter.expression), among(outlived)]


def _remove_deliveries(account: Account, pks: Sequence[int]) -> None:
    """A send that is under way cannot be called back, but its result is not written down."""
    columns = (Delivery.id, Delivery.endpoint_pk, Delivery.created_at, Delivery.decides, Delivery.requested)
    facts = select(*columns, Delivery.delivered_at, Delivery.failed, Waiting.lease)
    found = db.session.execute(facts.outerjoin(Waiting, Waiting.delivery_pk == Delivery.pk).where(Delivery.pk.in_(pks)))
    rows, tally = found.all(), Tally()
    locked = lanes.load({row.endpoint_pk for row in rows})
    for row in rows:
        locked[row.endpoint_pk].in_flight -= row.lease is not None
        if row.decides:
            counts = tally.at(row.endpoint_pk, clock.to_micros(row.created_at))
            counts.delivered, counts.failed = counts.delivered - bool(row.delivered_at), counts.failed - row.failed
    # The answer to a resend holds the payload.
    idempotency.forget_those_naming(account.pk, [row.id for row in rows if row.requested])
    sequences = ordering.sequences_of(pks)
    purge.remove_deliveries(pks)
    ordering.release(sequences)
    lanes.save(locked, clock.now_micros())
    tally.save()
