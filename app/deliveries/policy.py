"""The delivery rules as pure functions."""

from collections.abc import Sequence
from typing import NamedTuple

from app.core import clock
from app.deliveries.models import Status
from app.outbound.outcome import TIMEOUTS, Code, Outcome

FAILURES_TO_DISABLE = 3
MOST_SLOTS = 32

_RECENT_ROTATION = 24 * clock.HOUR


class Decision(NamedTuple):
    status: Status
    retry_at: int | None = None


def decide(outcome: Outcome, attempt: int, ended_at: int, retry_delays: Sequence[float]) -> Decision:
    if outcome.code is None:
        return Decision("succeeded")
    if outcome.status is None:
        may_pass = outcome.code != Code.ADDRESS_REFUSED
    else:
        may_pass = outcome.status in (408, 429) or outcome.status // 100 == 5
    if not may_pass or attempt > len(retry_delays):
        return Decision("failed")
    return Decision("pending", ended_at + round(retry_delays[attempt - 1] * clock.SECOND))


def error_code(outcome: Outcome, rotated_at: int | None, started_at: int, overlapping: bool) -> Code | None:
    """While both secrets sign, a refusal cannot be down to the rotation."""
    rotated_recently = rotated_at is not None and 0 <= started_at - rotated_at < _RECENT_ROTATION
    if outcome.status in (400, 401) and rotated_recently and not overlapping:
        return Code.REJECTED_AFTER_ROTATION
    return outcome.code


def slots_after(slots: int, code: Code | None) -> int:
    if code is None:
        return min(slots + 1, MOST_SLOTS)
    return 1 if code in TIMEOUTS or code == Code.RATE_LIMITED else slots


def mode_takes(mode: str, livemode: bool) -> bool:
    return mode != ("test" if livemode else "live")


class Stop(NamedTuple):
    """Why, and since when, an endpoint gets no events."""

    reason: Code
    since: int


def stop_of(disabled_at: int | None, disabled_reason: str | None, free_since: int | None) -> Stop | None:
    if free_since is not None:
        return Stop(Code.PLAN_REQUIRED, min(free_since, disabled_at or free_since))
    if disabled_at is not None:
        return Stop(Code.TOO_MANY_FAILURES if disabled_reason else Code.ENDPOINT_DISABLED, disabled_at)
    return None


def is_ended_by(stop: Stop, is_test: bool, created_at: int) -> bool:
    """A test sent to an endpoint that is already disabled goes out, and is retried."""
    return not is_test or created_at < stop.since or stop.reason == Code.PLAN_REQUIRED
