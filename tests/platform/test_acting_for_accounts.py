"""The customer routes with the platform's key, and publishing with a result for each item."""

import json

import pytest

from tests.support.basics import new_id
from tests.support.service import Endpoint


def for_account(service, customer, created):
    endpoint = Endpoint(service.platform, created)
    endpoint.path = f"{customer.path}{endpoint.path}"
    return endpoint


def test_the_platform_sees_and_repairs_a_customers_endpoint(service, customer, endpoint, hook):
    hook.reply = 404
    published = customer.publish(3)
    endpoint.settled(3)
    theirs = for_account(service, customer, {"id": endpoint.id, "secret": None})
    assert (theirs.get(), theirs.deliveries()) == (endpoint.get(), endpoint.deliveries())
    hook.reply, hook.requests[:] = 200, []
    theirs.patch(enabled=True)
    assert theirs.post("recover") == {"count": 3}
    hook.wait(3)
    assert sorted(hook.event_ids) == sorted(published)
    assert service.platform.get(f"{customer.path}/events").json() == customer.api.get("/events").json()


def test_one_accounts_path_reaches_no_other_accounts_endpoint(service, endpoint):
    for account in (service.customer().id, "nobody", "@platform"):
        service.platform.get(f"/platform/accounts/{account}{endpoint.path}", expect=404)
    service.platform.get(f"/platform/operational-webhooks/{endpoint.id}", expect=404)


def test_on_the_free_plan_the_platform_reads_but_sends_nothing(service, customer, endpoint):
    customer.set_plan("free")
    theirs = for_account(service, customer, {"id": endpoint.id, "secret": None})
    assert theirs.get()["id"] == endpoint.id
    assert theirs.post("test", expect=403)["code"] == "plan_required"
    assert theirs.patch(enabled=False)["enabled"] is False


def test_the_list_of_accounts_pages_through_all_customers(service):
    made, seen, cursor = sorted(service.customer().id for _ in range(5)), [], None
    service.platform.get("/platform/operational-webhooks", expect=200)
    while cursor or not seen:
        page = service.platform.get("/platform/accounts", params={"limit": 2, "cursor": cursor}, expect=200).json()
        seen, cursor = seen + [account["id"] for account in page["accounts"]], page["next_cursor"]
    assert sorted(seen) == made
    assert len(service.run("account", "list").stdout.splitlines()) == 5


def test_with_partial_each_item_gets_its_own_result_and_the_good_ones_are_stored(service, customer):
    first, known = customer.event(), customer.event()
    service.publish(known)
    items = [
        first,
        customer.event(data={"status": "nonsense"}),
        known,
        known | {"data": customer.event()["data"]},
        customer.event(account_id="nobody"),
        "not an object",
        customer.event(created_at="2999-01-01T00:00:00Z"),
        first,
        last := customer.event(),
    ]
    results = service.platform.post("/platform/events", json={"events": items, "partial": True}, expect=202).json()
    assert [one["error"]["code"] if "error" in one else one for one in results["events"]] == [
        {"id": first["id"], "duplicate": False},
        "validation_error",
        {"id": known["id"], "duplicate": True},
        "conflict",
        *["validation_error"] * 3,
        {"id": first["id"], "duplicate": True},
        {"id": last["id"], "duplicate": False},
    ]
    assert all(
        f"events[{place}]" in one["error"]["detail"] for place, one in enumerate(results["events"]) if "error" in one
    )
    assert [one["id"] for one in customer.api.get("/events").json()["events"]] == [known["id"], first["id"], last["id"]]


@pytest.mark.real
def test_partial_gives_the_same_answers_on_a_connection_that_is_kept(service, customer):
    bad, headers = customer.event(account_id=f"nobody-{new_id()}"), {"Connection": "keep-alive"}
    for items in ([customer.event()], [customer.event(), bad], [bad], [{}], [customer.event()]):
        body = json.dumps({"partial": True, "events": items})
        results = service.platform.post("/platform/events", data=body, headers=headers, expect=202).json()["events"]
        assert ["error" in one for one in results] == [item in (bad, {}) for item in items]


def test_without_partial_one_bad_item_still_refuses_all(service, customer):
    for flag in ({}, {"partial": False}, {"partial": None}):
        body = {"events": [customer.event(), customer.event(type="nonsense")]} | flag
        service.platform.post("/platform/events", json=body, expect=422)
    assert customer.api.get("/events").json()["events"] == []
