"""What happens before a view, in this order: key, plan, scope, query, body."""

from collections.abc import Callable
from itertools import islice
from typing import Any

from flask import Request, current_app, g, request
from flask_openapi import APIBlueprint

from app import accounts, profile, web
from app.accounts import keys, scopes
from app.accounts.models import Actor, ApiKey, PlatformKey
from app.api import problems
from app.core import exact_json, spelling
from app.core.errors import Forbidden, InsufficientScope, Invalid, Refusal, Unauthenticated
from app.core.i18n import Text
from app.profile import data_check
from app.storage import rate_limits
from app.storage.database import release_connection

PREFIX = "/api/v1"
MOST_NESTING = 20
PLATFORM_BODY_BYTES = 2 * 1024 * 1024


class ParsedRequest(Request):
    def get_json(self, force: bool = False, silent: bool = False, cache: bool = True) -> Any:
        """flask-openapi validates what the gate has parsed; on its own it would call broken JSON a 422."""
        return g.get("body")


def _authenticate() -> ApiKey | PlatformKey:
    scheme, _, token = request.headers.get("Authorization", "").strip().partition(" ")
    if scheme.lower() != "bearer" or not token:
        raise Unauthenticated(Text("Send your API key in the header Authorization: Bearer KEY."))
    if key := keys.authenticate(token.strip()):
        return key
    raise Unauthenticated(keys.NOT_IN_FORCE)


def require_platform() -> None:
    if not isinstance(key := _authenticate(), PlatformKey):
        raise Forbidden(Text("This route needs a platform key."))
    g.platform_key_sha256 = key.token_sha256


def _require_customer(scope: str) -> None:
    key = g.key = _authenticate()
    if not isinstance(key, ApiKey):
        raise Forbidden(Text("This route needs a customer's key, not a platform key."))
    rate_limits.spend(rate_limits.REQUESTS_PER_KEY, key.id)
    accounts.require_paid(key.account)
    if scope not in key.scopes:
        raise InsufficientScope(Text("This key lacks the scope %(scope)s.", scope=scope))


def current_key() -> ApiKey:
    key: ApiKey = g.key
    return key


def actor() -> Actor:
    return Actor(current_key().account, test_only=current_key().mode == "test")


def _check_query() -> None:
    """A filter that is ignored gives an answer that looks right."""
    if not request.query_string:
        return
    model = current_app.view_functions[request.endpoint or ""].__annotations__.get("query")
    known = list(model.model_fields) if model else []
    known += profile.current().catalogue.subject_fields if "subject" in known else []
    for name, values in request.args.lists():
        if not known:
            raise Invalid((name[:100], Text("This route takes no parameters in the URL.")))
        if name not in known:
            nearest = spelling.nearest(name, known)
            raise Invalid((name[:100], Text("This parameter is unknown. The nearest is %(nearest)s.", nearest=nearest)))
        if len(values) > 1:
            raise Invalid((name, Text("%(name)s is given twice.", name=name)))


def _parse_body(limit: int) -> None:
    if request.method not in ("POST", "PUT", "PATCH"):
        return
    # A slow upload must not hold one of the few database connections.
    release_connection()
    raw = web.read_body(limit)
    # An event's data has a limit of its own, which is checked with the event.
    holds_events = request.endpoint == "api_platform.publish_events"
    most = data_check.MOST_LEVELS if holds_events else MOST_NESTING
    too_deep = Invalid(("body", Text("JSON may be nested at most %(most)s levels deep.", most=most)))
    try:
        g.body = exact_json.loads(raw.strip() or b"{}")
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        raise Refusal(Text("The body is not valid JSON: %(reason)s", reason=str(error)[:200])) from None
    if not isinstance(g.body, dict):
        raise Invalid(("body", Text("Use a JSON object.")))
    if not holds_events and list(islice(exact_json.levels(g.body), most, most + 1)):
        raise too_deep


def _blueprint(name: str, tag: str, scheme: str | None, check: Callable[[], None], body_bytes: int) -> Any:
    blueprint = APIBlueprint(
        name,
        __name__,
        url_prefix=PREFIX,
        abp_tags=[{"name": tag}],
        abp_security=[{scheme: []}] if scheme else None,
        abp_responses=problems.documented(400, 401, 403, 404, 409, 413, 422, 429, 503),
        operation_id_callback=lambda *, name, path, method: name,
    )
    blueprint.before_request(check)
    blueprint.before_request(_check_query)
    blueprint.before_request(lambda: _parse_body(body_bytes))
    return blueprint


def customer_blueprint(tag: str, scope: str = scopes.MANAGE_WEBHOOKS) -> Any:
    return _blueprint(f"api_{tag.lower()}", tag, "customerKey", lambda: _require_customer(scope), web.BODY_BYTES)


def open_blueprint(tag: str) -> Any:
    return _blueprint(f"api_{tag.lower()}", tag, None, lambda: None, web.BODY_BYTES)


def platform_blueprint() -> Any:
    return _blueprint("api_platform", "Platform", "platformKey", require_platform, PLATFORM_BODY_BYTES)
