"""A reading every few seconds. It feeds the console's charts, and shows when the database has been restored."""

from collections import Counter
from datetime import datetime, timedelta

import structlog
from sqlalchemy import delete, func, select, text

from app import audit
from app.core import clock, data_folder, ids
from app.core.runtime import current_settings
from app.engine.models import AttemptTotal
from app.operations import snapshot
from app.operations.models import Minute, Pulse, Restore
from app.storage.database import db, on_postgresql, write

KEPT_FOR = timedelta(days=7)

_EVERY = timedelta(seconds=10)
# A dump is restored into new tables, perhaps of another cluster. A point-in-time recovery or a failover begins a new
# timeline, whose number leads the name of each file of the write-ahead log.
_LIFE_ON_POSTGRESQL = text(
    """SELECT concat_ws(' ', (pg_control_system()).system_identifier, 'pulse'::regclass::oid,
                        left(pg_walfile_name(pg_current_wal_lsn()), 8))"""
)
_FIRST_ROW = text("INSERT INTO pulse (pk, at, life, totals) VALUES (1, :at, :life, '{}') ON CONFLICT DO NOTHING")

log = structlog.get_logger()


def _life() -> str:
    if on_postgresql():
        return str(db.session.scalar(_LIFE_ON_POSTGRESQL))
    mark = current_settings().data_dir / data_folder.BACKUP_MARK_FILE
    return f"since the backup of {mark.read_text().strip()}" if mark.exists() else "the first"


def totals() -> Counter[str]:
    by_outcome = select(AttemptTotal.outcome, func.sum(AttemptTotal.attempts)).group_by(AttemptTotal.outcome)
    return Counter({outcome: int(count) for outcome, count in db.session.execute(by_outcome)})


def latest() -> Pulse | None:
    return db.session.get(Pulse, 1, populate_existing=True)


def is_due() -> bool:
    return not (pulse := latest()) or abs(clock.now() - pulse.at) > _EVERY


def minute_of(moment: datetime) -> datetime:
    return moment.replace(second=0, microsecond=0)


def take() -> None:
    lag_ms, life, counted = round(snapshot.dispatch_lag_seconds() * 1000), _life(), totals()
    with write():
        db.session.execute(_FIRST_ROW, {"at": clock.now_micros(), "life": life})
        pulse, now = db.session.get_one(Pulse, 1, with_for_update=True, populate_existing=True), clock.now()
        if pulse.life not in (life, ""):
            db.session.add(Restore(id=ids.new_uuid(), noticed_at=now, complete_until=pulse.at))
            with audit.acting_as(audit.THE_SERVICE):
                audit.record(audit.Action.RESTORED, None, complete_until=pulse.at)
            log.warning("database_restored", complete_until=clock.iso(pulse.at))
        minute = db.session.get(Minute, minute_of(now), populate_existing=True)
        if minute is None:
            db.session.add(minute := Minute(start=minute_of(now), attempts={}, worst_lag_ms=0))
            db.session.execute(delete(Minute).where(Minute.start < now - KEPT_FOR))
        minute.attempts = dict(Counter(minute.attempts) + (counted - Counter(pulse.totals)))
        minute.worst_lag_ms = max(minute.worst_lag_ms, lag_ms)
        # Another process may have counted later than we did.
        pulse.at, pulse.life, pulse.totals = now, life, dict(counted | Counter(pulse.totals))


def restores() -> list[Restore]:
    """Newest first. It does not wait for the next reading."""
    if (pulse := latest()) and pulse.life != _life():
        take()
    return list(db.session.scalars(select(Restore).order_by(Restore.noticed_at.desc()).limit(100)))


def note_restore() -> Restore:
    """For a way of restoring that leaves no trace, such as a snapshot of the disk."""
    with write():
        db.session.get_one(Pulse, 1, with_for_update=True).life = "an earlier one"
    return restores()[0]
