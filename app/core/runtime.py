"""What every process sets up on its Flask app, with or without routes."""

from collections.abc import Callable
from functools import wraps
from typing import TypeVar

from flask import Flask, current_app

from app.core import database
from app.core.settings import Settings

T = TypeVar("T")


def configure(app: Flask, settings: Settings) -> Flask:
    app.extensions["settings"] = settings
    database.init_app(app, settings)
    return app


def create_bare_app(settings: Settings) -> Flask:
    """An app without routes, for workers and commands."""
    return configure(Flask("app"), settings)


def current_settings() -> Settings:
    settings: Settings = current_app.extensions["settings"]
    return settings


def per_app(build: Callable[[], T]) -> Callable[[], T]:
    """Build something on first use and keep it for the life of the current app."""
    name = f"{build.__module__}.{build.__name__}"

    @wraps(build)
    def cached() -> T:
        extensions = current_app.extensions
        if name not in extensions:
            extensions[name] = build()
        built: T = extensions[name]
        return built

    return cached
