"""A worker process: a non-forking RQ worker for one queue, and the tick that feeds it."""

import itertools
import secrets
import signal
import socket
from contextlib import suppress

import gevent
import structlog
from flask import Flask
from redis import RedisError
from rq import SimpleWorker
from rq.exceptions import StopRequested
from rq.executions import Execution
from rq.job import Job
from rq.queue import Queue
from rq.serializers import JSONSerializer

from app import endpoints
from app.core.runtime import current_settings
from app.storage import bell, queues, redis_link
from app.storage.database import DATABASE_ERRORS
from app.workers import jobs

_TICK_SECONDS = 0.25
_TICKS_PER_HEARTBEAT = 4
# Looking for chores takes a dozen queries. While there are none, it is done once for each heartbeat.
_TICKS_PER_IDLE_LOOK = {queues.DELIVERY: 1, queues.HOUSEKEEPING: _TICKS_PER_HEARTBEAT}
_RECONNECT_SECONDS = 0.5
_FINISH_MAIL_SECONDS = 25
# RQ waits this long, less 15 s, for a job before it renews its heartbeat.
_WORKER_TTL_SECONDS = 20

_DUE_JOBS = {queues.DELIVERY: jobs.due_for_delivery, queues.HOUSEKEEPING: jobs.due_for_housekeeping}

log = structlog.get_logger()


class _Worker(SimpleWorker):
    # RQ would back off to a minute; deliveries must resume as soon as Redis is back.
    max_connection_wait_time = 1.0
    running: tuple[Job, Execution] | None = None

    def perform_job(self, job: Job, queue: Queue, execution: Execution) -> bool:
        self.running = (job, execution)
        try:
            return super().perform_job(job, queue, execution)
        finally:
            self.running = None

    def finish_and_stop(self) -> None:
        self._stop_requested = True

    def _install_signal_handlers(self) -> None:
        """RQ's handlers would raise in whichever greenlet happens to run."""

    def subscribe(self) -> None:
        """Workers are stopped by signals, not by commands sent through Redis."""


class Process:
    def __init__(self, app: Flask, queue_name: str) -> None:
        self._app, self._queue_name = app, queue_name
        self._name = f"{socket.gethostname()}-{secrets.token_hex(4)}"
        self._main = gevent.getcurrent()
        self._stopping = jobs.stop_requested()
        self._bell = bell.in_this_process()
        self._worker: _Worker | None = None

    def run(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            gevent.signal_handler(number, self._stop)
        endpoints.sender()
        tick = gevent.spawn(self._tick_forever)
        tick.link_exception(lambda _greenlet: self._stop())
        if self._queue_name == queues.DELIVERY:
            self._bell.listen(self._start_draining)
        log.info("worker_started", queue=self._queue_name)
        with suppress(StopRequested):
            while not self._stopping.is_set():
                self._work_while_redis_answers()
                gevent.sleep(0 if self._stopping.is_set() else _RECONNECT_SECONDS)
        tick.kill()
        jobs.mail_under_way().join(_FINISH_MAIL_SECONDS)
        queues.report_gone(self._queue_name, self._name)

    def _work_while_redis_answers(self) -> None:
        client = redis_link.connect(current_settings(), timeout=_WORKER_TTL_SECONDS)
        with suppress(RedisError), client:
            self._worker = _Worker(
                [queues.open_queue(self._queue_name, client)],
                connection=client,
                serializer=JSONSerializer,
                worker_ttl=_WORKER_TTL_SECONDS,
            )
            self._worker.work(logging_level="WARNING")

    def _stop(self) -> None:
        if self._stopping.is_set():
            return
        self._stopping.set()
        self._bell.stop_listening()
        if self._worker:
            self._worker.finish_and_stop()
        if not self._running():
            gevent.kill(self._main, StopRequested())

    def _running(self) -> bool:
        return bool(self._worker and self._worker.running)

    def _start_draining(self) -> None:
        if not self._running():
            with self._app.app_context():
                queues.enqueue_if_empty(queues.DELIVERY, jobs.drain.__name__)

    def _tick_forever(self) -> None:
        """Makes up for lost wake-ups, starts retries when they are due, and reclaims expired leases."""
        due: list[str] = []
        for count in itertools.count():
            with self._app.app_context():
                if count % _TICKS_PER_HEARTBEAT == 0:
                    self._heartbeat()
                with suppress(*DATABASE_ERRORS):
                    looks = not self._running() and (due or count % _TICKS_PER_IDLE_LOOK[self._queue_name] == 0)
                    if looks and (due := _DUE_JOBS[self._queue_name]()):
                        queues.enqueue_if_empty(self._queue_name, *due)
            gevent.sleep(_TICK_SECONDS)

    def _heartbeat(self) -> None:
        queues.report_alive(self._queue_name, self._name)
        endpoints.sender().close_stale_connections()
        if (worker := self._worker) and (running := worker.running):
            with suppress(RedisError):
                worker.maintain_heartbeats(*running)
