"""The lines of `ratum-webhooks status`."""

from typing import NamedTuple

from sqlalchemy import select

from app.accounts.models import Account
from app.core.runtime import current_settings
from app.endpoints.models import Endpoint, Lane
from app.engine.models import Delivery, Hold, Waiting
from app.mail import outbox, transport
from app.operations import snapshot, writability
from app.storage.database import db


class Finding(NamedTuple):
    subject: str
    ok: bool
    detail: str


def findings() -> list[Finding]:
    state = snapshot.take()
    return [
        _database(),
        Finding("redis", state.redis_answers, "answers" if state.redis_answers else "does not answer"),
        Finding(
            "workers",
            state.has_workers,
            f"{state.delivery_workers or 0} delivering, {state.housekeeping_workers or 0} housekeeping",
        ),
        _mail(state),
        _backlog(state),
        _outbound(state),
        *([_on_hold(state.hold)] if state.hold else []),
    ]


def _on_hold(hold: Hold) -> Finding:
    since = f"{hold.changed_at:%Y-%m-%d %H:%M} UTC"
    return Finding(
        "delivery", False, f"on hold since {since}, by {hold.changed_by}; `ratum-webhooks release` ends that"
    )


def _database() -> Finding:
    if problem := writability.problem():
        return Finding("database", False, problem.render("en"))
    return Finding("database", True, f"{'PostgreSQL' if current_settings().uses_postgresql else 'SQLite'}, migrated")


def _mail(state: snapshot.Snapshot) -> Finding:
    detail = f"{state.unsent_mail} unsent, oldest for {state.oldest_mail_seconds:.0f} s"
    if (last := outbox.last_given_up()) and (owner := db.session.get(Account, last.account_pk)):
        detail += f"; {state.given_up_mail} given up, the last to {owner.id} ({last.problem})"
    try:
        transport.probe(current_settings())
    except OSError as error:
        return Finding("mail", False, f"the server is not usable: {transport.describe(error)}; {detail}")
    return Finding("mail", not state.mail_is_stuck, detail)


def _backlog(state: snapshot.Snapshot) -> Finding:
    detail = (
        f"{state.backlog} pending, oldest due for {state.oldest_due_seconds:.0f} s, "
        f"waiting for a worker for {state.dispatch_lag_seconds:.0f} s"
    )
    set_aside = select(Delivery.id, Waiting.set_aside).join(Waiting, Waiting.delivery_pk == Delivery.pk)
    if state.set_aside and (
        one := db.session.execute(set_aside.where(Waiting.set_aside.is_not(None)).limit(1)).first()
    ):
        detail += f"; {state.set_aside} set aside, such as {one.id} ({one.set_aside})"
    return Finding("backlog", not (state.is_behind or state.set_aside), detail)


def _outbound(state: snapshot.Snapshot) -> Finding:
    detail = (
        f"{state.unreachable_endpoints} of {state.attempted_endpoints} endpoints unreachable "
        f"in the last 5 minutes, {state.disabled_endpoints} disabled"
    )
    if one := db.session.execute(
        select(Endpoint.id, Lane.own_fault).join(Lane).where(snapshot.is_blocked()).limit(1)
    ).first():
        detail += f"; {state.blocked_endpoints} blocked by a fault of ours, such as {one.id}: {one.own_fault}"
    elif state.outage_suspected:
        detail += "; check our own resolver and uplink"
    return Finding("outbound", not (state.outage_suspected or state.blocked_endpoints), detail)
