import json
import time

import pytest

from app.endpoints import tokens as token_store
from tests.support.basics import wait_for
from tests.support.receivers import Gate, answer, signed_with, tls_for


@pytest.fixture
def endpoint(customer, hook, tokens):
    hook.reply = tokens.gateway
    return customer.endpoint(hook.url, oauth2=tokens.settings, headers={"X-Tenant": "for the receiver"})


@pytest.mark.parametrize("method", ["client_secret_basic", "client_secret_post"])
def test_a_request_carries_a_token_that_is_never_shown_stored_in_the_clear_or_logged(
    service, customer, endpoint, hook, tokens, method
):
    endpoint.patch(oauth2=tokens.settings | {"auth_method": method, "scope": "a  b", "audience": "https://api"})
    customer.publish()
    delivered = endpoint.settled()
    (attempt,), (asked,), (form,) = delivered["attempt_log"], tokens.hook.requests, tokens.forms
    assert delivered["status"] == "succeeded" and signed_with(hook.requests[0], endpoint.secret)
    assert (form["scope"], form["audience"], "client_secret" in form) == ("a b", "https://api", "post" in method)
    assert not asked.headers["X-Tenant"] and not asked.headers["Ratum-Signature"]
    assert attempt["request_headers"]["Authorization"] == attempt["response_body"] == "[hidden]"
    everything = service.dump() + service.log_file.read_text() + json.dumps([endpoint.get(), delivered])
    assert tokens.valid[:20] not in everything and tokens.SECRET[:6] not in everything


@pytest.mark.real
def test_it_is_fetched_once_however_many_sends_and_workers_wait(service, customer, endpoint, hook, tokens):
    service.sql(
        "UPDATE lanes SET slots = 32 WHERE endpoint_pk = (SELECT pk FROM endpoints WHERE id = :id)", id=endpoint.id
    )
    tokens.hook.reply = lambda asked: time.sleep(0.7) or tokens.answer(asked)
    for fetched in (1, 2):
        for _ in range(40):
            customer.publish()
        endpoint.settled(40 * fetched)
        assert len(tokens.issued) == fetched
        tokens.valid = None
    assert {(one["status"], one["attempts"]) for one in endpoint.deliveries()} == {("succeeded", 1)}


def test_it_is_kept_until_shortly_before_it_expires_or_the_settings_change(service, customer, endpoint, hook, tokens):
    for count, (seconds, fetched) in enumerate([(0, 1), (3500, 1), (45, 2), (0, 3)], 1):
        service.clock.advance(seconds)
        if fetched == 3:
            endpoint.patch(oauth2=tokens.settings | {"client_secret": None, "scope": "other"})
        customer.publish()
        assert endpoint.settled(count)["status"] == "succeeded"
        assert (len(tokens.issued), len(hook.requests)) == (fetched, count)


def test_a_401_gets_one_new_token_and_one_resend_within_the_attempt(customer, endpoint, hook, tokens):
    customer.publish()
    endpoint.settled()
    tokens.valid = None
    customer.publish()
    renewed = endpoint.settled(2)
    assert (renewed["status"], renewed["attempts"], len(hook.requests), len(tokens.issued)) == ("succeeded", 1, 3, 2)
    hook.reply = 401
    customer.publish()
    refused = endpoint.settled(3)
    assert (refused["last_error_code"], len(hook.requests), len(tokens.issued)) == ("oauth2_token_rejected", 5, 3)


def test_a_401_to_a_new_token_gets_no_resend(customer, endpoint, hook, tokens):
    hook.reply = 401
    customer.publish()
    assert endpoint.settled()["last_error_code"] == "oauth2_token_rejected" and len(hook.requests) == 1


def test_the_resend_keeps_to_the_rate_limit(customer, endpoint, hook, tokens):
    customer.publish()
    endpoint.settled()
    endpoint.patch(rate_limit=2)
    tokens.valid = None
    customer.publish()
    assert endpoint.settled(2)["status"] == "succeeded"
    assert hook.requests[2].arrived_at - hook.requests[1].arrived_at > 0.3


