"""Idempotency keys. The answer is stored in the transaction of its action: both happen, or neither."""

import re
from collections.abc import Callable
from datetime import datetime, timedelta

from sqlalchemy import ForeignKey, func, select
from sqlalchemy.orm import Mapped, mapped_column

from app.accounts.models import Account
from app.core import clock, ids
from app.core.database import Identifier, Model, db, on_postgresql, write
from app.core.errors import IdempotencyKeyInUse, IdempotencyKeyInvalid, IdempotencyKeyReused
from app.core.i18n import Text

_LIFETIME = timedelta(hours=24)


class StoredAnswer(Model):
    __tablename__ = "stored_answers"

    account_pk: Mapped[int] = mapped_column(ForeignKey("accounts.pk", ondelete="CASCADE"), primary_key=True)
    key: Mapped[str] = mapped_column(Identifier, primary_key=True)
    request_sha256: Mapped[str]
    body: Mapped[str]
    expires_at: Mapped[datetime] = mapped_column(index=True)


def once(account: Account, key: str, request: str, action: Callable[[], str]) -> tuple[str, bool]:
    """The answer, and whether it is a replay. A refusal is not stored, so it can be tried again."""
    if not re.fullmatch(r"[ -~]{1,255}", key):
        raise IdempotencyKeyInvalid(Text("Idempotency-Key must be 1 to 255 printable ASCII characters."))
    with write():
        # SQLite's one write lock makes a twin request wait for the answer instead.
        lock_number = int(ids.digest(f"{account.pk}:{key}")[:15], 16)
        if on_postgresql() and not db.session.scalar(select(func.pg_try_advisory_xact_lock(lock_number))):
            raise IdempotencyKeyInUse(Text("A request with this Idempotency-Key is still running."))
        stored = db.session.get(StoredAnswer, (account.pk, key))
        if stored and stored.expires_at > clock.now():
            if stored.request_sha256 != ids.digest(request):
                raise IdempotencyKeyReused(Text("This Idempotency-Key was used for another request."))
            return stored.body, True
        body = action()
        db.session.merge(
            StoredAnswer(
                account_pk=account.pk,
                key=key,
                request_sha256=ids.digest(request),
                body=body,
                expires_at=clock.now() + _LIFETIME,
            )
        )
    return body, False
