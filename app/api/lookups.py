"""Routes that only read: the event feed, a document's state and the key in use."""

from flask import Response

from app.api import gate, inputs, outputs
from app.core import fields
from app.events import documents, feed

events_blueprint = gate.customer_blueprint("Events")
documents_blueprint = gate.customer_blueprint("Documents", "documents:read")
keys_blueprint = gate.customer_blueprint("Keys")


@events_blueprint.get("/events", responses={200: outputs.EventPage})
def list_events(query: inputs.FeedQuery) -> Response:
    """Follow the event feed

    The events of 30 days, oldest first. An empty page has a cursor too, and following it never skips an event.
    """
    since, _until = fields.period(query.since, None)
    events, cursor = feed.read(gate.actor(), query.cursor, since, query.limit)
    return outputs.EventPage(events=[event.payload for event in events], next_cursor=cursor).respond()


@documents_blueprint.get("/documents/<id>", responses={200: outputs.Document})
def get_document(path: inputs.ById) -> Response:
    """Get a document's status

    As its events told it. Needs the scope `documents:read`. Files and personal details stay with the platform.
    """
    document = documents.get(gate.actor(), path.id)
    signers = [{"id": signer, "status": status} for signer, status in documents.signer_statuses(document).items()]
    return outputs.Document.of(document, mode="live" if document.livemode else "test", signers=signers).respond()


@keys_blueprint.get("/api-keys/current", responses={200: outputs.CurrentKey})
def get_current_key() -> Response:
    """Describe the key in use"""
    key = gate.current_key()
    return outputs.CurrentKey(key=outputs.Key.of(key), user_email=key.account.email).respond()
