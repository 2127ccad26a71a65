"""Finding things across all accounts, for the console and the platform. Each look is an index probe into the log."""

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from sqlalchemy import ColumnElement, func, or_, select

from app import accounts, profile
from app.accounts.models import Account, DeletedAccount
from app.core import fields, ids
from app.core.errors import Invalid, UrlRejected
from app.endpoints.models import Endpoint
from app.engine.models import Delivery, Kind
from app.events.models import Event
from app.outbound import urls
from app.profile.data_check import as_subject
from app.storage.database import db

MOST_FOUND = 20


class Found(NamedTuple):
    accounts: list[Account]
    events: list[Event]
    deliveries: list[tuple[Endpoint, Delivery]]
    """Those that no event above stands for: tests, and dead letters that have outlived theirs."""
    is_deleted_account: bool
    has_more: bool


def _at_endpoints(deliveries: Iterable[Delivery]) -> list[tuple[Endpoint, Delivery]]:
    """Without those of an endpoint that is being erased."""
    return [(endpoint, one) for one in deliveries if (endpoint := db.session.get(Endpoint, one.endpoint_pk))]


def _in_log(*conditions: ColumnElement[bool]) -> list[Delivery]:
    newest = (Delivery.endpoint_pk.desc(), Delivery.created_at.desc(), Delivery.pk.desc())
    return list(db.session.scalars(select(Delivery).where(*conditions).order_by(*newest).limit(MOST_FOUND + 1)))


def _deliveries_of(event_id: str) -> list[Delivery]:
    return [
        *_in_log(Delivery.event_id == event_id, Delivery.dead_letter.expression),
        *_in_log(Delivery.event_id == event_id, Delivery.requested.expression),
        *_in_log(Delivery.copy_of == event_id),
    ]


def owner_of(event_id: str) -> Account | None:
    """Of a published event, also if only a dead letter or a resend is left of it."""
    if not re.fullmatch(ids.EVENT_ID_PATTERN, event_id):
        return None
    if account := db.session.scalar(select(Account).where(Event.id == event_id, Account.pk == Event.account_pk)):
        return account
    left = (one for one in _deliveries_of(event_id) if one.published_as == event_id and one.kind != Kind.TEST)
    return next((endpoint.account for endpoint, _delivery in _at_endpoints(left)), None)


def _with_host(term: str) -> list[Account]:
    """A whole URL counts for its host."""
    if "." not in term or "@" in term.partition("/")[0]:
        return []
    try:
        target = urls.parse("https://" + re.sub("(?i)^https?://", "", term))
    except UrlRejected:
        return []
    starts = (Endpoint.url.startswith(f"https://{target.authority}{end}", autoescape=True) for end in "/:")
    owners = select(Endpoint.account_pk).where(or_(*starts))
    return list(db.session.scalars(select(Account).where(Account.pk.in_(owners)).limit(MOST_FOUND + 1)))


def _accounts(term: str) -> list[Account]:
    found = [accounts.find_any(term), *_with_host(term)]
    found += db.session.scalars(select(Account).join(Endpoint).where(Endpoint.id == ids.as_uuid(term)))
    with suppress(Invalid):
        with_address = select(Account).where(Account.email == fields.email_address(term.removeprefix("mailto:")))
        found += db.session.scalars(with_address.limit(MOST_FOUND + 1))
    return list(dict.fromkeys(filter(None, found)))


def _is_in_the_log() -> ColumnElement[bool]:
    """The purge may be behind. As an expression, it has no say in the choice of index."""
    return func.coalesce(Event.received_at, Event.created_at) >= profile.retention_start()


def anything(typed: str) -> Found:
    """The term is a whole id, address or host, with whatever quotes or brackets were copied along."""
    term = fields.one_line("q", typed, urls.MAX_LENGTH).strip("\"'`<> ")
    spellings = [one for one in {term, term.lower()} if re.fullmatch(ids.EVENT_ID_PATTERN, one)]
    # A subject or a correlation id may itself have such quotes, or two spaces.
    as_typed = [one for one in {term, typed.strip()} if as_subject(one)]
    subjects, stored_events = set(map(as_subject, as_typed)), select(Event).where(_is_in_the_log())
    deliveries = list(db.session.scalars(select(Delivery).where(Delivery.id == ids.as_uuid(term))))
    deliveries += [one for spelling in spellings for one in _deliveries_of(spelling)]
    named = {*spellings, *(one.published_as for one in deliveries)}
    events = list(db.session.scalars(stored_events.where(Event.id.in_(named))))
    for match in (*(Event.subject == one for one in subjects), *(Event.correlation_id == one for one in as_typed)):
        newest = stored_events.where(match).order_by(Event.account_pk.desc(), Event.received_at.desc())
        events += db.session.scalars(newest.limit(MOST_FOUND + 1))
    for subject in subjects if len(events) <= MOST_FOUND else ():
        deliveries += _in_log(Delivery.subject == subject, Delivery.dead_letter.expression)
    events = sorted(set(events), key=lambda event: event.received_at, reverse=True)
    stored = {event.id for event in events}
    deliveries = [one for one in dict.fromkeys(deliveries) if one.published_as not in stored]
    kinds = (_accounts(term), events, deliveries)
    return Found(
        kinds[0][:MOST_FOUND],
        events[:MOST_FOUND],
        _at_endpoints(deliveries[:MOST_FOUND]),
        is_deleted_account=bool(term) and db.session.get(DeletedAccount, term) is not None,
        has_more=any(len(found) > MOST_FOUND for found in kinds),
    )
