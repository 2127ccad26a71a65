"""Migrations, and the check that database and code belong together."""

from alembic.runtime.migration import MigrationContext
from flask import current_app

from app.core import encryption
from app.core.database import alembic, begin_write, db, on_postgresql
from app.core.errors import SetupError

_MIGRATION_LOCK = 0x726174756D


def _refuse_newer(revision: str | None) -> None:
    if revision and revision not in {known.revision for known in alembic.script_directory.walk_revisions()}:
        raise SetupError(
            f"The database has schema {revision}, which is newer than this release. "
            "Install the release that migrated it, or restore a backup."
        )


def migrate() -> None:
    """Bring the schema up to date in one transaction. Any number of processes may try at once."""
    with current_app.app_context():
        context = alembic.migration_context
        connection = context.connection
        assert connection is not None
        begin_write(connection)
        if on_postgresql():
            connection.exec_driver_sql(
                "SET LOCAL lock_timeout = 0; SET LOCAL enable_seqscan = on; SET LOCAL enable_hashjoin = on; "
                f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})"
            )
        _refuse_newer(context.get_current_revision())
        alembic.upgrade()
        connection.commit()
    encryption.require_matching_key()


def _revision() -> str | None:
    return MigrationContext.configure(db.session.connection()).get_current_revision()


def require_current() -> None:
    revision = _revision()
    _refuse_newer(revision)
    if revision != alembic.script_directory.get_current_head():
        raise SetupError("The database is not migrated. Run `ratum-webhooks migrate`.")
    encryption.require_matching_key()


def is_empty() -> bool:
    return _revision() is None
