"""The audit trail, the console, operational events, withdrawal and the terms of a sign-in. It only adds."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

NUMBER = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
IDENTIFIER = sa.String().with_variant(sa.String(collation="C"), "postgresql")
INSTANT = sa.BigInteger()
TEXT, FLAG = sa.Text(), sa.Boolean()


def _flag(name: str) -> sa.Column[bool]:
    return sa.Column(name, FLAG, server_default=sa.false(), nullable=False)


def _required(**kinds: sa.types.TypeEngine) -> list[sa.Column]:  # type: ignore[type-arg]
    return [sa.Column(name, kind, nullable=False) for name, kind in kinds.items()]


def _of_account(table: str) -> sa.ForeignKeyConstraint:
    return sa.ForeignKeyConstraint(["account_pk"], ["accounts.pk"], name=f"fk_{table}_account_pk", ondelete="CASCADE")


def upgrade() -> None:
    _add_audit_trail()
    _add_for_the_platform()
    _add_console()
    _add_readings()


def _add_audit_trail() -> None:
    op.create_table(
        "audit_entries",
        *_required(id=IDENTIFIER, at=INSTANT, actor=TEXT, via=TEXT, action=TEXT),
        *_required(changes=sa.JSON(), details=sa.JSON(), is_of_operators=FLAG),
        sa.Column("account_pk", NUMBER),
        sa.Column("target", TEXT),
        _of_account("audit_entries"),
        sa.PrimaryKeyConstraint("id", name="pk_audit_entries"),
    )


def _add_for_the_platform() -> None:
    for table in ("sign_in_links", "sign_ins"):
        for name in ("actor", "language", "return_url"):
            op.add_column(table, sa.Column(name, TEXT))
        op.add_column(table, _flag("read_only"))
    op.add_column("sign_in_links", sa.Column("next_path", TEXT))
    op.add_column("events", sa.Column("withdrawn_at", INSTANT))
    op.add_column("events", sa.Column("state_before", TEXT))
    op.add_column("deliveries", _flag("is_withdrawn"))
    op.add_column("endpoints", _flag("is_reported_failing"))
    op.add_column("endpoints", _flag("is_kept_off"))
    op.execute("UPDATE endpoints SET is_reported_failing = true WHERE disabled_reason IS NOT NULL")
    op.add_column("erasures", sa.Column("account_id", TEXT))
    op.create_table(
        "operational_notes",
        *_required(pk=NUMBER, account_pk=NUMBER, type=TEXT, data=sa.JSON(), created_at=INSTANT),
        _of_account("operational_notes"),
        sa.PrimaryKeyConstraint("pk", name="pk_operational_notes"),
    )


def _add_console() -> None:
    op.create_table(
        "console_passes",
        *_required(token_sha256=IDENTIFIER, is_link=FLAG, actor=TEXT, role=TEXT, expires_at=INSTANT),
        sa.PrimaryKeyConstraint("token_sha256", name="pk_console_passes"),
    )
    op.create_table(
        "hold",
        sa.Column("pk", NUMBER, autoincrement=False, nullable=False),
        *_required(is_on=FLAG, changed_at=INSTANT, changed_by=TEXT),
        sa.PrimaryKeyConstraint("pk", name="pk_hold"),
    )
    op.create_table(
        "sweeps",
        *_required(pk=NUMBER, since=INSTANT, until=INSTANT, retries=FLAG, recovers=FLAG, actor=TEXT),
        *_required(created_at=INSTANT, endpoint_pks=sa.JSON(), endpoints=NUMBER, endpoints_done=NUMBER),
        *_required(enabled=NUMBER, retried=NUMBER, recovered=NUMBER, finished=FLAG),
        sa.Column("error_code", TEXT),
        sa.PrimaryKeyConstraint("pk", name="pk_sweeps"),
        sqlite_autoincrement=True,
    )
    with op.batch_alter_table("recoveries") as recoveries:
        recoveries.add_column(sa.Column("sweep_pk", NUMBER))
        recoveries.add_column(_flag("takes_all_since"))
        recoveries.create_foreign_key("fk_recoveries_sweep_pk", "sweeps", ["sweep_pk"], ["pk"], ondelete="CASCADE")


def _add_readings() -> None:
    op.create_table(
        "minutes",
        sa.Column("start", INSTANT, autoincrement=False, nullable=False),
        *_required(attempts=sa.JSON(), worst_lag_ms=NUMBER),
        sa.PrimaryKeyConstraint("start", name="pk_minutes"),
    )
    op.create_table(
        "restores",
        *_required(id=IDENTIFIER, noticed_at=INSTANT, complete_until=INSTANT),
        sa.PrimaryKeyConstraint("id", name="pk_restores"),
    )
    pulse = op.create_table(
        "pulse",
        sa.Column("pk", NUMBER, autoincrement=False, nullable=False),
        *_required(at=INSTANT, life=TEXT, totals=sa.JSON()),
        sa.PrimaryKeyConstraint("pk", name="pk_pulse"),
    )
    # Else the first minute of the charts would show every attempt that was ever made.
    so_far = op.get_bind().exec_driver_sql("SELECT outcome, sum(attempts) FROM attempt_totals GROUP BY outcome")
    totals = {name: int(count) for name, count in so_far}
    newest = op.get_bind().exec_driver_sql("SELECT max(received_at) FROM events").scalar()
    op.bulk_insert(pulse, [{"pk": 1, "at": newest or 0, "life": "", "totals": totals}])
