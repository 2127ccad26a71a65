"""Choosing the next sends fairly, and leasing them."""

import secrets
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from app.core import bulk, clock
from app.deliveries import lanes, policy, waiting
from app.deliveries.lanes import LaneState
from app.deliveries.models import Kind, Stage
from app.deliveries.tallies import Tally
from app.outbound.outcome import Code
from app.outbound.signature import Message

# Twice the deadline of an attempt, which leaves time to record it.
LEASE = 30 * clock.SECOND


@dataclass(slots=True)
class Room:
    """How many more sends a worker takes on."""

    total: int
    extra: int
    """Of those, for endpoints that have a send in flight already."""
    timing_out: int
    """Of those, for endpoints whose last attempt timed out."""
    new_connections: int = 0
    """Of those, for which no idle connection is waiting."""
    idle_connections: Callable[[str], int] = lambda _url: policy.MOST_SLOTS


class Lease(NamedTuple):
    delivery_pk: int
    token: int
    expires_at: int
    attempt: int
    kind: str
    created_at: int
    message: Message
    lane: LaneState
    timing_out: bool
    """As the lane was when this was leased."""


class _Want(NamedTuple):
    endpoint_pk: int
    now: int
    most: int


class _Leased(NamedTuple):
    delivery_pk: int
    stage: int
    due_at: int
    lease: int


def _due(stage: Stage) -> bulk.Statement[_Want]:
    return bulk.select_each(
        _Want,
        f"""SELECT w.endpoint_pk, d.pk, d.attempts, d.kind, d.created_at, d.livemode,
                   d.id, d.event_id, d.event_type, d.correlation_id, d.body
            FROM waiting w JOIN deliveries d ON d.pk = w.delivery_pk
            WHERE w.endpoint_pk = r.endpoint_pk AND w.stage = {stage.value} AND w.due_at <= r.now
            ORDER BY w.due_at LIMIT r.most""",
    )


_DUE = {stage: _due(stage) for stage in Stage}
_LEASE = bulk.update_each(_Leased, "waiting")


def lease_due(held: dict[int, LaneState], room: Room, now: int, tally: Tally) -> list[Lease]:
    """Lease for the lanes first in line, then for those in `held` that have a slot free again."""
    if room.total <= 0:
        return []
    in_line = lanes.lock_ready(now, room.total, may_time_out=room.timing_out > 0, may_be_busy=room.extra > 0)
    freed = held.keys() - set(in_line)
    held |= lanes.load(pk for pk in in_line if pk not in held)
    candidates = [held[pk] for pk in (*in_line, *freed)]
    _reclaim_expired(candidates, now)
    shares = _share_out(candidates, room)
    rows = _DUE[Stage.FRESH].run(_Want(pk, now, share) for pk, share in shares.items())
    for row in rows:
        shares[row[0]] -= 1
        held[row[0]].in_flight += 1
    wants = (_Want(pk, now, min(left, held[pk].catch_up_slots - held[pk].in_flight)) for pk, left in shares.items())
    for row in _DUE[Stage.CATCH_UP].run(want for want in wants if want.most > 0):
        rows.append(row)
        held[row[0]].in_flight += 1
    for pk in shares:
        held[pk].ready_at = None
    return _lease(rows, held, now, tally)


def _reclaim_expired(candidates: list[LaneState], now: int) -> None:
    """What a dead or frozen worker held is due again, at no cost to the customer."""
    stale = {lane.endpoint_pk: lane for lane in candidates if lane.first_expiry and lane.first_expiry <= now}
    expired = _DUE[Stage.LEASED].run(_Want(pk, now, policy.MOST_SLOTS) for pk in stale)
    # Dated back, so that they go ahead of whatever arrived in the meantime.
    waiting.PUT_BACK.run(waiting.Due(row[1], row[4]) for row in expired)
    for row in expired:
        stale[row[0]].in_flight -= 1


def _share_out(candidates: list[LaneState], room: Room) -> dict[int, int]:
    """Equal shares in the order of the line, each within the lane's own slots."""
    shares, fair = {}, max(room.total // max(len(candidates), 1), 1)
    for lane in candidates:
        first, idle = int(lane.in_flight == 0), room.idle_connections(lane.url)
        share = min(fair, lane.slots - lane.in_flight, room.total, room.extra + first, idle + room.new_connections)
        if lane.timing_out:
            share = min(share, room.timing_out)
        if share > 0:
            shares[lane.endpoint_pk] = share
            room.total -= share
            room.extra -= share - first
            room.new_connections -= max(share - idle, 0)
            room.timing_out -= share if lane.timing_out else 0
    return shares


def _reason_to_end(lane: LaneState, kind: str, created_at: int, livemode: bool) -> Code | None:
    """The endpoint may have changed while the delivery waited."""
    if (stop := lane.stop) and policy.is_ended_by(stop, kind == Kind.TEST, created_at):
        return stop.reason
    return None if policy.mode_takes(lane.mode, livemode) else Code.OTHER_MODE


def _lease(rows: list[Any], held: dict[int, LaneState], now: int, tally: Tally) -> list[Lease]:
    token, expires_at = secrets.randbits(62), now + LEASE
    leases, stopped = [], defaultdict(list)
    for endpoint_pk, pk, attempts, kind, created_at, livemode, *message in rows:
        lane = held[endpoint_pk]
        if reason := _reason_to_end(lane, kind, created_at, livemode):
            stopped[endpoint_pk, reason].append((pk, kind))
            lane.in_flight -= 1
        else:
            leases.append(
                Lease(
                    pk,
                    token,
                    expires_at,
                    attempts + 1,
                    kind,
                    created_at,
                    Message(*message),
                    lane,
                    lane.timing_out,
                )
            )
    for (endpoint_pk, reason), deliveries in stopped.items():
        waiting.end(endpoint_pk, deliveries, reason, tally)
    _LEASE.run(_Leased(lease.delivery_pk, Stage.LEASED.value, expires_at, token) for lease in leases)
    return leases