@pytest.mark.parametrize(
    ("reply", "code", "shown"),
    [
        (lambda asked: answer(400, asked.headers["Authorization"].encode()), "oauth2_refused", "Basic [hidden]"),
        (answer(503, b"busy"), "oauth2_server_error", "HTTP 503\n\nbusy"),
        (answer(302, headers=["Location: https://a.test"]), "oauth2_server_error", "HTTP 302"),
        (None, "oauth2_unreachable", "connection_closed"),
        (Gate(), "oauth2_timeout", "response_timeout"),
        *(
            (answer(200, body), "oauth2_invalid_response", "")
            for body in (
                b"<html>",
                b"[]",
                b'{"access_token": 7}',
                b'{"accessToken": "must not be logged"}',
                b'{"access_token": "a\\r\\nX-Injected: 1"}',
                b'{"access_token": "must not be logged", "token_type": "DPoP"}',
                b'{"access_token": "must not be logged", "expires_in": 1e999}',
            )
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_token_servers_failure_is_retried_and_explained_as_its_own(
    service, customer, endpoint, hook, tokens, monkeypatch, short_deadlines, reply, code, shown
):
    monkeypatch.setattr(token_store, "FETCH_SECONDS", 1 if code == "oauth2_timeout" else 8)
    tokens.hook.reply = reply
    customer.publish()
    failed = endpoint.attempted()
    (attempt,) = failed["attempt_log"]
    assert (failed["status"], failed["last_response_code"], attempt["error_code"]) == ("pending", None, code)
    assert "no OAuth2 token" in attempt["explanation"] and shown in attempt["response_body"]
    assert "must not" not in service.dump() and not hook.requests
    tokens.hook.reply = tokens.answer
    service.clock.advance(61)
    assert endpoint.settled()["status"] == "succeeded"


def test_a_wrong_secret_shows_what_the_token_server_said(customer, endpoint, tokens):
    endpoint.patch(oauth2=tokens.settings | {"client_secret": "another"})
    customer.publish()
    assert "invalid_client" in endpoint.attempted()["attempt_log"][0]["response_body"]


@pytest.mark.parametrize(
    "granted", [{}, {"expires_in": "3599", "token_type": "BearerToken"}, {"expires_in": 0}], ids=str
)
def test_answers_as_real_servers_give_them_are_taken(customer, endpoint, hook, tokens, granted):
    tokens.hook.reply, tokens.valid = answer(200, json.dumps({"access_token": "abcdef"} | granted).encode()), "abcdef"
    customer.publish()
    assert endpoint.settled()["status"] == "succeeded"


def test_the_token_url_passes_the_guard_each_time(customer, endpoint, tokens, receiver, dns):
    endpoint.patch(oauth2=tokens.settings | {"token_url": receiver.hook(host="moves.hooks.test").url})
    dns.records["moves.hooks.test"] = ["10.0.0.1"]
    customer.publish()
    failed = endpoint.attempted()
    assert (failed["status"], failed["last_error_code"]) == ("pending", "oauth2_address_refused")


def test_the_endpoints_authority_counts_for_the_token_server_too(make_local, start_receiver, bank, hook, tokens):
    private = start_receiver(tls_for(bank.issue_cert("*.hooks.test")))
    service = make_local(allowed_destinations="127.0.0.1/32")
    customer, hook.reply = service.customer(), tokens.gateway
    endpoint = customer.endpoint(hook.url, oauth2=tokens.settings | {"token_url": private.hook(tokens.answer).url})
    customer.publish()
    assert endpoint.attempted()["last_error_code"] == "oauth2_tls_failed"
    endpoint.patch(ca_certificate=bank.cert_pem.bytes().decode())
    service.clock.advance(61)
    assert endpoint.settled()["status"] == "succeeded"


def test_the_claim_of_a_killed_process_runs_out(service, customer, endpoint, hook, tokens):
    service.sql(
        "INSERT INTO tokens (endpoint_pk, claimed_until) SELECT pk, :then FROM endpoints",
        then=service.clock() + 500_000,
    )
    customer.publish()
    assert endpoint.settled()["status"] == "succeeded"
    wait_for(lambda: service.sql("SELECT claimed_until FROM tokens") == [(None,)])


def test_the_receiver_check_brings_a_token_and_takes_a_401_as_a_refusal(endpoint, hook, tokens):
    hook.reply = lambda asked: tokens.gateway(asked) if signed_with(asked, endpoint.secret) else 401
    assert endpoint.post("check", expect=200)["verdict"] == "passed"
    assert (len(hook.requests), len(tokens.issued)) == (4, 1)
