"""Making the attempt that a lease allows. This stage touches no database."""

import traceback
from collections.abc import Callable
from typing import NamedTuple

import structlog
from pydantic_core import to_json

from app.core import clock
from app.deliveries import policy
from app.deliveries.leasing import Lease
from app.outbound import signature
from app.outbound.masking import HIDDEN, Credentials
from app.outbound.outcome import TOTAL_SECONDS, Outcome, OwnFault
from app.outbound.sender import Sender

Unsealer = Callable[[str, str | None, str | None], Credentials]

log = structlog.get_logger()


class Result(NamedTuple):
    lease: Lease
    started_at: int
    ended_at: int
    outcome: Outcome | None
    """None when the fault was ours."""
    request_headers_json: str = ""
    response_headers_json: str = ""

    @property
    def duration_ms(self) -> int:
        return max(self.ended_at - self.started_at, 0) // 1000


def attempt(lease: Lease, sender: Sender, unseal: Unsealer) -> Result:
    started_at = clock.now_micros()
    identity = {
        "endpoint_id": lease.lane.endpoint_id,
        "delivery_id": lease.message.delivery_id,
        "event_id": lease.message.event_id,
        "attempt": lease.attempt,
    }
    try:
        result, outcome = _send(lease, sender, unseal, started_at)
    except Exception as error:
        log.error("attempt_abandoned", **identity, reason=_reason(error))
        return Result(lease, started_at, clock.now_micros(), None)
    log.info("attempt", **identity, status=outcome.status, error=outcome.code, duration_ms=result.duration_ms)
    return result


def _reason(error: Exception) -> str:
    """Only our own words are logged: another exception's message might quote the URL or a header."""
    if isinstance(error, OwnFault):
        return str(error)
    origin = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} in {origin.name}, line {origin.lineno}"


def _send(lease: Lease, sender: Sender, unseal: Unsealer, started_at: int) -> tuple[Result, Outcome]:
    if started_at + TOTAL_SECONDS * clock.SECOND > lease.expires_at:
        raise OwnFault("the lease would end before the attempt")
    lane = lease.lane
    overlapping = lane.overlap_until is not None and lane.overlap_until > started_at
    credentials = unseal(lane.sealed_secret, lane.sealed_previous_secret if overlapping else None, lane.sealed_headers)
    headers = signature.signed_headers(lease.message, credentials.keys, lease.attempt, started_at // clock.SECOND)
    outcome = sender.send(lane.url, headers, lease.message.body, credentials)
    outcome.code = policy.error_code(outcome, lane.rotated_at, started_at, overlapping)
    logged = to_json(headers | dict.fromkeys(credentials.headers, HIDDEN)).decode()
    return Result(lease, started_at, clock.now_micros(), outcome, logged, to_json(outcome.headers).decode()), outcome
