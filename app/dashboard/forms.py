"""The forms. They only read what was typed: the rules are the same functions that the API calls."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, get_args
from zoneinfo import available_timezones

from flask import render_template, request
from flask_wtf import FlaskForm
from wtforms import (
    BooleanField,
    HiddenField,
    PasswordField,
    SelectField,
    SelectMultipleField,
    StringField,
    TextAreaField,
)

from app.accounts.models import KeyMode
from app.core.errors import Invalid, UrlRejected
from app.core.i18n import LANGUAGES, Text
from app.dashboard import visitor
from app.endpoints.models import Mode
from app.events import catalogue

SCOPES = {
    "webhooks:manage": Text("Manage endpoints, and read deliveries and events."),
    "documents:read": Text("Ask for a document's current status."),
}
OVERLAPS = ("86400", "3600", "0")


@cache
def time_zones() -> list[str]:
    return sorted(name for name in available_timezones() if name == "UTC" or ("/" in name and name[:4] != "Etc/"))


class Form(FlaskForm):
    def complain(self, field: str, problem: Text) -> None:
        self[field].errors = [problem.render(visitor.language())]

    def is_acceptable(self) -> bool:
        """Submitted, and every choice is one of those offered."""
        if not self.is_submitted():
            return False
        self.validate()
        for field in list(self.errors):
            self.complain(field, Text("Choose one of the options."))
        return not self.errors

    @contextmanager
    def errors_at_fields(self) -> Iterator[None]:
        try:
            yield
        except UrlRejected as rejected:
            self.complain("url", rejected.detail)
        except Invalid as invalid:
            for field, problem in invalid.problems:
                self.complain(field, problem)

    def page(self, template: str, **context: Any) -> tuple[str, int]:
        return render_template(template, form=self, **context), 422 if self.errors else 200


def _typed(kind: Any = StringField) -> Any:
    return kind(filters=[lambda value: value or ""])


def new_ticket() -> str:
    return secrets.token_urlsafe(16)


class OnceForm(Form):
    """Makes a secret, and only once however often it is submitted.

    Links to the form carry the ticket, so that the Back button leads to the same one.
    """

    ticket = HiddenField(filters=[lambda value: value or request.args.get("ticket") or new_ticket()])


class EndpointForm(OnceForm):
    url = _typed()
    description = _typed()
    mode = SelectField(choices=get_args(Mode), default="all")
    events = SelectMultipleField(choices=list(catalogue.TYPES))
    headers = _typed(TextAreaField)
    remove_headers = BooleanField()

    def header_pairs(self) -> list[tuple[str, str]] | None:
        lines = [line for line in self.headers.data.splitlines() if line.strip()]
        if any(":" not in line for line in lines):
            raise Invalid(("headers", Text("Write one header per line, as Name: value.")))
        pairs = [(name, value) for name, _colon, value in (line.partition(":") for line in lines)]
        return pairs if pairs or self.remove_headers.data else None


class RotationForm(OnceForm):
    overlap = SelectField(choices=OVERLAPS, default=OVERLAPS[0])


class KeyForm(OnceForm):
    name = _typed()
    mode = SelectField(choices=get_args(KeyMode), default="live")
    scopes = SelectMultipleField(choices=list(SCOPES))


class SignInForm(Form):
    email = _typed()
    password = _typed(PasswordField)


class PasswordForm(Form):
    current = _typed(PasswordField)
    password = _typed(PasswordField)


class PreferencesForm(Form):
    language = SelectField(choices=LANGUAGES)
    time_zone = SelectField(choices=time_zones)
