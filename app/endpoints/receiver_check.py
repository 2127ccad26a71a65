"""The receiver check: does the customer's server accept a real request, and refuse a forged and a stale one?"""

import time
from typing import Literal, NamedTuple

import gevent

from app.core import clock, ids
from app.core.database import release_connection
from app.core.i18n import Text
from app.endpoints import credentials, service
from app.endpoints.models import Endpoint
from app.events import catalogue, payload
from app.outbound import signature
from app.outbound.explanations import explain
from app.outbound.outcome import Outcome, OwnFault

ProbeName = Literal["valid", "wrong_signature", "stale_timestamp"]

_STALE_SECONDS = 600

_ACCEPTED_WRONGLY: dict[ProbeName, Text] = {
    "wrong_signature": Text(
        "Your server accepted a forged request. Anyone who knows the URL can send it made-up events. "
        "Verify Ratum-Signature before you do anything else."
    ),
    "stale_timestamp": Text(
        "Your server accepted a request that was ten minutes old, so a recorded request can be replayed. "
        "Refuse timestamps that are more than five minutes off."
    ),
}
_HANDLED_WELL: dict[ProbeName, Text] = {
    "valid": Text("Your server accepted the correctly signed request."),
    "wrong_signature": Text("Your server refused the forged request."),
    "stale_timestamp": Text("Your server refused the request that was ten minutes old."),
}


class Probe(NamedTuple):
    name: ProbeName
    outcome: Outcome

    @property
    def accepted(self) -> bool:
        return self.outcome.code is None

    @property
    def passed(self) -> bool:
        if self.name == "valid":
            return self.accepted
        return self.outcome.status is not None and not self.accepted

    @property
    def finding(self) -> Text:
        if self.passed:
            return _HANDLED_WELL[self.name]
        if self.outcome.code is None:
            return _ACCEPTED_WRONGLY[self.name]
        why = explain(self.outcome.code, self.outcome.status, self.outcome.location)
        return Text("%(cause)s %(remedy)s", **why._asdict())


class Report(NamedTuple):
    probes: list[Probe]

    @property
    def passed(self) -> bool:
        return all(probe.passed for probe in self.probes)

    @property
    def summary(self) -> Text:
        if self.passed:
            return Text("Your server accepts real requests and refuses forged and stale ones.")
        if any(probe.accepted and not probe.passed for probe in self.probes):
            return Text("Your server accepts requests that it should refuse.")
        if not self.probes[0].passed:
            return Text("Your server did not accept the correct request, so its refusals prove nothing yet.")
        return Text("Your server did not answer every request.")


def run(endpoint: Endpoint) -> Report:
    """One attempt each, side by side. Nothing is stored, and the endpoint's health is untouched."""
    real, sender, now = credentials.of(endpoint), service.sender(), int(time.time())
    release_connection()

    def probe(name: ProbeName, keys: list[str], timestamp: int) -> Probe | OwnFault:
        event_id = ids.new_event_id()
        data = {"endpoint_id": endpoint.id}
        body = payload.serialise(event_id, catalogue.PING, clock.now(), endpoint.mode != "test", data)
        message = signature.Message(ids.new_uuid(), event_id, catalogue.PING, None, body)
        headers = signature.signed_headers(message, keys, 1, timestamp)
        try:
            return Probe(name, sender.send(endpoint.url, headers, body, real, keep_alive=False))
        except OwnFault as fault:
            return fault

    running = [
        gevent.spawn(probe, "valid", real.keys, now),
        gevent.spawn(probe, "wrong_signature", [signature.new_secret()], now),
        gevent.spawn(probe, "stale_timestamp", real.keys, now - _STALE_SECONDS),
    ]
    results = [greenlet.get() for greenlet in running]
    for result in results:
        if isinstance(result, OwnFault):
            raise result
    return Report(results)
