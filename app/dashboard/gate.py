"""What happens before a page's view, in this order: body, tokens, a repeat's answer, sign-in."""

from flask import Blueprint, g, redirect, render_template, request, session, url_for
from flask.typing import ResponseReturnValue
from flask_wtf.csrf import CSRFError, CSRFProtect
from werkzeug import Response

from app import web
from app.core.errors import FormExpired
from app.core.i18n import Text
from app.dashboard import submissions, visitor

csrf = CSRFProtect()

_NEVER_ECHOED = ("password", "current", "client_secret", "private_key", "pkcs12_password")


def _has_its_tokens() -> bool:
    try:
        csrf.protect()
    except CSRFError:
        return False
    return bool(request.form.get("form_token"))


def _to_sign_in() -> Response:
    if request.method != "GET" or "X-Live-Update" in request.headers:
        return redirect(url_for("sign_in.form"))
    session["next"] = visitor.local_path(request.full_path.removesuffix("?"))
    return redirect(url_for("sign_in.form", next=None if session["next"] == visitor.HOME else session["next"]))


def _typed_without_secrets() -> list[tuple[str, str]]:
    """In place of each secret or file stands its name, so that the form asks for it again."""
    typed = [
        ("left_out", name) if value and (name in _NEVER_ECHOED or "PRIVATE KEY" in value) else (name, value)
        for name, value in request.form.items(multi=True)
    ]
    return typed + [("left_out", name) for name, file in request.files.items() if file]


def _admit(*, public: bool) -> ResponseReturnValue | None:
    if request.method != "POST":
        if "X-Live-Update" not in request.headers:
            submissions.leave_secret_behind()
        return None if visitor.recognise() or public else _to_sign_in()
    web.read_body()
    is_signed_in = visitor.recognise()
    if not _has_its_tokens():
        if is_signed_in or public:
            raise FormExpired(Text("Nothing was changed. Go back, reload the page and send the form again."))
        return _to_sign_in()
    g.is_submission = True
    if answer := submissions.first_answer():
        return answer
    if not public and not submissions.belongs_to_visitor():
        return render_template("sign_in/resume.html", typed=_typed_without_secrets()), 403
    return None


def _prefer_first_answer(response: Response) -> Response:
    """A twin may have finished meanwhile, and be the very reason why this one found nothing left to act on."""
    if g.get("is_submission") and 400 <= response.status_code < 500:
        return submissions.first_answer() or response
    return response


def pages(name: str, prefix: str = "", *, public: bool = False) -> Blueprint:
    blueprint = Blueprint(name, __name__, url_prefix=prefix)
    blueprint.before_request(lambda: _admit(public=public))
    blueprint.after_request(_prefer_first_answer)
    return blueprint
