"""What the first release stored opens whole after every later migration.

fixtures/schema_0001.json holds every row of a throwaway installation, with its keys. Never regenerate it.
"""

import json

import sqlalchemy

from app.core import clock
from app.core.database import alembic, begin_write
from app.core.runtime import create_bare_app
from app.core.settings import load_settings
from tests.support.pages import Visitor
from tests.support.receivers import signed_with
from tests.support.service import ROOT, Api, Endpoint

FIXTURE = json.loads((ROOT / "tests" / "fixtures" / "schema_0001.json").read_text())


def load_into_first_schema(service):
    """Times are moved to the present, or the purge would take the log."""
    shift = clock.now_micros() - FIXTURE["written_at"]
    chosen = {name: service.settings.get(name) for name in ("database_url", "secret_key")}
    settings = load_settings(data_dir=service.folder / "data", encryption_keys=FIXTURE["key"], **chosen)
    with create_bare_app(settings).app_context():
        connection = alembic.migration_context.connection
        begin_write(connection)
        alembic.upgrade("0001")
        connection.commit()
    tables = sqlalchemy.MetaData()
    tables.reflect(service.engine)
    with service.engine.begin() as connection:
        for table in tables.sorted_tables:
            for row in FIXTURE["tables"].get(table.name, []):
                is_time = {name for name, value in row.items() if isinstance(value, int) and value > 10**15}
                connection.execute(table.insert(), row | {name: row[name] + shift for name in is_time})
            if connection.dialect.name == "postgresql" and "pk" in table.columns:
                connection.exec_driver_sql(f"SELECT setval(pg_get_serial_sequence('{table.name}', 'pk'), 1000)")


def contains(now, then):
    """The stored answers leave out times and wording, and later releases may add fields."""
    if isinstance(then, dict):
        return all(contains(now[name], value) for name, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(contains, now, then))
    return now == then


def test_the_first_database_opens_whole_and_delivers(make_service, hook):
    service = make_service(encryption_keys=FIXTURE["key"])
    load_into_first_schema(service)
    service.serve()
    api = Api(service.url, FIXTURE["api_key"])
    for path, answer in FIXTURE["answers"].items():
        assert contains(api.get(path, expect=200).json(), answer), path
    Api(service.url, FIXTURE["platform_key"]).get(f"/platform/accounts/{FIXTURE['account_id']}", expect=200)
    assert "Webhooks" in Visitor(service).submit("/anmelden", **FIXTURE["sign_in"]).text

    endpoint = Endpoint(api, FIXTURE["endpoint"])
    service.sql("UPDATE endpoints SET url = :url", url=hook.url)
    assert endpoint.post("recover") == {"count": 1}
    endpoint.make_due(service)
    hook.wait(2)
    assert all(signed_with(one, endpoint.secret) and one.headers["X-Key"] == "gateway-token" for one in hook.requests)
