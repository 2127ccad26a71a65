"""What gets a request past a customer's gateway: OAuth2, a client certificate and an authority of their own."""

import json
from datetime import datetime, timedelta
from typing import Any, Literal, NamedTuple

from sqlalchemy import delete

from app import profile
from app.core import clock, encryption, fields
from app.core.errors import Invalid, UrlRejected
from app.core.i18n import Text
from app.endpoints.models import Endpoint, Token
from app.outbound import certificates, urls
from app.outbound.oauth2 import AuthMethod, Client
from app.outbound.trust import Identity, OwnTls
from app.storage.database import db

WARN_BEFORE = (timedelta(days=30), timedelta(days=7))

_LONGEST_VALUE = 2048


class ClientCertificate(NamedTuple):
    identity: Identity
    summary: certificates.Summary


class Changes(NamedTuple):
    """None leaves a setting as it is, and False removes it. A client without a secret keeps the one that it has."""

    oauth2: Client | Literal[False] | None = None
    client_certificate: ClientCertificate | Literal[False] | None = None
    ca_certificate: str | Literal[False] | None = None


def oauth2(
    token_url: str,
    client_id: str,
    client_secret: str | None,
    scope: str | None,
    audience: str | None,
    auth_method: AuthMethod | None,
) -> Client:
    try:
        target = urls.parse(token_url)
    except UrlRejected as rejected:
        raise Invalid(("oauth2.token_url", rejected.detail)) from None
    client_id, scope, audience = (
        fields.one_line(f"oauth2.{name}", typed or "", _LONGEST_VALUE)
        for name, typed in (("client_id", client_id), ("scope", scope), ("audience", audience))
    )
    if not client_id:
        raise Invalid(("oauth2.client_id", Text("This field is required.")))
    fields.require_short("oauth2.client_secret", secret := (client_secret or "").strip(), _LONGEST_VALUE)
    if not secret.isprintable():
        raise Invalid(("oauth2.client_secret", Text("Control characters are not allowed.")))
    return Client(target.url, client_id, secret, scope or None, audience or None, auth_method or "client_secret_basic")


def client_certificate(certificate: str, private_key: str) -> ClientCertificate:
    return ClientCertificate(*certificates.identity("client_certificate", certificate, private_key))


def opened(plain: str | bytes) -> tuple[OwnTls | None, Client | None]:
    """From what `sealed_access` holds."""
    stored = json.loads(plain)
    identity = Identity(**stored["identity"]) if "identity" in stored else None
    own = OwnTls(identity, stored.get("authority"))
    return own if any(own) else None, Client(**stored["oauth2"]) if "oauth2" in stored else None


def missing_for_a_move(endpoint: Endpoint, changes: Changes, *, url_moves: bool) -> list[tuple[str, Text]]:
    """Else whoever can edit the URL could have the endpoint's credentials presented to a host of their own."""
    problems, old, new = [], endpoint.oauth2, changes.oauth2
    token_url_moves = old and new and urls.authority_of(old["token_url"]) != urls.authority_of(new.token_url)
    if url_moves and old and new is not False and not (new and new.client_secret):
        problems.append(("oauth2", Text("The host changes, so give the client secret again or remove OAuth2.")))
    elif token_url_moves and new and not new.client_secret:
        problems.append(
            ("oauth2.client_secret", Text("The token URL's host changes, so give the client secret again."))
        )
    if (url_moves or token_url_moves) and endpoint.client_certificate and changes.client_certificate is None:
        problem = Text("The host changes, so give the client certificate and its key again, or remove them.")
        problems.append(("client_certificate", problem))
    return problems


def apply(endpoint: Endpoint, changes: Changes) -> None:
    """After the fixed headers have been assigned."""
    if changes != Changes():
        stored = json.loads(encryption.unseal(endpoint.sealed_access)) if endpoint.sealed_access else {}
        _apply_oauth2(endpoint, changes.oauth2, stored)
        _apply_certificate(endpoint, changes.client_certificate, stored)
        if changes.ca_certificate is not None:
            stored["authority"] = endpoint.ca_certificate = changes.ca_certificate or None
        stored = {name: value for name, value in stored.items() if value}
        endpoint.sealed_access = encryption.seal(json.dumps(stored)) if stored else None
        db.session.execute(delete(Token).where(Token.endpoint_pk == endpoint.pk))
    if endpoint.oauth2 and (
        "authorization" in map(str.lower, endpoint.header_names) or profile.current().sets_header("authorization")
    ):
        problem = Text("OAuth2 sets the header Authorization, so no fixed header can have that name.")
        raise Invalid(("oauth2" if changes.oauth2 else "headers", problem))


def _apply_oauth2(endpoint: Endpoint, client: Client | Literal[False] | None, stored: dict[str, Any]) -> None:
    if client is False:
        stored["oauth2"] = endpoint.oauth2 = None
    elif client:
        secret = client.client_secret or stored.get("oauth2", {}).get("client_secret")
        if not secret:
            raise Invalid(("oauth2.client_secret", Text("This field is required.")))
        stored["oauth2"] = client._replace(client_secret=secret)._asdict()
        endpoint.oauth2 = {name: value for name, value in client._asdict().items() if name != "client_secret"}


def _apply_certificate(
    endpoint: Endpoint, given: ClientCertificate | Literal[False] | None, stored: dict[str, Any]
) -> None:
    if given is False:
        stored["identity"] = endpoint.client_certificate = endpoint.certificate_warning_at = None
    elif given:
        described = given.summary._asdict() | {"expires_at": clock.iso(given.summary.expires_at)}
        if described != endpoint.client_certificate:
            endpoint.certificate_warning_at = given.summary.expires_at - WARN_BEFORE[0]
        stored["identity"], endpoint.client_certificate = given.identity._asdict(), described


def next_warning(expires_at: datetime) -> datetime | None:
    return next((expires_at - before for before in WARN_BEFORE if expires_at - before > clock.now()), None)
