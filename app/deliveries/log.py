"""Reading the delivery log."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import ColumnElement, Select, select, tuple_

from app.accounts.models import Actor
from app.core import clock, cursors, ids
from app.core.database import db
from app.core.errors import NotFound
from app.core.i18n import Text
from app.deliveries.models import Attempt, Delivery, Status, Waiting
from app.endpoints.models import Endpoint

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


def _matching(actor: Actor, endpoint: Endpoint, filters: Filters) -> Select[Delivery]:
    conditions: list[ColumnElement[bool]] = []
    narrow = _narrow_keys(endpoint, filters)
    if narrow is None:
        conditions.append(Delivery.endpoint_pk == endpoint.pk)
    else:
        # Adding zero keeps the planner from walking the endpoint's whole log in search of a few rows.
        conditions += [Delivery.pk.in_(narrow), Delivery.endpoint_pk + 0 == endpoint.pk]
    if filters.unresolved:
        conditions.append(Delivery.dead_letter.expression)
    if since := (filters.since if filters.unresolved else max(filter(None, (filters.since, clock.retention_start())))):
        conditions.append(Delivery.created_at >= since)
    if filters.until:
        conditions.append(Delivery.created_at <= filters.until)
    if filters.event_type:
        conditions.append(Delivery.event_type == filters.event_type)
    if filters.status:
        conditions.append(_HAS_STATUS[filters.status])
    if actor.test_only:
        conditions.append(~Delivery.livemode)
    return select(Delivery).where(*conditions)


_HAS_STATUS: dict[Status, ColumnElement[bool]] = {
    "pending": Delivery.next_attempt_at.is_not(None),
    "succeeded": Delivery.delivered_at.is_not(None),
    "failed": Delivery.failed.expression,
}


def _narrow_keys(endpoint: Endpoint, filters: Filters) -> Select[int] | None:
    """The few rows that a filter leaves, where an index other than the endpoint's finds them."""
    searched = {Delivery.document_id: filters.document_id, Delivery.event_id: filters.event_id}
    if matches := [column == value for column, value in searched.items() if value is not None]:
        return select(Delivery.pk).where(*matches).correlate(None)
    if filters.status == "pending":
        return select(Waiting.delivery_pk).where(Waiting.endpoint_pk == endpoint.pk)
    return None


def page(
    actor: Actor,
    endpoints: Sequence[Endpoint],
    filters: Filters,
    cursor: str | None = None,
    limit: int = PAGE_SIZE,
) -> tuple[list[Delivery], str | None]:
    """Newest first. Each endpoint is read along its own index, and the few rows are merged here."""
    after: list[ColumnElement[bool]] = []
    if cursor:
        micros, pk = cursors.decode("d", cursor, 2)
        after.append(tuple_(Delivery.created_at, Delivery.pk) < (clock.from_micros(micros), pk))
    found: list[Delivery] = []
    for endpoint in endpoints:
        query = _matching(actor, endpoint, filters).where(*after)
        found += db.session.scalars(query.order_by(Delivery.created_at.desc(), Delivery.pk.desc()).limit(limit + 1))
    found.sort(key=lambda delivery: (delivery.created_at, delivery.pk), reverse=True)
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
    match = Delivery.document_id == document_id if document_id else Delivery.event_id == event_id
    candidates = db.session.scalars(
        select(Delivery).where(match, Delivery.endpoint_pk + 0 == endpoint.pk).order_by(Delivery.created_at)
    )
    return [
        delivery for delivery in candidates if event_id in (delivery.event_id, delivery.payload.get("redelivery_of"))
    ]
