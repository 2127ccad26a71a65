"""gunicorn with gevent workers: a slow client costs a greenlet, not a process."""

import logging
import os
from typing import Any

from flask import Flask
from gunicorn.app.base import BaseApplication
from gunicorn.glogging import Logger

from app.cli import context, processes
from app.core.logs import LibraryLogs
from app.core.settings import Settings
from app.factory import create_app


class _StructuredLogger(Logger):
    def setup(self, cfg: Any) -> None:
        self.error_log.setLevel(logging.WARNING)
        self.error_log.handlers = [LibraryLogs()]


class _Server(BaseApplication):
    def __init__(self, settings: Settings, socket_fd: int) -> None:
        self._settings, self._socket_fd = settings, socket_fd
        super().__init__()

    def load_config(self) -> None:
        options = {
            "bind": f"fd://{self._socket_fd}",
            "workers": self._settings.web_processes,
            "worker_class": "gevent",
            "worker_connections": 4000,
            # Also the time that a client has to send its request line and headers.
            "keepalive": 5,
            # Longer than a receiver check.
            "graceful_timeout": 20,
            "control_socket_disable": True,
            "forwarded_allow_ips": "",
            "logger_class": _StructuredLogger,
        }
        for name, value in options.items():
            self.cfg.set(name, value)

    def load(self) -> Flask:
        flask_app = create_app(self._settings)
        processes.relax_garbage_collection()
        return flask_app


def run(settings: Settings, socket_fd: int | None) -> None:
    settings.require_mail_route()
    processes.allow_many_open_files()
    with context.service(settings):
        context.close_connections()
    if socket_fd is None:
        socket_fd = processes.listen_socket(settings).detach()
    os.set_inheritable(socket_fd, True)
    _Server(settings, socket_fd).run()
