"""Endpoint controls, alert addresses, OAuth2 tokens and replays."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

NUMBER = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
IDENTIFIER = sa.String().with_variant(sa.String(collation="C"), "postgresql")
INSTANT = sa.BigInteger()


def _flag(name: str) -> sa.Column[bool]:
    return sa.Column(name, sa.Boolean(), server_default=sa.false(), nullable=False)


def _of_endpoint(table: str) -> sa.ForeignKeyConstraint:
    return sa.ForeignKeyConstraint(
        ["endpoint_pk"], ["endpoints.pk"], name=f"fk_{table}_endpoint_pk", ondelete="CASCADE"
    )


def _index_where_set(name: str, table: str, *columns: str) -> None:
    is_set = sa.text(f"{columns[0]} IS NOT NULL")
    op.create_index(name, table, list(columns), sqlite_where=is_set, postgresql_where=is_set)


def upgrade() -> None:
    _add_controls()
    _add_alert_addresses()
    _add_sequences_and_replays()


def _add_controls() -> None:
    op.add_column("endpoints", sa.Column("rate_limit", sa.Double()))
    op.add_column("endpoints", sa.Column("paused_until", INSTANT))
    op.add_column("endpoints", _flag("ordered"))
    op.add_column("endpoints", sa.Column("sealed_access", sa.Text()))
    op.add_column("endpoints", sa.Column("oauth2", sa.JSON()))
    op.add_column("endpoints", sa.Column("client_certificate", sa.JSON()))
    op.add_column("endpoints", sa.Column("ca_certificate", sa.Text()))
    op.add_column("endpoints", sa.Column("certificate_warning_at", INSTANT))
    op.create_index("ix_endpoints_certificate_warning_at", "endpoints", ["certificate_warning_at"])
    op.add_column("lanes", sa.Column("limit_until", INSTANT))
    op.add_column("lanes", _flag("is_unsorted"))
    op.create_index(
        "ix_lanes_unsorted",
        "lanes",
        ["endpoint_pk"],
        sqlite_where=sa.text("is_unsorted = 1"),
        postgresql_where=sa.text("is_unsorted"),
    )
    op.create_table(
        "tokens",
        sa.Column("endpoint_pk", NUMBER, nullable=False),
        sa.Column("sealed_token", sa.Text()),
        sa.Column("fetched_at", INSTANT),
        sa.Column("usable_until", INSTANT),
        sa.Column("claimed_until", INSTANT),
        _of_endpoint("tokens"),
        sa.PrimaryKeyConstraint("endpoint_pk", name="pk_tokens"),
    )


def _add_alert_addresses() -> None:
    op.create_table(
        "alert_addresses",
        sa.Column("pk", NUMBER, nullable=False),
        sa.Column("endpoint_pk", NUMBER, nullable=False),
        sa.Column("email", sa.Text(), nullable=False),
        sa.Column("token_sha256", IDENTIFIER, nullable=False),
        sa.Column("sealed_token", sa.Text(), nullable=False),
        sa.Column("asked_at", INSTANT, nullable=False),
        sa.Column("confirmed_at", INSTANT),
        _of_endpoint("alert_addresses"),
        sa.PrimaryKeyConstraint("pk", name="pk_alert_addresses"),
        sa.UniqueConstraint("token_sha256", name="uq_alert_addresses_token_sha256"),
    )
    op.create_index("ix_alert_addresses_endpoint_pk", "alert_addresses", ["endpoint_pk"])
    with op.batch_alter_table("mails") as mails:
        mails.add_column(sa.Column("alert_pk", NUMBER))
        mails.create_foreign_key("fk_mails_alert_pk", "alert_addresses", ["alert_pk"], ["pk"], ondelete="CASCADE")


def _add_sequences_and_replays() -> None:
    op.add_column("waiting", sa.Column("sequence", IDENTIFIER))
    op.add_column("waiting", sa.Column("event_pk", NUMBER))
    op.add_column("waiting", sa.Column("replay_pk", NUMBER))
    op.add_column("waiting", _flag("was_dead"))
    op.add_column("waiting", _flag("is_cancelled"))
    _index_where_set("ix_waiting_sequences", "waiting", "sequence", "event_pk", "delivery_pk")
    _index_where_set("ix_waiting_replays", "waiting", "replay_pk", "delivery_pk")
    op.create_table(
        "replays",
        sa.Column("pk", NUMBER, nullable=False),
        sa.Column("endpoint_pk", NUMBER, nullable=False),
        sa.Column("since", INSTANT, nullable=False),
        sa.Column("until", INSTANT),
        sa.Column("types", sa.JSON(), nullable=False),
        sa.Column("mode", sa.Text(), nullable=False),
        sa.Column("after_pk", NUMBER, nullable=False),
        sa.Column("newest_pk", NUMBER, nullable=False),
        sa.Column("total", NUMBER, nullable=False),
        sa.Column("queued", NUMBER, nullable=False),
        sa.Column("all_queued", sa.Boolean(), nullable=False),
        sa.Column("stopped", sa.Boolean(), nullable=False),
        _of_endpoint("replays"),
        sa.PrimaryKeyConstraint("pk", name="pk_replays"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_replays_endpoint_pk", "replays", ["endpoint_pk"])
