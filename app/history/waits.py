"""What a pending delivery waits for, besides its own time and a worker."""

from collections.abc import Sequence
from datetime import datetime
from typing import Literal, NamedTuple

from sqlalchemy import select
from sqlalchemy.orm import aliased

from app.core import clock
from app.core.i18n import Text
from app.endpoints.models import Endpoint
from app.engine import hold
from app.engine.models import AHEAD_OF_ALL, Delivery, Stage, Waiting
from app.storage.database import db

Reason = Literal["earlier_event", "pause", "rate_limit", "hold"]


class Wait(NamedTuple):
    reason: Reason
    until: datetime | None = None
    delivery_id: str | None = None
    event_id: str | None = None

    @property
    def explanation(self) -> Text:
        return {
            "earlier_event": Text("It waits for %(id)s, an earlier event of the same subject.", id=self.event_id),
            "pause": Text("It waits for the end of the endpoint's pause."),
            "rate_limit": Text("It waits for its turn under the endpoint's rate limit."),
            "hold": Text("It waits because we have put all delivery on hold."),
        }[self.reason]


def of(endpoint: Endpoint, deliveries: Sequence[Delivery]) -> dict[int, Wait]:
    """By the deliveries' keys."""
    pks = [delivery.pk for delivery in deliveries if delivery.status == "pending"]
    if pks and hold.current():
        return dict.fromkeys(pks, Wait("hold"))
    if not (pks and (endpoint.ordered or endpoint.pause_end or endpoint.rate_limit)):
        return {}
    other, waits = aliased(Waiting), {}
    head = select(other.delivery_pk).where(other.sequence == Waiting.sequence, Waiting.sequence != "")
    head_pk = head.order_by(other.event_pk, other.delivery_pk).limit(1).correlate(Waiting).scalar_subquery()
    rows = select(Waiting.delivery_pk, Waiting.due_at, Delivery.pk, Delivery.id, Delivery.event_id)
    rows = rows.outerjoin(Delivery, Delivery.pk == head_pk).where(
        Waiting.delivery_pk.in_(pks), Waiting.stage != Stage.LEASED
    )
    for pk, due_at, first_pk, first_id, first_event_id in db.session.execute(rows):
        if endpoint.ordered and first_pk not in (None, pk):
            waits[pk] = Wait("earlier_event", None, first_id, first_event_id)
        elif (end := endpoint.pause_end) and clock.to_micros(due_at) > AHEAD_OF_ALL and due_at < end:
            waits[pk] = Wait("pause", end)
        elif endpoint.rate_limit and due_at <= clock.now():
            waits[pk] = Wait("rate_limit")
    return waits
