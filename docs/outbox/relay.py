"""Relays the table webhook_outbox to the webhook service. It needs psycopg and requests.

Set OUTBOX_DATABASE_URL, WEBHOOKS_URL and PLATFORM_KEY. It may be killed at any moment, and a second one waits its turn.
"""

import json
import logging
import os
import time
from itertools import takewhile

import psycopg
import requests
from psycopg.rows import namedtuple_row

BATCH = 500
# It must reach back to your oldest backup of the service.
KEEP = "8 days"
# Only these say that the request itself is bad. After any other error, the same rows are sent again.
REFUSED = (400, 404, 405, 409, 413, 422)

api = requests.Session()
api.headers.update({"Authorization": f"Bearer {os.environ['PLATFORM_KEY']}", "Accept-Language": "en"})


def call(method, path, body=None):
    url = f"{os.environ['WEBHOOKS_URL'].rstrip('/')}/api/v1/platform{path}"
    answer = api.request(method, url, data=body and body.encode(), timeout=30, allow_redirects=False)
    # A proxy's 404 is no refusal. Its 413 is one.
    is_ours = answer.headers.get("Content-Type") == "application/problem+json" or answer.status_code == 413
    if answer.status_code >= 300 and not (is_ours and answer.status_code in REFUSED):
        raise requests.HTTPError(f"{method} {path} answered {answer.status_code}")
    return answer


def publish(rows):
    """Each row's error, or None. The bodies are passed on as text, so that 19.90 stays 19.90."""
    answer = call(
        "POST", "/events", '{"partial": true, "events": [' + ",".join(row.body or "null" for row in rows) + "]}"
    )
    if answer.ok:
        return [json.dumps(result["error"]) if "error" in result else None for result in answer.json()["events"]]
    if len(rows) == 1:
        return [answer.text]
    # Too large, or one of them is not even readable.
    return publish(rows[: len(rows) // 2]) + publish(rows[len(rows) // 2 :])


def forward(row):
    answer = call(row.method, row.path, row.body)
    return [None if answer.ok else answer.text]


def make_up_for_restores(database):
    """The minute covers clocks that differ, and requests that were under way."""
    answer = call("GET", "/restores")
    answer.raise_for_status()
    for restore in answer.json()["restores"]:
        if database.execute(
            "INSERT INTO webhook_restores VALUES (%s) ON CONFLICT DO NOTHING", [restore["id"]]
        ).rowcount:
            since = "%s::timestamptz - interval '1 minute'"
            again = f"UPDATE webhook_outbox SET sent_at = NULL, error = NULL WHERE sent_at >= {since}"
            logging.warning(
                "restored: sending %d rows again", database.execute(again, [restore["complete_until"]]).rowcount
            )


def relay_some(database):
    """False if nothing was waiting."""
    with database.transaction():
        database.execute("LOCK TABLE webhook_restores")
        make_up_for_restores(database)
        waiting = "SELECT position, method, path, body::text FROM webhook_outbox WHERE sent_at IS NULL"
        rows = database.execute(f"{waiting} ORDER BY position LIMIT %s", [BATCH]).fetchall()
        if not rows:
            database.execute(
                "DELETE FROM webhook_outbox WHERE sent_at < now() - %s::interval AND error IS NULL", [KEEP]
            )
            return False
        events = list(takewhile(lambda row: (row.method, row.path) == ("POST", "/events"), rows))
        errors = publish(events) if events else forward(rows[0])
        results = [(error, row.position) for error, row in zip(errors, rows, strict=False)]
        done = "UPDATE webhook_outbox SET sent_at = clock_timestamp(), error = %s WHERE position = %s"
        database.cursor().executemany(done, results)
    for error, position in results:
        if error:
            logging.error("row %d was refused: %s", position, error)
    return True


if __name__ == "__main__":
    while True:
        try:
            with psycopg.connect(
                os.environ["OUTBOX_DATABASE_URL"], autocommit=True, row_factory=namedtuple_row
            ) as database:
                while True:
                    if not relay_some(database):
                        time.sleep(0.5)
        except (requests.RequestException, psycopg.OperationalError) as error:
            logging.warning("trying again in a second: %s", error)
            time.sleep(1)
