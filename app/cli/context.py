"""How a command gets its settings and database, and how its errors reach the terminal."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click
from flask import Flask

from app.core import logs, schema
from app.core.database import DATABASE_ERRORS, db
from app.core.errors import Refusal, SetupError
from app.core.runtime import create_bare_app
from app.core.settings import Settings, load_settings

# Migrations and re-encryption need every table to be declared; this module reaches them all.
import app.deliveries.purge  # isort: skip
import app.mail.models  # noqa: F401  # isort: skip


class Commands(click.Group):
    """Whatever the user can put right is one line, never a traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except SetupError as error:
            raise click.ClickException(str(error)) from None
        except Refusal as refusal:
            raise click.ClickException(refusal.detail.render("en")) from None
        except DATABASE_ERRORS as error:
            raise click.ClickException(describe_database_error(error)) from None


def describe_database_error(error: Exception) -> str:
    reason = str(getattr(error, "orig", error)).splitlines()[0]
    return f"The database (RATUM_DATABASE_URL) is not usable: {reason}"


def settings_with_logging(level: str | None = None) -> Settings:
    settings = load_settings()
    logs.configure(level or settings.log_level)
    return settings


@contextmanager
def service(settings: Settings | None = None, *, migrate: bool = False, create: bool = False) -> Iterator[Flask]:
    """An app context on a database that fits this release and these keys.

    `create` sets up an empty database, but never upgrades one that other processes may be using.
    """
    flask_app = create_bare_app(settings or settings_with_logging())
    with flask_app.app_context():
        if migrate or (create and schema.is_empty()):
            schema.migrate()
        schema.require_current()
        yield flask_app


def close_connections() -> None:
    """For a process that only checked the database and now starts children."""
    db.session.remove()
    db.engine.dispose()
