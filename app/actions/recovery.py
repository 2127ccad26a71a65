"""Recovery: sending an endpoint's dead letters again, however many there are."""

from datetime import datetime

from sqlalchemy import Select, delete, func, select

from app import audit, endpoints
from app.actions import resending, switching
from app.core import clock
from app.endpoints.models import Endpoint
from app.engine import lanes
from app.engine.models import Delivery, Recovery, Stage
from app.history import dead_letters
from app.storage import quarantine
from app.storage.database import db, write

_BATCH = 250


def recover(
    endpoint: Endpoint, since: datetime | None = None, until: datetime | None = None, *, dry_run: bool = False
) -> int:
    recovery = Recovery(since=since, until=until)
    return _count(endpoint, recovery) if dry_run else start(endpoint, recovery)


def _count(endpoint: Endpoint, recovery: Recovery) -> int:
    recovery.newest_pk = db.session.scalar(select(func.max(Delivery.pk))) or 0
    covered = dead_letters.covered_by(recovery, endpoint.mode)
    return db.session.scalar(select(func.count()).where(dead_letters.unclaimed(endpoint), covered)) or 0


def start(endpoint: Endpoint, recovery: Recovery) -> int:
    """Queue the first batch now; the housekeeping worker queues the rest. Returns how many there are."""
    with write():
        endpoints.lock(endpoint)
        resending.require_sendable(endpoint)
        recovery.endpoint_pk, recovery.created_at = endpoint.pk, clock.now()
        recovery.total = _count(endpoint, recovery)
        if recovery.total:
            period = {"since": recovery.since, "until": recovery.until}
            audit.record(
                audit.Action.RECOVERY_STARTED, endpoint.account_pk, endpoint.id, count=recovery.total, **period
            )
            if dead_letters.progress(endpoint) is None:
                db.session.execute(delete(Recovery).where(Recovery.endpoint_pk == endpoint.pk))
            db.session.add(recovery)
            db.session.flush()
            _queue_batch(recovery, endpoint.mode)
    return recovery.total


def enable_and_recover(endpoint: Endpoint) -> int:
    with write():
        switching.update_endpoint(endpoint, enabled=True)
        return recover(endpoint)


def _queue_batch(recovery: Recovery, mode: str) -> None:
    covered = select(Delivery).where(dead_letters.of(recovery.endpoint_pk), dead_letters.covered_by(recovery, mode))
    oldest = covered.order_by(Delivery.created_at, Delivery.pk).limit(_BATCH)
    batch = db.session.scalars(oldest.execution_options(populate_existing=True)).all()
    resending.queue_again(batch, Stage.RECOVERY)
    recovery.queued += len(batch)
    recovery.all_queued = len(batch) < _BATCH


def unfinished() -> Select[Recovery]:
    """The one that has had least comes first, so that a huge recovery does not hold up a small one."""
    usable = Recovery.pk.not_in(quarantine.keys("recover"))
    return select(Recovery).where(~Recovery.all_queued, usable).order_by(Recovery.queued)


def queue_next_batch() -> bool:
    found = db.session.scalar(unfinished().limit(1))
    if found is None:
        return False
    with quarantine.on_failure("recover", found.pk), write():
        lanes.lock([found.endpoint_pk])
        recovery = db.session.get(Recovery, found.pk, populate_existing=True)
        if recovery and not recovery.all_queued:
            lane = lanes.load([recovery.endpoint_pk])[recovery.endpoint_pk]
            if lane.stop:
                db.session.delete(recovery)
            else:
                _queue_batch(recovery, lane.mode)
    return True
