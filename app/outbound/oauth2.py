"""OAuth2 client credentials: the request for a token, and what its answer means."""

import json
import re
from contextlib import suppress
from typing import Literal, NamedTuple

from app.outbound.outcome import TIMEOUTS, Code, Outcome

AuthMethod = Literal["client_secret_basic", "client_secret_post"]

ANSWER_BYTES = 32 * 1024

_TOKEN = re.compile(r"[!-~]{1,16384}")
# Without `expires_in`, a token is taken to last the first. None is kept for longer than the second.
_USUAL_SECONDS, _LONGEST_SECONDS = 300, 86400
_MARGIN_SECONDS = 60


class Client(NamedTuple):
    token_url: str
    client_id: str
    client_secret: str
    scope: str | None
    audience: str | None
    auth_method: AuthMethod

    def request(self) -> tuple[dict[str, str], str]:
        """Its headers and its body."""
        # It takes 5 MB, and most processes never need it.
        from authlib.oauth2.auth import ClientAuth
        from authlib.oauth2.rfc6749.parameters import prepare_token_request

        headers = {"Content-Type": "application/x-www-form-urlencoded", "Accept": "application/json"}
        body = prepare_token_request("client_credentials", scope=self.scope, audience=self.audience)
        auth = ClientAuth(self.client_id, self.client_secret, self.auth_method)
        _url, signed_in, body = auth.prepare("POST", self.token_url, headers, body)
        return dict(signed_in), body


class Grant(NamedTuple):
    token: str
    seconds: float
    """For how long it may be used."""


def read(answer: Outcome) -> Grant | Outcome:
    """A failure has no status, which would be taken for the receiver's, and so it is always retried."""
    if answer.code is None:
        # An answer that we cannot use may hold a token all the same, so it stays out of the log.
        return _grant_in(answer.raw) or Outcome(Code.OAUTH2_INVALID_RESPONSE)
    wait = [("Retry-After", asked)] if (asked := answer.header("retry-after")) else []
    shown = answer.code.value if answer.status is None else f"HTTP {answer.status}\n\n{answer.body}".strip()
    return Outcome(_code_of(answer.code, answer.status), headers=wait, body=shown)


def _grant_in(body: bytes) -> Grant | None:
    with suppress(ValueError, TypeError, KeyError, AttributeError, RecursionError, OverflowError):
        granted = json.loads(body)
        lifetime = granted.get("expires_in")
        seconds = min(max(_USUAL_SECONDS if lifetime is None else int(float(lifetime)), 0), _LONGEST_SECONDS)
        # Apigee says BearerToken.
        is_bearer = (granted.get("token_type") or "bearer").lower().startswith("bearer")
        if is_bearer and _TOKEN.fullmatch(granted["access_token"]):
            return Grant(granted["access_token"], seconds - min(seconds / 5, _MARGIN_SECONDS))
    return None


def _code_of(code: Code, status: int | None) -> Code:
    if code.startswith("tls_"):
        return Code.OAUTH2_TLS_FAILED
    if code == Code.ADDRESS_REFUSED:
        return Code.OAUTH2_ADDRESS_REFUSED
    if status is None:
        return Code.OAUTH2_TIMEOUT if code in TIMEOUTS else Code.OAUTH2_UNREACHABLE
    return Code.OAUTH2_REFUSED if status in (400, 401, 403) else Code.OAUTH2_SERVER_ERROR
