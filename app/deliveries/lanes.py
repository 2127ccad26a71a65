"""Lanes as the delivery loop sees them: locked, changed in memory, and saved once per transaction."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from sqlalchemy import text

from app.core import bulk, clock
from app.core.database import db, on_postgresql
from app.deliveries import policy
from app.deliveries.models import Stage


class EndpointKey(NamedTuple):
    endpoint_pk: int


@dataclass(slots=True)
class LaneState:
    endpoint_pk: int
    ready_at: int | None
    slots: int
    in_flight: int
    first_expiry: int | None
    timing_out: bool
    last_attempt_at: int | None
    last_error: str | None
    # From the endpoint and its account.
    endpoint_id: str
    url: str
    mode: str
    sealed_secret: str
    sealed_previous_secret: str | None
    overlap_until: int | None
    rotated_at: int | None
    sealed_headers: str | None
    consecutive_failures: int
    failing_since: int | None
    failure_code: str | None
    failure_status: int | None
    failure_location: str | None
    disabled_at: int | None
    disabled_reason: str | None
    free_since: int | None

    @property
    def stop(self) -> policy.Stop | None:
        return policy.stop_of(self.disabled_at, self.disabled_reason, self.free_since)

    @property
    def catch_up_slots(self) -> int:
        """A catch-up leaves one slot free, so that a fresh event never waits for it."""
        return max(self.slots - 1, 1)


class _Saved(NamedTuple):
    endpoint_pk: int
    ready_at: int | None
    slots: int
    in_flight: int
    first_expiry: int | None
    timing_out: bool
    last_attempt_at: int | None
    last_error: str | None


class _Wake(NamedTuple):
    endpoint_pk: int
    now: int


def _earliest(stage: Stage) -> str:
    return f"(SELECT min(due_at) FROM waiting WHERE endpoint_pk = r.endpoint_pk AND stage = {stage.value})"


_LOCK = bulk.select_each(EndpointKey, "SELECT endpoint_pk FROM lanes WHERE endpoint_pk = r.endpoint_pk {FOR UPDATE}")
_LOAD = bulk.select_each(
    EndpointKey,
    """SELECT l.endpoint_pk, l.ready_at, l.slots, l.in_flight, l.first_expiry, l.timing_out, l.last_attempt_at,
              l.last_error, e.id, e.url, e.mode, e.sealed_secret, e.sealed_previous_secret, e.overlap_until,
              e.rotated_at, e.sealed_headers, e.consecutive_failures, e.failing_since, e.failure_code,
              e.failure_status, e.failure_location, e.disabled_at, e.disabled_reason, a.free_since
       FROM lanes l JOIN endpoints e ON e.pk = l.endpoint_pk JOIN accounts a ON a.pk = e.account_pk
       WHERE l.endpoint_pk = r.endpoint_pk {OFFSET 0}""",
)
_EARLIEST = bulk.select_each(EndpointKey, f"SELECT r.endpoint_pk, {', '.join(map(_earliest, Stage))}")
_SAVE = bulk.update_each(_Saved, "lanes")
_WAKE = bulk.Statement(
    _Wake,
    """UPDATE lanes SET ready_at = r.now {FROM r}
       WHERE lanes.endpoint_pk = r.endpoint_pk AND in_flight < slots AND (ready_at IS NULL OR ready_at > r.now)""",
)
_LOCK_IF_FREE = bulk.select_each(
    EndpointKey, "SELECT endpoint_pk FROM lanes WHERE endpoint_pk = r.endpoint_pk FOR UPDATE SKIP LOCKED"
)
_LEAVE_NOTE = bulk.insert_each(EndpointKey, "wake_ups")
_TAKE_NOTES = text(
    """DELETE FROM wake_ups WHERE endpoint_pk IN (
           SELECT endpoint_pk FROM lanes WHERE endpoint_pk = ANY (ARRAY(SELECT endpoint_pk FROM wake_ups))
           FOR UPDATE SKIP LOCKED
       ) RETURNING endpoint_pk"""
)
_ANY_READY = text("SELECT (SELECT min(ready_at) FROM lanes) <= :now OR (SELECT max(pk) FROM wake_ups) IS NOT NULL")


def lock(endpoint_pks: Iterable[int]) -> None:
    """Always in the order of their keys, so that two holders cannot wait for each other."""
    if on_postgresql():
        _LOCK.run(map(EndpointKey, sorted(endpoint_pks)))


def load(endpoint_pks: Iterable[int]) -> dict[int, LaneState]:
    """Apart from the locking statement, because only a later one sees what the last holder committed."""
    return {row[0]: LaneState(*row) for row in _LOAD.run(map(EndpointKey, endpoint_pks))}


def lock_ready(now: int, limit: int, *, may_time_out: bool, may_be_busy: bool) -> list[int]:
    """The lanes that have waited longest, skipping those that someone else holds."""
    conditions = ["ready_at <= :now"]
    if not may_time_out:
        conditions.append("(NOT timing_out OR first_expiry <= :now)")
    if not may_be_busy:
        conditions.append("(in_flight = 0 OR first_expiry <= :now)")
    query = f"SELECT endpoint_pk FROM lanes WHERE {' AND '.join(conditions)} ORDER BY ready_at LIMIT :limit"
    locking = " FOR UPDATE SKIP LOCKED" if on_postgresql() else ""
    return list(db.session.connection().scalars(text(query + locking), {"now": now, "limit": limit}))


def any_ready() -> bool:
    return bool(db.session.connection().scalar(_ANY_READY, {"now": clock.now_micros()}))


def wake(endpoint_pks: set[int]) -> None:
    """These lanes were given something to send. A full one wakes with its next result.

    Workers hold a busy lane nearly all the time. Publishing must not wait for it, and leaves a note.
    """
    free = {row[0] for row in _LOCK_IF_FREE.run(map(EndpointKey, endpoint_pks))} if on_postgresql() else endpoint_pks
    _LEAVE_NOTE.run(map(EndpointKey, endpoint_pks - free))
    _wake_held(free)


def act_on_notes() -> None:
    if on_postgresql():
        _wake_held(set(db.session.connection().scalars(_TAKE_NOTES)))


def _wake_held(endpoint_pks: set[int]) -> None:
    now = clock.now_micros()
    _WAKE.run(_Wake(endpoint_pk, now) for endpoint_pk in endpoint_pks)


def save(lanes: dict[int, LaneState], now: int) -> None:
    """Work out when each lane next needs a worker, from three index probes however long its backlog."""
    rows = []
    for endpoint_pk, fresh, catch_up, expiry in _EARLIEST.run(map(EndpointKey, lanes)):
        lane = lanes[endpoint_pk]
        moments = (
            expiry,
            fresh if lane.in_flight < lane.slots else None,
            catch_up if lane.in_flight < lane.catch_up_slots else None,
        )
        ready_at = min((moment for moment in moments if moment is not None), default=None)
        if ready_at is not None and ready_at <= now:
            # A lane that was just served has no place in the line, and joins its end.
            ready_at = min(lane.ready_at or now, now)
        rows.append(
            _Saved(
                endpoint_pk,
                ready_at,
                lane.slots,
                lane.in_flight,
                expiry,
                bool(lane.timing_out),
                lane.last_attempt_at,
                lane.last_error,
            )
        )
    _SAVE.run(rows)
