"""An endpoint's run of failures: the warning after an hour, and disabling after three."""

from datetime import timedelta
from typing import NamedTuple

import structlog
from sqlalchemy import Select, select

from app.accounts.models import Account
from app.core import bulk, clock
from app.core.database import db, write
from app.deliveries import lanes, policy, stopping
from app.deliveries.lanes import LaneState
from app.deliveries.tallies import Tally
from app.endpoints import notices
from app.endpoints.models import Endpoint
from app.outbound.outcome import Code, Outcome

_WARN_AFTER = timedelta(hours=1)

log = structlog.get_logger()


class _Health(NamedTuple):
    pk: int
    consecutive_failures: int
    failing_since: int | None
    disabled_at: int | None
    disabled_reason: str | None
    failure_code: str | None
    failure_status: int | None
    failure_location: str | None
    recovered: bool


_SAVE = bulk.Statement(
    _Health,
    """UPDATE endpoints SET consecutive_failures = r.consecutive_failures, failing_since = r.failing_since,
           disabled_at = r.disabled_at, disabled_reason = r.disabled_reason, failure_code = r.failure_code,
           failure_status = r.failure_status, failure_location = r.failure_location,
           warned = warned AND NOT r.recovered
       {FROM r} WHERE endpoints.pk = r.pk""",
)


class Changes:
    """What one batch of results does to its endpoints. A healthy endpoint's row is never written."""

    def __init__(self) -> None:
        self._changed: dict[int, LaneState] = {}
        self._recovered: set[int] = set()
        self._disabled: set[int] = set()

    def succeeded(self, lane: LaneState) -> None:
        if lane.consecutive_failures or lane.failing_since:
            lane.consecutive_failures, lane.failing_since = 0, None
            self._changed[lane.endpoint_pk] = lane
            self._recovered.add(lane.endpoint_pk)

    def failed(self, lane: LaneState, outcome: Outcome, at: int, *, for_good: bool) -> None:
        if lane.stop:
            return
        self._changed[lane.endpoint_pk] = lane
        lane.failing_since = lane.failing_since or at
        lane.failure_code, lane.failure_status, lane.failure_location = (
            outcome.code,
            outcome.status,
            outcome.location,
        )
        lane.consecutive_failures += for_good
        if lane.consecutive_failures >= policy.FAILURES_TO_DISABLE:
            lane.disabled_at, lane.disabled_reason = clock.now_micros(), Code.TOO_MANY_FAILURES.value
            self._disabled.add(lane.endpoint_pk)

    def save(self, tally: Tally) -> None:
        _SAVE.run(
            _Health(
                pk,
                lane.consecutive_failures,
                lane.failing_since,
                lane.disabled_at,
                lane.disabled_reason,
                lane.failure_code,
                lane.failure_status,
                lane.failure_location,
                pk in self._recovered,
            )
            for pk, lane in self._changed.items()
        )
        for endpoint_pk in self._disabled:
            endpoint = db.session.get_one(Endpoint, endpoint_pk, populate_existing=True)
            db.session.refresh(endpoint.account)
            notices.mail_disabled(endpoint)
            stopping.end_some_waiting(endpoint_pk, tally)
            log.warning("endpoint_disabled", endpoint_id=endpoint.id)


def due_a_warning() -> Select[Endpoint]:
    return (
        select(Endpoint)
        .join(Account)
        .where(
            Endpoint.failing_since <= clock.now() - _WARN_AFTER,
            ~Endpoint.warned,
            Endpoint.disabled_at.is_(None),
            Account.free_since.is_(None),
        )
    )


def warn_next() -> bool:
    endpoint = db.session.scalar(due_a_warning().limit(1))
    if endpoint is None:
        return False
    with write():
        lanes.lock([endpoint.pk])
        if db.session.scalar(due_a_warning().where(Endpoint.pk == endpoint.pk)):
            db.session.refresh(endpoint)
            endpoint.warned = True
            notices.mail_warning(endpoint)
    return True
