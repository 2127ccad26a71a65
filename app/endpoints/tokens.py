"""OAuth2 tokens. All processes share one for each endpoint, because some servers void the last with each new one."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any, NamedTuple

import gevent
from flask import current_app
from gevent.lock import Semaphore
from sqlalchemy import ColumnElement, select

from app.core import clock, encryption, limits
from app.endpoints.models import Endpoint, Lane, Token
from app.outbound import oauth2
from app.outbound.masking import Credentials
from app.outbound.outcome import Code, Outcome, OwnFault
from app.outbound.sender import Sender, Terms
from app.storage.database import DATABASE_ERRORS, db, write

FETCH_SECONDS = 8

# Until then nobody else asks. Longer than a fetch, and a process that dies holds up the others no longer.
_CLAIM = timedelta(seconds=FETCH_SECONDS + 1)
_POLL_SECONDS = 0.03
# After that, a process looks whether another has replaced the token.
_IN_MEMORY_SECONDS = 1


class Held(NamedTuple):
    token: str
    fetched_at: int
    usable_until: int

    def serves(self, rejected: "Held | None") -> bool:
        # A second's grace for the clock of the machine that fetched it.
        return self != rejected and self.fetched_at - clock.SECOND <= clock.now_micros() < self.usable_until


def _is(endpoint_pk: int, sealed_access: str) -> ColumnElement[bool]:
    return (Endpoint.pk == endpoint_pk) & (Endpoint.sealed_access == sealed_access)


class Tokens:
    """Asked from greenlets that have no app context. `sealed_access` tells a token from those of earlier settings."""

    def __init__(self, sender: Sender) -> None:
        self._sender, self._app_context, self._one_at_a_time = sender, current_app.app_context, Semaphore()
        self._known: dict[str, Held] = {}
        self._under_way: dict[str, Any] = {}

    def get(
        self, endpoint_pk: int, sealed_access: str, credentials: Credentials, rejected: Held | None = None
    ) -> Held | Outcome:
        """The outcome says why there is none."""
        if (held := self._known.get(sealed_access)) and held.serves(rejected):
            return held
        if sealed_access not in self._under_way:
            self._under_way[sealed_access] = gevent.spawn(
                self._renew, endpoint_pk, sealed_access, credentials, rejected
            )
        result: Held | Outcome | Exception = self._under_way[sealed_access].get()
        if isinstance(result, Exception):
            raise result
        return result

    def _renew(
        self, endpoint_pk: int, sealed_access: str, credentials: Credentials, rejected: Held | None
    ) -> Held | Outcome | Exception:
        try:
            result = self._shared_or_new(endpoint_pk, sealed_access, credentials, rejected)
        except Exception as error:
            return error
        finally:
            del self._under_way[sealed_access]
        if isinstance(result, Held):
            self._known[sealed_access] = result
            gevent.spawn_later(_IN_MEMORY_SECONDS, self._known.pop, sealed_access, None)
        return result

    def _shared_or_new(
        self, endpoint_pk: int, sealed_access: str, credentials: Credentials, rejected: Held | None
    ) -> Held | Outcome:
        began, asked_at = time.monotonic(), clock.now_micros()

        def usable(row: Token | None) -> Held | None:
            if not (row and row.sealed_token and row.fetched_at and row.usable_until):
                return None
            held = Held(encryption.unseal(row.sealed_token), *map(clock.to_micros, (row.fetched_at, row.usable_until)))
            # One that came while we waited is as good as a new one, however short its life.
            is_new = held != rejected and asked_at <= held.fetched_at <= clock.now_micros()
            return held if is_new or held.serves(rejected) else None

        with self._database():
            if held := usable(db.session.scalar(select(Token).join(Endpoint).where(_is(endpoint_pk, sealed_access)))):
                return held
        while True:
            with self._row(endpoint_pk, sealed_access) as row:
                if held := usable(row):
                    return held
                if not (row.claimed_until and clock.now() < row.claimed_until <= clock.now() + 2 * _CLAIM):
                    row.claimed_until = clock.now() + _CLAIM
                    break
            gevent.sleep(_POLL_SECONDS + (waited := time.monotonic() - began) / 10)
            if waited > _CLAIM.seconds + 1:
                return Outcome(Code.OAUTH2_TIMEOUT)
        result = None
        try:
            return (result := self._fetch(credentials))
        finally:
            # A token that cannot be shared still serves this process.
            with suppress(OwnFault), self._row(endpoint_pk, sealed_access) as row:
                row.claimed_until = None
                if isinstance(result, Held):
                    row.sealed_token = encryption.seal(result.token)
                    row.fetched_at, row.usable_until = map(clock.from_micros, result[1:])

    @contextmanager
    def _database(self) -> Iterator[None]:
        try:
            with self._one_at_a_time, self._app_context():
                yield
        except DATABASE_ERRORS:
            raise OwnFault("the database is away") from None

    @contextmanager
    def _row(self, endpoint_pk: int, sealed_access: str) -> Iterator[Token]:
        """Locked. If the endpoint has changed or gone since the send began, a row that is not stored."""
        with self._database(), write():
            db.session.execute(select(Lane.endpoint_pk).where(Lane.endpoint_pk == endpoint_pk).with_for_update())
            row = Token(endpoint_pk=endpoint_pk)
            if db.session.scalar(select(Endpoint.pk).where(_is(endpoint_pk, sealed_access))):
                db.session.add(row := db.session.get(Token, endpoint_pk) or row)
            yield row

    def _fetch(self, credentials: Credentials) -> Held | Outcome:
        """The fixed headers are for the receiver alone."""
        client = credentials.oauth2
        assert client
        headers, body = client.request()
        hidden = [client.client_secret, headers.get("Authorization", "").removeprefix("Basic ")]
        terms = Terms(keep_alive=False, finish_by=time.monotonic() + FETCH_SECONDS, raw_bytes=oauth2.ANSWER_BYTES)
        headers |= {"User-Agent": str(limits.PLACEHOLDERS["user_agent"])}
        answer = self._sender.send(
            client.token_url, headers, body, Credentials([], {}, credentials.tls, None, hidden), terms
        )
        if isinstance(grant := oauth2.read(answer), Outcome):
            return grant
        now = clock.now_micros()
        return Held(grant.token, now, now + round(grant.seconds * clock.SECOND))
