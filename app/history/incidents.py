"""What an incident has left behind across all accounts, and how far a sweep has come with it."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from sqlalchemy import ColumnElement, Select, func, select

from app import audit
from app.accounts.models import Account
from app.core import clock
from app.core.errors import NotFound
from app.core.i18n import Text
from app.endpoints.models import Endpoint
from app.engine.models import Delivery, Recovery, Stage, Sweep, Waiting
from app.history import dead_letters
from app.history.dead_letters import Progress
from app.storage.database import db

T = TypeVar("T")

_AT_ONCE = 500
_MOST_LISTED = 10
# Adding zero makes the planner begin with what waits, and not with the log.
_WAITING_ONE = Waiting.delivery_pk + 0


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
    failed_later: int = 0
    """Resent dead letters that it leaves, because they have failed again after its period."""
    causes: Counter[str] = field(default_factory=Counter)


def _in_parts(keys: Sequence[T]) -> Iterator[Sequence[T]]:
    return (keys[start : start + _AT_ONCE] for start in range(0, len(keys), _AT_ONCE))


def awaiting_retry(sweep: Sweep) -> Select[Waiting, Delivery]:
    return select(Waiting, Delivery).where(
        Waiting.stage != Stage.LEASED,
        Waiting.due_at > clock.now(),
        Delivery.pk == _WAITING_ONE,
        Delivery.attempts > 0,
        dead_letters.failed_in(sweep),
    )


def disabled_by(sweep: Sweep, account_pk: int | None = None) -> set[str]:
    """The ids of the endpoints that we disabled in its period and for its cause, however they stand now."""
    entries = (
        audit.between(audit.Action.ENDPOINT_DISABLED, sweep.since, sweep.until, account_pk) if sweep.recovers else []
    )
    return {str(entry.target) for entry in entries if sweep.error_code in (None, entry.details.get("error_code"))}


def _letters(*conditions: ColumnElement[bool]) -> Select[Delivery]:
    fits_its_mode = (Endpoint.mode == "all") | ((Endpoint.mode == "live") == Delivery.livemode)
    return select(Delivery).where(
        Delivery.dead_letter, Endpoint.pk == Delivery.endpoint_pk + 0, fits_its_mode, *conditions
    )


def _by_endpoint_and_cause(query: Select[*tuple[Any, ...]]) -> defaultdict[int, Counter[str]]:
    counts, groups = defaultdict[int, Counter[str]](Counter), (Delivery.endpoint_pk, Delivery.earlier_error)
    for pk, cause, number in db.session.execute(query.with_only_columns(*groups, func.count()).group_by(*groups)):
        counts[pk][cause or ""] = number
    return counts


def dry_run(sweep: Sweep) -> Findings:
    """It reads the dead letters and what waits, and nothing else of the log."""
    letters, retries, found = (
        defaultdict[int, Counter[str]](Counter),
        defaultdict[int, Counter[str]](Counter),
        Findings(),
    )
    disabled_pks = {
        pk
        for some in _in_parts(sorted(disabled_by(sweep)))
        for pk in db.session.scalars(select(Endpoint.pk).where(Endpoint.id.in_(some)))
    }
    if sweep.recovers:
        letters = _by_endpoint_and_cause(_letters(dead_letters.failed_in(sweep)))
        for pks in _in_parts(sorted(disabled_pks)):
            letters |= _by_endpoint_and_cause(_letters(Delivery.endpoint_pk.in_(pks), dead_letters.ended_since(sweep)))
        later = _letters(Delivery.resend_of.is_not(None), Delivery.last_attempt_at > sweep.until)
        found.failed_later = sum(
            its.total() for pk, its in _by_endpoint_and_cause(later).items() if pk not in disabled_pks
        )
    if sweep.retries:
        retries = _by_endpoint_and_cause(awaiting_retry(sweep))
    for pks in _in_parts(sorted({*letters, *retries, *disabled_pks})):
        affected = select(Endpoint, Account).join(Account).where(Endpoint.pk.in_(pks)).order_by(Endpoint.pk)
        for endpoint, account in db.session.execute(affected):
            may_be_enabled = endpoint.pk in disabled_pks and not endpoint.is_off_by_choice
            if not account.is_paid or not (endpoint.enabled or may_be_enabled):
                found.left_out += 1
            elif letters[endpoint.pk] or retries[endpoint.pk] or not endpoint.enabled:
                found.endpoint_pks.append(endpoint.pk)
                found.account_pks.add(account.pk)
                found.to_enable += not endpoint.enabled
                found.dead_letters += letters[endpoint.pk].total()
                found.retries += retries[endpoint.pk].total()
                found.causes += letters[endpoint.pk] + retries[endpoint.pk]
    # Those that were missed, and never tried.
    del found.causes[""]
    return found


def get(sweep_pk: int) -> Sweep:
    if sweep := db.session.get(Sweep, sweep_pk):
        return sweep
    raise NotFound(Text("There is nothing at this address."))


def latest() -> list[Sweep]:
    return list(db.session.scalars(select(Sweep).order_by(Sweep.pk.desc()).limit(_MOST_LISTED)))


def progress(sweep: Sweep) -> Progress:
    """Of its dead letters. One is done when it no longer waits for its first attempt, however that has gone."""
    its_own = Recovery.sweep_pk == sweep.pk
    unqueued = select(func.sum(Recovery.total - Recovery.queued)).where(its_own, ~Recovery.all_queued)
    untried = select(func.count()).where(
        Waiting.endpoint_pk.in_(select(Recovery.endpoint_pk).where(its_own)),
        Waiting.home_stage == Stage.RECOVERY,
        Waiting.replay_pk.is_(None),
        Delivery.pk == _WAITING_ONE,
        Delivery.attempts == 0,
    )
    left = sum(int(db.session.scalar(query) or 0) for query in (unqueued, untried))
    return Progress(min(max(sweep.recovered - left, 0), sweep.recovered), sweep.recovered)


def not_arrived(sweep: Sweep) -> int:
    """What has failed since its start at its endpoints, and is now dead or waiting for a retry."""
    count = 0
    for pks in _in_parts(sweep.endpoint_pks):
        dead = (Delivery.endpoint_pk.in_(pks), Delivery.dead_letter, dead_letters.ended_since(sweep))
        retrying = (
            Waiting.endpoint_pk.in_(pks),
            Delivery.pk == _WAITING_ONE,
            Delivery.last_attempt_at >= sweep.since,
        )
        count += sum(db.session.scalar(select(func.count()).where(*which)) or 0 for which in (dead, retrying))
    return count
