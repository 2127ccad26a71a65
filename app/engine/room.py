"""How a worker's window of sends is shared out."""

from collections.abc import Callable
from dataclasses import dataclass

from app.endpoints.models import QUICK_MS
from app.engine import policy

SLOW_MS = 2000
# The slower an endpoint, the sooner the window is full for it, so that faster ones always find room.
# Each pair is a time per answer in milliseconds, and the sends in flight from which it gets no further slot.
_CEILINGS = ((QUICK_MS, 800), (500, 720), (1000, 640), (SLOW_MS, 560), (4000, 480), (10**9, 400))
# An endpoint with nothing in flight may go beyond its ceiling by this much.
_FOR_A_FIRST_SLOT = 200

# Beyond the limit, for endpoints that are known to be quick and have no connection at all.
_CONNECTIONS_FOR_THE_QUICK = 16
_FEW_CONNECTIONS = 10

WINDOW = _CEILINGS[0][1] + _FOR_A_FIRST_SLOT


@dataclass(slots=True)
class Room:
    """How many more sends a worker takes on."""

    total: int
    extra: int
    """Of those, for endpoints that have a send in flight already."""
    timing_out: int
    """Of those, for endpoints whose last attempt timed out."""
    new_connections: int = 0
    """Of those, for which no idle connection is waiting. Below zero if too many are being opened."""
    idle_connections: Callable[[str], int] = lambda _url: policy.MOST_SLOTS
    in_flight: int = 0
    slow: int = WINDOW
    """Of the total, for endpoints that take `SLOW_MS` or more."""
    owed: int = 0
    """For each connection that a quick endpoint has opened in this turn, another may open one, so that none starves."""

    @property
    def is_short_of_connections(self) -> bool:
        return self.new_connections <= _FEW_CONNECTIONS

    def slowest_ms(self, *, first: bool) -> int:
        """An endpoint gets a first or a further slot only if it answers in less than this."""
        taken = self.in_flight - (_FOR_A_FIRST_SLOT if first else 0)
        ms = max((ms for ms, ceiling in _CEILINGS if taken < ceiling and (first or self.extra > 0)), default=0)
        return ms if self.slow > 0 else min(ms, SLOW_MS)

    def take(self, wanted: int, url: str, answer_ms: int, *, first: bool, timing_out: bool, has: int = 0) -> int:
        """`has` is what the endpoint got earlier in this turn."""
        ceiling = next((ceiling for ms, ceiling in _CEILINGS if answer_ms < ms), _CEILINGS[-1][1])
        free = max(min(ceiling - self.in_flight, self.extra + first), 0)
        if first and self.in_flight < ceiling + _FOR_A_FIRST_SLOT:
            free = max(free, 1)
        idle, new = max(self.idle_connections(url) - has, 0), max(self.new_connections, 0)
        has_none, is_quick = first and not idle, answer_ms < QUICK_MS
        if has_none and (self.new_connections > -_CONNECTIONS_FOR_THE_QUICK if is_quick else self.owed > 0):
            new = max(new, 1)
        share = min(wanted, free, self.total, idle + new, self.timing_out if timing_out else wanted)
        if answer_ms >= SLOW_MS:
            # With bursts, a crowd of them would keep opening connections while those of others lie idle.
            share = min(share, self.slow, max(idle, 1))
        if share <= 0:
            return 0
        self.slow -= share if answer_ms >= SLOW_MS else 0
        self.owed += has_none * (1 if is_quick else -1)
        self.total -= share
        self.in_flight += share
        self.extra -= share - first
        self.new_connections -= max(share - idle, 0)
        self.timing_out -= share if timing_out else 0
        return share
