"""What an incident has left behind across all accounts, and how far a sweep has come with it."""

from collections import Counter
from dataclasses import dataclass, field

from sqlalchemy import ColumnElement, Select, func, select

from app.accounts.models import Account
from app.core import clock
from app.core.errors import NotFound
from app.core.i18n import Text
from app.endpoints.models import Endpoint
from app.engine.models import Delivery, Recovery, Stage, Sweep, Waiting
from app.history import dead_letters
from app.history.dead_letters import Progress
from app.storage.database import db

_AT_ONCE = 500
_MOST_LISTED = 10


@dataclass
class Findings:
    """What a sweep would do."""

    endpoint_pks: list[int] = field(default_factory=list)
    account_pks: set[int] = field(default_factory=set)
    retries: int = 0
    dead_letters: int = 0
    to_enable: int = 0
    left_out: int = 0
    """Endpoints that are off for another reason, and stay so."""
    causes: Counter[str] = field(default_factory=Counter)


def awaiting_retry(sweep: Sweep) -> Select[Waiting, Delivery]:
    return select(Waiting, Delivery).where(
        Waiting.stage != Stage.LEASED,
        Waiting.due_at > clock.now(),
        Delivery.pk == Waiting.delivery_pk,
        Delivery.attempts > 0,
        dead_letters.failed_in(sweep),
    )


def was_disabled_by(sweep: Sweep, endpoint: Endpoint) -> bool:
    """By us and within the period. What a person has switched off stays off."""
    in_period = endpoint.disabled_at is not None and sweep.since <= endpoint.disabled_at <= sweep.until
    return sweep.recovers and in_period and endpoint.disabled_reason is not None


def _fits_its_mode() -> ColumnElement[bool]:
    return (Endpoint.mode == "all") | ((Endpoint.mode == "live") == Delivery.livemode)


def dry_run(sweep: Sweep) -> Findings:
    """It reads the dead letters and what waits, and nothing else of the log."""
    failed, missed, retries = (dict[int, Counter[str]]() for _ in range(3))
    per_cause = (Delivery.endpoint_pk, Delivery.earlier_error)

    def count(into: dict[int, Counter[str]], query: Select[*tuple[object, ...]]) -> None:
        for pk, cause, number in db.session.execute(
            query.with_only_columns(*per_cause, func.count()).group_by(*per_cause)
        ):
            into.setdefault(pk, Counter())[cause or ""] += number

    if sweep.recovers:
        letters = select(Delivery).where(
            Delivery.dead_letter, Endpoint.pk == Delivery.endpoint_pk + 0, _fits_its_mode()
        )
        count(failed, letters.where(dead_letters.failed_in(sweep)))
        count(missed, letters.where(~dead_letters.failed_in(sweep), dead_letters.missed_since(sweep)))
    if sweep.retries:
        count(retries, awaiting_retry(sweep))
    found, affected = Findings(), sorted({*failed, *retries})
    for start in range(0, len(affected), _AT_ONCE):
        some = select(Endpoint, Account).join(Account).where(Endpoint.pk.in_(affected[start : start + _AT_ONCE]))
        for endpoint, account in db.session.execute(some.order_by(Endpoint.pk)):
            if not account.is_paid or not (endpoint.enabled or was_disabled_by(sweep, endpoint)):
                found.left_out += 1
                continue
            its_failed, its_missed, its_retries = (one.get(endpoint.pk, Counter()) for one in (failed, missed, retries))
            found.endpoint_pks.append(endpoint.pk)
            found.account_pks.add(account.pk)
            found.to_enable += not endpoint.enabled
            found.dead_letters += its_failed.total() + its_missed.total()
            found.retries += its_retries.total()
            found.causes += its_failed + its_retries
    return found


def get(sweep_pk: int) -> Sweep:
    if sweep := db.session.get(Sweep, sweep_pk):
        return sweep
    raise NotFound(Text("There is nothing at this address."))


def latest() -> list[Sweep]:
    return list(db.session.scalars(select(Sweep).order_by(Sweep.pk.desc()).limit(_MOST_LISTED)))


def progress(sweep: Sweep) -> Progress:
    """Of its dead letters. One is done when it has had its first attempt; a failure then takes its usual way."""
    its_own = Recovery.sweep_pk == sweep.pk
    unqueued = select(func.sum(Recovery.total - Recovery.queued)).where(its_own, ~Recovery.all_queued)
    untried = select(func.count()).where(
        Waiting.endpoint_pk.in_(select(Recovery.endpoint_pk).where(its_own)),
        Waiting.home_stage == Stage.RECOVERY,
        Waiting.replay_pk.is_(None),
        Delivery.pk == Waiting.delivery_pk,
        Delivery.attempts == 0,
    )
    left = sum(int(db.session.scalar(query) or 0) for query in (unqueued, untried))
    return Progress(min(max(sweep.recovered - left, 0), sweep.recovered), sweep.recovered)
