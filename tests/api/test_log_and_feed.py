import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.basics import new_id


def test_the_log_pages_newest_first_without_gaps(customer, endpoint):
    published, seen, cursor = customer.publish(130), [], None
    for size in (100, 30):
        page = endpoint.api.get(f"{endpoint.path}/deliveries", params={"cursor": cursor}).json()
        assert len(page["deliveries"]) == size
        seen += [one["event_id"] for one in page["deliveries"]]
        cursor = page["next_cursor"]
    assert (seen, cursor) == (published[::-1], None)


def test_the_log_filters(customer, receiver):
    statuses = {"document.sent": 200, "signer.signed": 404, "signer.expired": 500}
    endpoint = customer.endpoint(receiver.hook(lambda request: statuses[request.event["type"]]).url)
    document = new_id()
    sent = customer.publish(data={"document_id": document})
    signed = customer.publish(type="signer.signed")
    endpoint.settled(2)
    expired = customer.publish(type="signer.expired")
    middle = endpoint.deliveries()[1]["created_at"]

    def found(**filters):
        return [one["event_id"] for one in endpoint.deliveries(**filters)]

    assert [found(status=status) for status in ("succeeded", "failed", "pending")] == [sent, signed, expired]
    assert found(event_type="signer.signed") == found(unresolved="true") == signed
    assert found(document_id=document.upper()) == sent
    assert (found(since=middle), found(until=middle), found(limit=1)) == (expired + signed, signed + sent, expired)
    for spelling in (middle, middle.replace("+00:00", "Z")):
        unescaped = endpoint.api.get(f"{endpoint.path}/deliveries?since={spelling}&until={spelling}", expect=200)
        assert [one["event_id"] for one in unescaped.json()["deliveries"]] == signed
    assert signed[0] in found(since=middle[:10], until=middle[:10])


@pytest.mark.parametrize(
    ("query", "field"),
    [
        ("cursor=abc", "cursor"),
        ("since=yesterday", "since"),
        ("until=01.02.2027", "until"),
        ("since=0001-01-01T00:00:00%2B10:00", "since"),
        ("since=2027-02-01&until=2027-01-01", "until"),
        ("limit=101", "limit"),
        ("status=ok", "status"),
        ("event_type=signed", "event_type"),
        ("document_id=7", "document_id"),
    ],
)
def test_a_malformed_filter_is_named(endpoint, query, field):
    assert endpoint.api.get(f"{endpoint.path}/deliveries?{query}", expect=422).json()["errors"][0]["field"] == field


def test_the_feed_is_oldest_first_and_an_empty_page_has_a_cursor(customer, endpoint, hook):
    def read(api=customer.api, **query):
        page = api.get("/events", params=query, expect=200).json()
        return [event["id"] for event in page["events"]], page["next_cursor"]

    nothing, start = read()
    endpoint.post("test")
    live, rehearsal = customer.publish(2), customer.publish(livemode=False, created_at="2026-01-01T00:00:00Z")
    first, cursor = read(cursor=start, limit=1)
    rest, cursor = read(cursor=cursor)
    assert (nothing, first + rest) == ([], live + rehearsal)
    assert read(cursor=cursor) == read(cursor="now") == ([], cursor)
    assert read(since="2026-01-02")[0] == live
    assert read(customer.key("test"))[0] == rehearsal
    hook.wait(4)
    assert customer.api.get("/events").json()["events"][0] in [request.event for request in hook.requests]
    customer.api.get("/events?cursor=d00", expect=422)


def test_on_postgresql_a_reader_misses_nothing_while_writers_commit(make_service, postgresql):
    service = make_service(database_url=postgresql.new_database(), web_processes=3)
    service.run("migrate")
    service.serve("web")
    customer, other, done = service.customer(), service.customer(), threading.Event()
    readers = itertools.cycle([customer.key() for _ in range(10)])

    def follow():
        seen, cursor = [], None
        while True:
            was_done = done.is_set()
            page = next(readers).get("/events", params={"cursor": cursor}, expect=200).json()
            seen += [event["id"] for event in page["events"]]
            cursor = page["next_cursor"]
            if was_done and not page["events"]:
                return seen

    def write(number):
        # Large and small batches overtake each other.
        mine = [customer.event() for _ in range(60 if number % 3 == 0 else 1)]
        service.publish(*mine, other.event())
        return [event["id"] for event in mine]

    with ThreadPoolExecutor(7) as pool:
        reader = pool.submit(follow)
        try:
            written = list(itertools.chain.from_iterable(pool.map(write, range(120))))
        finally:
            done.set()
    assert sorted(reader.result()) == sorted(written)


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))), ids=str)
def test_a_late_older_event_never_turns_a_document_back(service, customer, order):
    document, signer = new_id(), new_id()
    story = [
        customer.event(kind, {"document_id": document} | data, created_at=f"2026-06-01T10:0{minute}:00+02:00")
        for minute, (kind, data) in enumerate(
            [
                ("signer.activated", {"signer_id": signer}),
                ("signer.signed", {"signer_id": signer}),
                ("document.completed", {}),
            ]
        )
    ]
    for index in order:
        service.publish(story[index])
    assert customer.api.get(f"/documents/{document}").json() == {
        "id": document,
        "status": "signed",
        "failure_code": None,
        "mode": "live",
        "signers": [{"id": signer, "status": "signed"}],
        "updated_at": "2026-06-01T08:02:00.000000+00:00",
    }


def test_a_late_event_without_a_time_does_not_reopen_a_document(customer):
    data = {"document_id": new_id()}
    customer.publish(type="document.completed", data=data)
    customer.publish(type="signer.signed", data=data)
    document = customer.api.get(f"/documents/{data['document_id']}").json()
    assert (document["status"], document["signers"][0]["status"]) == ("signed", "signed")


def test_a_document_is_kept_to_its_account_mode_and_scope(service, customer):
    path = f"/documents/{(document := new_id())}"
    customer.publish(type="document.failed", data={"document_id": document})
    assert customer.key(scopes=["documents:read"]).get(path).json()["failure_code"] == "scan_failed"
    customer.key(scopes=["webhooks:manage"]).get(path, expect=403)
    customer.key("test").get(path, expect=404)
    service.customer().api.get(path, expect=404)
