"""Reading the delivery log."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import ColumnElement, CompoundSelect, Select, select, tuple_, union_all
from sqlalchemy.orm import aliased

from app.accounts.models import Actor
from app.core import clock, cursors, ids
from app.core.database import db
from app.core.errors import NotFound
from app.core.i18n import Text
from app.deliveries.models import Attempt, Delivery, Status, Waiting
from app.endpoints.models import Endpoint
from app.events import catalogue
from app.events.models import Event

PAGE_SIZE = 100


@dataclass(frozen=True)
class Filters:
    status: Status | None = None
    event_type: str | None = None
    document_id: str | None = None
    event_id: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    unresolved: bool = False


_HAS_STATUS: dict[Status, ColumnElement[bool]] = {
    "pending": Delivery.next_attempt_at.is_not(None),
    "succeeded": Delivery.delivered_at.is_not(None),
    "failed": Delivery.failed.expression,
}
_NEWEST_FIRST = (Delivery.created_at.desc(), Delivery.pk.desc())
_Other = aliased(Delivery)


def _conditions(actor: Actor, filters: Filters, cursor: str | None) -> Iterator[ColumnElement[bool]]:
    if filters.unresolved:
        yield Delivery.dead_letter.expression
    if starts := list(filter(None, (filters.since, None if filters.unresolved else clock.retention_start()))):
        yield Delivery.created_at >= max(starts)
    if filters.until:
        yield Delivery.created_at <= filters.until
    if cursor:
        micros, pk = cursors.decode("d", cursor, 2)
        yield tuple_(Delivery.created_at, Delivery.pk) < (clock.from_micros(micros), pk)
    if filters.status:
        yield _HAS_STATUS[filters.status]
    if actor.test_only:
        yield ~Delivery.livemode
    for column, value in (
        (Delivery.event_type, filters.event_type),
        (Delivery.document_id, filters.document_id),
        (Delivery.event_id, filters.event_id),
    ):
        if value:
            # As an expression, so that it has no say in the choice of index.
            yield column.concat("") == value


def _among(endpoint: Endpoint, keys: Select[int] | CompoundSelect[int]) -> ColumnElement[bool]:
    # Adding zero keeps the planner from walking all the endpoint's failures in search of a few rows.
    return Delivery.pk.in_(keys) & (Delivery.endpoint_pk + 0 == endpoint.pk)


def _published(endpoint: Endpoint, event_id: str | None, document_id: str | None) -> Select[int]:
    events = select(Event.type, Event.received_at).where(
        Event.id == event_id if event_id else Event.document_id == document_id
    )
    return select(_Other.pk).where(
        _Other.endpoint_pk == endpoint.pk, tuple_(_Other.event_type, _Other.created_at).in_(events)
    )


def _requested(event_id: str | None, document_id: str | None) -> Select[int]:
    return select(_Other.pk).where(
        _Other.requested, _Other.event_id == event_id if event_id else _Other.document_id == document_id
    )


def _index_ranges(endpoint: Endpoint, filters: Filters) -> list[ColumnElement[bool]]:
    """Where to look, so that no filter reads more of a long log than of a short one."""
    mine = Delivery.endpoint_pk == endpoint.pk
    if filters.unresolved:
        return [mine]
    if filters.event_id or filters.document_id:
        searched = (filters.event_id, filters.document_id)
        return [_among(endpoint, union_all(_published(endpoint, *searched), _requested(*searched)))]
    if filters.status == "pending":
        return [_among(endpoint, select(Waiting.delivery_pk).where(Waiting.endpoint_pk == endpoint.pk))]
    if filters.status == "failed":
        return [mine]
    types = [filters.event_type] if filters.event_type else catalogue.SENT_TYPES
    return [mine & (Delivery.event_type == name) for name in types]


def page(
    actor: Actor, endpoints: Sequence[Endpoint], filters: Filters, cursor: str | None = None, limit: int = PAGE_SIZE
) -> tuple[list[Delivery], str | None]:
    """Newest first: the newest few of each index range, merged."""
    matching = select(Delivery.pk).where(*_conditions(actor, filters, cursor)).order_by(*_NEWEST_FIRST).limit(limit + 1)
    heads = [
        select(matching.where(index_range).subquery())
        for endpoint in endpoints
        for index_range in _index_ranges(endpoint, filters)
    ]
    if not heads:
        return [], None
    merged = select(Delivery).where(Delivery.pk.in_(union_all(*heads))).order_by(*_NEWEST_FIRST)
    found = list(db.session.scalars(merged.limit(limit + 1)))
    if len(found) <= limit:
        return found, None
    last = found[limit - 1]
    return found[:limit], cursors.encode("d", clock.to_micros(last.created_at), last.pk)


def every_page(actor: Actor, endpoint: Endpoint, filters: Filters) -> Iterator[list[Delivery]]:
    deliveries, cursor = page(actor, [endpoint], filters, limit=1000)
    yield deliveries
    while cursor:
        deliveries, cursor = page(actor, [endpoint], filters, cursor, limit=1000)
        yield deliveries


def get(actor: Actor, endpoint: Endpoint, delivery_id: str) -> Delivery:
    delivery = db.session.scalar(select(Delivery).where(Delivery.id == ids.as_uuid(delivery_id)))
    if delivery is None or delivery.endpoint_pk != endpoint.pk or (actor.test_only and delivery.livemode):
        raise NotFound(Text("There is no such delivery. The log keeps deliveries for 30 days."))
    return delivery


def attempts_of(delivery: Delivery) -> list[Attempt]:
    """Up to the count that the delivery was read with, so that the two agree."""
    query = select(Attempt).where(Attempt.delivery_pk == delivery.pk, Attempt.number <= delivery.attempts)
    return list(db.session.scalars(query.order_by(Attempt.number)))


def related(endpoint: Endpoint, event_id: str, document_id: str | None) -> list[Delivery]:
    """All deliveries of one event to one endpoint, with its copies, oldest first."""
    # Copies have ids of their own, and are found by their document.
    keys = union_all(_published(endpoint, event_id, None), _requested(None if document_id else event_id, document_id))
    candidates = db.session.scalars(select(Delivery).where(_among(endpoint, keys)).order_by(Delivery.created_at))
    return [
        delivery for delivery in candidates if event_id in (delivery.event_id, delivery.payload.get("redelivery_of"))
    ]
