"""The route of the optional document state."""

from flask import Response

from app.accounts import scopes
from app.accounts.models import KeyMode
from app.api import gate, inputs
from app.api.outputs import Answer, Time, Uuid
from app.events import documents
from app.events.document_fields import DocumentStatus, SignerStatus

routes = gate.Routes("Documents", scopes.READ_DOCUMENTS)


class Signer(Answer):
    id: Uuid
    status: SignerStatus


class Document(Answer):
    id: Uuid
    status: DocumentStatus
    failure_code: str | None
    mode: KeyMode
    signers: list[Signer]
    updated_at: Time


@routes.add("GET", "/documents/<id>", responses={200: Document})
def get_document(path: inputs.ById) -> Response:
    """Get a document's status

    As its events told it. Needs the scope `documents:read`. Files and personal details stay with the platform.
    """
    document = documents.get(gate.actor(), path.id)
    signers = [{"id": signer, "status": status} for signer, status in documents.signer_statuses(document).items()]
    return Document.of(document, mode="live" if document.livemode else "test", signers=signers).respond()
