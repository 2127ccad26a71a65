"""What became of an event at each endpoint, including why nothing was sent."""

import json
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from sqlalchemy import select

from app.core.i18n import Text
from app.endpoints.models import Endpoint
from app.engine.models import Delivery, Erasure, Fate
from app.engine.publish import Skip
from app.events.models import Event
from app.history import log
from app.outbound.explanations import Explanation
from app.storage.database import db

_REASONS = {
    Skip.NOT_SUBSCRIBED: Explanation(
        Text("The endpoint was not subscribed to this event type."),
        Text("Subscribe it to the type, then replay the events of that time."),
    ),
    Skip.OTHER_MODE: Explanation(
        Text("The endpoint's mode did not match: live and test events are kept apart."),
        Text("If it should get this event, change its mode, then replay the events of that time."),
    ),
    Skip.STOPPED_TOO_LONG: Explanation(
        Text("The endpoint had been disabled, or the plan free, for more than %(log_days)s days."),
        Text("Once it is enabled and the plan is paid, replay the events of that time."),
    ),
}
_CREATED_LATER = Explanation(Text("The endpoint did not exist yet."), Text("Replay the events of that time."))


class Trace(NamedTuple):
    endpoint: Endpoint
    deciding: Delivery | None
    deliveries: list[Delivery]
    not_sent_because: Explanation | None

    @property
    def later_try_failed(self) -> bool:
        return bool(self.deciding and self.deciding.delivered_at and self.deliveries[-1].failed)


class Traces(NamedTuple):
    at_endpoints: list[Trace]
    at_deleted_endpoints: list[Fate]


class _Deleted(NamedTuple):
    pk: int
    account_pk: int


def trace(events: Sequence[Event], endpoints: Sequence[Endpoint]) -> list[Traces]:
    being_erased = db.session.scalars(
        select(Erasure.endpoint_pk).where(Erasure.endpoint_pk.is_not(None)).limit(10)
    ).all()
    return [
        Traces([_at(endpoint, event) for endpoint in endpoints], _at_deleted(event, filter(None, being_erased)))
        for event in events
    ]


def _at(endpoint: Endpoint, event: Event) -> Trace:
    if deliveries := log.related(endpoint, event.id):
        deciding = next((one for one in reversed(deliveries) if one.decides), None) or log.deciding(endpoint, event.id)
        return Trace(endpoint, deciding, deliveries, None)
    return Trace(
        endpoint, None, [], _REASONS.get(json.loads(event.skipped or "{}").get(str(endpoint.pk)), _CREATED_LATER)
    )


def _at_deleted(event: Event, being_erased: Iterable[int]) -> list[Fate]:
    not_yet_erased = (log.deciding(_Deleted(pk, event.account_pk), event.id) for pk in being_erased)
    fates = [*(event.erased_fates or "").split(), *(one.fate for one in not_yet_erased if one and one.fate)]
    return list(map(Fate, fates))
