"""One request to an endpoint, under its controls: with a token if it wants one, and within its rate limit."""

from dataclasses import replace
from typing import Any, NamedTuple, Protocol

from app.core import clock
from app.core.runtime import per_app
from app.endpoints import actions, pacing
from app.endpoints.tokens import Held, Tokens
from app.outbound.masking import Credentials
from app.outbound.outcome import Code, Outcome
from app.outbound.sender import Terms


class Addressee(Protocol):
    @property
    def endpoint_pk(self) -> int: ...

    @property
    def url(self) -> str: ...

    @property
    def sealed_access(self) -> Any: ...


class Parcel(NamedTuple):
    headers: dict[str, str]
    body: str
    credentials: Credentials


class Courier:
    def __init__(self) -> None:
        self.sender, self.pacer = actions.sender(), pacing.pacer()
        self._tokens = Tokens(self.sender)

    def send(
        self, to: Addressee, parcel: Parcel, terms: Terms, starts: pacing.Starts | None, *, renews: bool = True
    ) -> Outcome:
        """A 401 to a token from before gets one new token and one further request."""
        if not parcel.credentials.oauth2:
            return self._post(to.url, parcel, terms, starts)
        began, earlier = clock.now_micros(), None
        while isinstance(held := self._tokens.get(to.endpoint_pk, to.sealed_access, parcel.credentials, earlier), Held):
            credentials = parcel.credentials.with_token(held.token, [earlier.token] if earlier else [])
            outcome = self._post(to.url, parcel._replace(credentials=credentials), terms, starts)
            if outcome.code != Code.UNAUTHORIZED or not renews:
                return outcome
            if earlier or held.fetched_at >= began:
                return replace(outcome, code=Code.OAUTH2_TOKEN_REJECTED)
            earlier = held
        # Other sends have been given the same one.
        return replace(held)

    def _post(self, url: str, parcel: Parcel, terms: Terms, starts: pacing.Starts | None) -> Outcome:
        if starts:
            starts.approach()
        return self.sender.send(url, *parcel, terms)


@per_app
def in_this_process() -> Courier:
    return Courier()
