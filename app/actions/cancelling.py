"""Ending a pending delivery for good."""

from app import audit, endpoints
from app.accounts.models import Actor
from app.core.errors import Conflict
from app.core.i18n import Text
from app.endpoints.models import Endpoint
from app.engine import fates, lanes
from app.engine.models import Waiting
from app.engine.tallies import Tally
from app.history import log
from app.outbound.outcome import Code
from app.storage.database import db, write


def cancel(actor: Actor, endpoint: Endpoint, delivery_id: str) -> bool:
    """False if it is in flight. That request cannot be called back, but it is the last."""
    with write():
        endpoints.lock(endpoint)
        delivery = log.get(actor, endpoint, delivery_id)
        if delivery.last_error == Code.CANCELLED:
            return True
        if delivery.status != "pending":
            raise Conflict(Text("This delivery has ended already. Only a pending one can be cancelled."))
        row = db.session.get_one(Waiting, delivery.pk, populate_existing=True)
        if not row.is_cancelled:
            audit.record(audit.Action.CANCELLED, endpoint.account_pk, endpoint.id, delivery_id=delivery.id)
        if row.lease is not None:
            row.is_cancelled = True
            return False
        fates.end([fates.Entry.of(delivery)], Code.CANCELLED, tally := Tally())
        lanes.reconsider(endpoint.pk)
        tally.save()
    return True
