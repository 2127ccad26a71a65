"""Puts the console on the app, after the dashboard whose look and forms it shares."""

from flask import Flask

from app.console import admin_pages, entrance, overview_pages, search_pages


def init_app(app: Flask) -> None:
    for module in (entrance, overview_pages, search_pages, admin_pages):
        app.register_blueprint(module.blueprint)
