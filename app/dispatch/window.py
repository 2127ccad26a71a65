"""The rolling window of sends that the `drain` job keeps."""

import time

import gevent
import structlog
from gevent.event import Event
from gevent.pool import Group

from app.core.database import DATABASE_ERRORS, db
from app.deliveries import attempting, cycle, lanes
from app.deliveries.leasing import Lease, Room
from app.endpoints import credentials
from app.endpoints import service as endpoints
from app.outbound.outcome import CONNECT_SECONDS

SIZE = 600
# Beyond this, only an endpoint with nothing in flight gets a slot. Even if busy endpoints all start
# to hang at once, the others find room.
SHARED = 400
FOR_ENDPOINTS_TIMING_OUT = 150
# A handshake costs as much as ten requests. Hundreds at once would all miss their 5 s, through our
# fault alone. One that is still not done after a moment is waiting for its host, and counts only
# towards the second limit. Each pair is a number of connections and the seconds within which they began.
OPENING_AT_ONCE = ((64, 0.5), (224, CONNECT_SECONDS))

_MOST_PER_TURN = 200
_POLL_SECONDS = 0.01
_GATHER_SECONDS = 0.002
_DATABASE_PAUSE_SECONDS = 0.5
_GIVE_UP_AFTER_STOP_SECONDS = 25

log = structlog.get_logger()


class Window:
    def __init__(self, stopping: Event) -> None:
        self._stopping = stopping
        self._sender, self._unseal = endpoints.sender(), credentials.unsealer()
        self._sends = Group()
        self._in_flight = self._timing_out = 0
        self._finished: list[attempting.Result] = []
        self._something_finished = Event()

    def run(self) -> None:
        """Until nothing is due and nothing is in flight. After a stop, only what is in flight is finished."""
        give_up_at = None
        try:
            while self._turn():
                if self._stopping.is_set():
                    give_up_at = give_up_at or time.monotonic() + _GIVE_UP_AFTER_STOP_SECONDS
                    if time.monotonic() > give_up_at:
                        return
                # Results that arrive together share a transaction.
                if self._something_finished.wait(_POLL_SECONDS) and self._in_flight:
                    gevent.sleep(_GATHER_SECONDS)
        finally:
            self._sends.kill()

    def _turn(self) -> bool:
        self._something_finished.clear()
        results, self._finished = self._finished, []
        room = self._room()
        try:
            busy = bool(results) or (room.total > 0 and lanes.any_ready())
            leases = cycle.turn(results, room) if busy else []
        except DATABASE_ERRORS as error:
            # The results are kept, so that a short outage sends nothing twice.
            log.error(
                "database_unavailable",
                error=type(getattr(error, "orig", error)).__name__,
                unrecorded=len(results),
            )
            self._finished[:0] = results
            db.session.remove()
            gevent.sleep(_DATABASE_PAUSE_SECONDS)
            return bool(self._in_flight or self._finished)
        for lease in leases:
            self._in_flight += 1
            self._timing_out += lease.timing_out
            self._sends.spawn(self._send, lease)
        return busy or bool(self._in_flight or self._finished)

    def _room(self) -> Room:
        if self._stopping.is_set():
            return Room(0, 0, 0)
        return Room(
            total=min(SIZE - self._in_flight, _MOST_PER_TURN),
            extra=max(SHARED - self._in_flight, 0),
            timing_out=FOR_ENDPOINTS_TIMING_OUT - self._timing_out,
            new_connections=max(min(most - self._sender.connecting(age) for most, age in OPENING_AT_ONCE), 0),
            idle_connections=self._sender.idle_connections,
        )

    def _send(self, lease: Lease) -> None:
        result = attempting.attempt(lease, self._sender, self._unseal)
        self._in_flight -= 1
        self._timing_out -= lease.timing_out
        self._finished.append(result)
        self._something_finished.set()
