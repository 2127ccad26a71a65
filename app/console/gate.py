"""What happens before a view of the console, in this order: sign-in, role, body, tokens, a repeat's answer."""

from flask import Blueprint, g, request
from flask.typing import ResponseReturnValue

from app import web
from app.accounts import console_passes
from app.core.errors import Forbidden, FormExpired
from app.core.i18n import Text
from app.dashboard import gate as dashboard
from app.dashboard import submissions, visitor


def read_form() -> None:
    web.read_body()
    if not dashboard.has_its_tokens():
        raise FormExpired(dashboard.EXPIRED)


def admit(*, admins_only: bool = False) -> ResponseReturnValue | None:
    if not visitor.require_staff().is_admin and admins_only:
        raise Forbidden(Text("Only an admin can do this."))
    if request.method != "POST":
        return None
    read_form()
    g.is_submission = True
    return submissions.first_answer()


def pages(name: str, *, admins_only: bool = False) -> Blueprint:
    blueprint = Blueprint(name, __name__, url_prefix=console_passes.PATH)
    blueprint.before_request(lambda: admit(admins_only=admins_only))
    blueprint.after_request(dashboard.prefer_first_answer)
    return blueprint
