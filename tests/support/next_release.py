"""A release that could follow this one: a copy with one more migration and one more index."""

import shutil

from app.storage.schema import HEAD, NEXT_RELEASE
from tests.support.service import ROOT

MIGRATION = """
import sqlalchemy as sa
from alembic import op

revision, down_revision = "{number}", "{head}"


def upgrade():
    op.create_table("added", sa.Column("pk", sa.Integer(), primary_key=True))
    for table in sa.inspect(op.get_bind()).get_table_names():
        if table not in ("added", "alembic_version"):
            op.add_column(table, sa.Column("is_added", sa.Boolean(), server_default=sa.false(), nullable=False))
"""
INDEX = "ix_added"


def build(folder):
    """Returns the environment in which the usual command runs it."""
    for part in ("app", "templates", "static"):
        shutil.copytree(ROOT / part, folder / part)
    migration = MIGRATION.format(number=NEXT_RELEASE, head=HEAD)
    (folder / f"app/storage/migrations/{NEXT_RELEASE}_next.py").write_text(migration)
    with (folder / "app/events/models.py").open("a") as models:
        print(f'Index("{INDEX}", Event.type, Event.created_at)', file=models)
    return {"PYTHONPATH": str(folder)}
