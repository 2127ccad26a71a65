from datetime import timedelta

from app.core import clock


def from_now(**span):
    return clock.iso(clock.now() + timedelta(**span))


def pem_of(certificate):
    chain = b"".join(part.bytes() for part in certificate.cert_chain_pems)
    return {"certificate": chain.decode(), "private_key": certificate.private_key_pem.bytes().decode()}


def refusal(endpoint, **changes):
    """The field and the message of a PATCH that changes nothing."""
    before = endpoint.get()
    first, *_others = endpoint.api.patch(endpoint.path, json=changes, expect=422).json()["errors"]
    assert endpoint.get() == before
    return first["field"], first["message"]


def by_event(endpoint):
    """Each event's newest delivery."""
    return {one["event_id"]: one for one in reversed(endpoint.deliveries())}
