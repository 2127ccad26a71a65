"""The lines of `ratum-webhooks status`."""

import smtplib
from typing import NamedTuple

from app.core.runtime import current_settings
from app.mail import transport
from app.operations import snapshot

_TOLERABLE_LAG_SECONDS = 60
_TOLERABLE_MAIL_SECONDS = 300


class Finding(NamedTuple):
    subject: str
    ok: bool
    detail: str


def findings() -> list[Finding]:
    state = snapshot.take()
    outage = "; check our own resolver and uplink" if state.outage_suspected else ""
    return [
        Finding("database", True, f"{'PostgreSQL' if current_settings().uses_postgresql else 'SQLite'}, migrated"),
        Finding("redis", state.redis_answers, "answers" if state.redis_answers else "does not answer"),
        Finding(
            "workers",
            bool(state.delivery_workers and state.housekeeping_workers),
            f"{state.delivery_workers or 0} delivering, {state.housekeeping_workers or 0} housekeeping",
        ),
        _mail(state),
        Finding(
            "backlog",
            state.dispatch_lag_seconds < _TOLERABLE_LAG_SECONDS,
            f"{state.backlog} pending, oldest due for {state.oldest_due_seconds:.0f} s, "
            f"waiting for a worker for {state.dispatch_lag_seconds:.0f} s",
        ),
        Finding(
            "outbound",
            not state.outage_suspected,
            f"{state.unreachable_endpoints} of {state.attempted_endpoints} endpoints unreachable "
            f"in the last 5 minutes, {state.disabled_endpoints} disabled{outage}",
        ),
    ]


def _mail(state: snapshot.Snapshot) -> Finding:
    detail = f"{state.unsent_mail} unsent, oldest for {state.oldest_mail_seconds:.0f} s"
    try:
        transport.probe(current_settings())
    except (OSError, smtplib.SMTPException) as error:
        return Finding("mail", False, f"the server is not usable ({type(error).__name__}); {detail}")
    return Finding("mail", state.oldest_mail_seconds < _TOLERABLE_MAIL_SECONDS, detail)
