"""How long the service has to be stopped for the step from the first release."""

import time
from contextlib import ExitStack

from tests.operations.test_first_database import FIXTURE, load_into_first_schema
from tests.support import servers
from tests.support.service import Service

DELIVERIES = 300_000

_SERIES = f"WITH RECURSIVE series(n) AS (SELECT 1000 UNION ALL SELECT n + 1 FROM series WHERE n < {DELIVERIES + 999})"
_NAME, _EARLIER = "CAST(n * CAST(7919 AS bigint) % 1000003 AS text)", "CAST(n AS bigint) * 1000000"
_OF_ITS_OWN = {
    "events": {"pk": "n", "id": _NAME, "document_id": _NAME, "received_at": f"received_at - {_EARLIER}"},
    "deliveries": {"pk": "n", "id": _NAME, "event_id": _NAME, "created_at": f"created_at - {_EARLIER}"},
    "attempts": {"delivery_pk": "n"},
}


def first_upgrade(rig, report):
    """Its log is one real event, delivery and attempt, copied with SQL."""
    with ExitStack() as stack:
        url = None
        if rig.database == "postgresql":
            stack.callback((postgresql := servers.PostgreSQL()).remove)
            url = postgresql.new_database()
        service = Service(rig.folder / "first", database_url=url, encryption_keys=FIXTURE["key"])
        stack.callback(service.stop)
        load_into_first_schema(service, FIXTURE)
        for table, own in _OF_ITS_OWN.items():
            columns = list(FIXTURE["tables"][table][0])
            values = ", ".join(own.get(name, name) for name in columns)
            model = f"(SELECT * FROM {table} ORDER BY {columns[0]} LIMIT 1) AS model"
            service.sql(f"{_SERIES} INSERT INTO {table} ({', '.join(columns)}) SELECT {values} FROM series, {model}")
        started = time.monotonic()
        service.run_process("migrate")
        report.add(f"Migrating {DELIVERIES:,} deliveries from schema 0001", time.monotonic() - started, "s")
