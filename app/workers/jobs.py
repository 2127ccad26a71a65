"""The RQ jobs. None takes an argument, and each may run twice or be lost without harm."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from flask import current_app
from gevent.event import Event
from gevent.pool import Pool
from sqlalchemy import Select, select

from app.actions import dismissal, recovery, replaying, sorting, sweeping, switching
from app.core.runtime import per_app
from app.engine import lanes, operational
from app.engine.window import Window
from app.housekeeping import erasure, purge, rescheduling, warnings
from app.mail import outbox
from app.operations import pulse
from app.storage import bell
from app.storage.database import DATABASE_ERRORS, db, work_through

# Short turns, so that a long purge cannot hold up a recovery.
_TURN_SECONDS = 1


@per_app
def stop_requested() -> Event:
    return Event()


@per_app
def mail_under_way() -> Pool:
    return Pool(1)


def drain() -> None:
    with current_app.app_context():
        Window(stop_requested(), bell.in_this_process()).run()


def send_mail() -> None:
    """It goes on beside the other jobs, because a mail server may take minutes to answer."""
    app_context, stop = current_app.app_context(), stop_requested()

    def send_all() -> None:
        with app_context, suppress(*DATABASE_ERRORS):
            while not stop.is_set() and outbox.send_next():
                pass

    if not mail_under_way().full():
        mail_under_way().spawn(send_all)


def warn() -> None:
    _take_turns(warnings.warn_next, warnings.warn_of_next_expiry)


def tell_platform() -> None:
    _take_turns(operational.publish_next_batch)


def take_pulse() -> None:
    with current_app.app_context(), suppress(*DATABASE_ERRORS):
        pulse.take()


def reschedule() -> None:
    _take_turns(rescheduling.reschedule_next_batch)


def finish_actions() -> None:
    _take_turns(
        switching.end_next_batch,
        sorting.next_batch,
        sweeping.next_step,
        recovery.queue_next_batch,
        replaying.next_batch,
        dismissal.next_batch,
    )


def purge_log() -> None:
    _take_turns(erasure.erase_next_batch, purge.purge_next_batch)


def _take_turns(*chores: Callable[[], bool]) -> None:
    with current_app.app_context():
        for chore in chores:
            work_through(chore, _TURN_SECONDS)


def due_for_delivery() -> list[str]:
    return [drain.__name__] if lanes.seconds_until_ready() <= 0 else []


def due_for_housekeeping() -> list[str]:
    def any_of(*queries: Select[Any]) -> bool:
        return any(db.session.scalar(select(query.exists())) for query in queries)

    due = {
        send_mail: not mail_under_way().full() and outbox.any_due(),
        warn: any_of(warnings.due_a_warning(), warnings.certificates_about_to_expire()),
        tell_platform: any_of(operational.unpublished()),
        take_pulse: pulse.is_due(),
        reschedule: any_of(rescheduling.lanes_from_the_future()),
        finish_actions: any_of(
            sorting.unfinished(),
            sweeping.unfinished(),
            recovery.unfinished(),
            replaying.unfinished(),
            dismissal.unfinished(),
        )
        or switching.next_with_deliveries_to_end(),
        purge_log: any_of(erasure.unfinished()) or purge.is_due(),
    }
    return [job.__name__ for job, is_due in due.items() if is_due]
