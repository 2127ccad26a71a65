"""Deleting an endpoint or an account. It is gone at once; its rows follow in batches."""

from sqlalchemy import delete, select

from app.accounts import service as accounts
from app.accounts.models import Account, Actor, DeletedAccount
from app.core.database import db, work_through, write
from app.deliveries import lanes, purge
from app.deliveries.models import Delivery, Erasure, HourlyCount
from app.endpoints import service as endpoints
from app.endpoints.models import Endpoint
from app.events import catalogue
from app.events.models import Activation, Document, Event


def delete_endpoint(endpoint: Endpoint) -> None:
    with write():
        accounts.lock(endpoint.account)
        endpoints.lock(endpoint)
        db.session.add(Erasure(endpoint_pk=endpoint.pk))
        db.session.execute(delete(Endpoint).where(Endpoint.pk == endpoint.pk))
    work_through(erase_next_batch)


def delete_account(account: Account) -> None:
    with write():
        accounts.lock(account)
        endpoint_pks = [endpoint.pk for endpoint in endpoints.list_all(Actor(account))]
        lanes.lock(endpoint_pks)
        db.session.add_all([Erasure(endpoint_pk=pk) for pk in endpoint_pks])
        db.session.add_all([Erasure(account_pk=account.pk), DeletedAccount(id=account.id)])
        db.session.execute(delete(Account).where(Account.pk == account.pk))
    work_through(erase_next_batch)


def erase_next_batch() -> bool:
    """The newest first, which is the one that a request is waiting for."""
    with write():
        newest = select(Erasure).order_by(Erasure.pk.desc()).limit(1)
        erasure = db.session.scalar(newest.with_for_update(skip_locked=True))
        if erasure is None:
            return False
        if erasure.endpoint_pk:
            its_log = Delivery.event_type.in_(catalogue.SENT_TYPES) & (Delivery.endpoint_pk == erasure.endpoint_pk)
            its_counts = HourlyCount.endpoint_pk == erasure.endpoint_pk
            more = purge.remove_deliveries(its_log) or purge.remove(HourlyCount, its_counts)
        else:
            tables = (Event, Document, Activation)
            more = any(purge.remove(table, table.account_pk == erasure.account_pk) for table in tables)
        if not more:
            db.session.delete(erasure)
    return True
