"""The RQ jobs. None takes an argument, and each may run twice or be lost without harm."""

from collections.abc import Callable
from typing import Any

from flask import current_app
from gevent.event import Event
from sqlalchemy import Select, select

from app.core.database import db, work_through
from app.core.runtime import per_app
from app.deliveries import dead_letters, erasure, health, lanes, purge, stopping
from app.deliveries.models import Erasure
from app.dispatch.window import Window
from app.mail import outbox

# Short turns, so that a long purge cannot hold up a mail.
_TURN_SECONDS = 1


@per_app
def stop_requested() -> Event:
    return Event()


def drain() -> None:
    with current_app.app_context():
        Window(stop_requested()).run()


def send_mail() -> None:
    _take_turns(health.warn_next, outbox.send_next)


def catch_up() -> None:
    _take_turns(stopping.end_next_batch, dead_letters.queue_next_batch)


def purge_log() -> None:
    _take_turns(erasure.erase_next_batch, purge.purge_next_batch)


def _take_turns(*chores: Callable[[], bool]) -> None:
    with current_app.app_context():
        for chore in chores:
            work_through(chore, _TURN_SECONDS)


def due_for_delivery() -> list[str]:
    return [drain.__name__] if lanes.any_ready() else []


def due_for_housekeeping() -> list[str]:
    def any_of(*queries: Select[Any]) -> bool:
        return any(db.session.scalar(select(query.exists())) for query in queries)

    due = {
        send_mail: outbox.any_due() or any_of(health.due_a_warning()),
        catch_up: any_of(stopping.with_deliveries_to_end(), dead_letters.unfinished_recoveries()),
        purge_log: any_of(select(Erasure)) or purge.is_due(),
    }
    return [job.__name__ for job, is_due in due.items() if is_due]
