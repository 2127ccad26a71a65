from datetime import datetime

from sqlalchemy import ForeignKey, true
from sqlalchemy.orm import Mapped, mapped_column

from app.core.encryption import SEALED
from app.storage.database import Model


class Mail(Model):
    """A mail that has not gone out yet. Its body may hold a sign-in link, so it is sealed."""

    __tablename__ = "mails"

    id: Mapped[str] = mapped_column(primary_key=True)
    account_pk: Mapped[int] = mapped_column(ForeignKey("accounts.pk", ondelete="CASCADE"), index=True)
    # Set if it is for an endpoint's alert address, and not for the account's owner.
    alert_pk: Mapped[int | None] = mapped_column(ForeignKey("alert_addresses.pk", ondelete="CASCADE"))
    recipient: Mapped[str]
    subject: Mapped[str]
    sealed_body: Mapped[str] = mapped_column(info=SEALED)
    created_at: Mapped[datetime]
    due_at: Mapped[datetime] = mapped_column(index=True)
    attempts: Mapped[int] = mapped_column(default=0)
    # It holds a single-use link, and so is for this recipient alone.
    has_link: Mapped[bool] = mapped_column(server_default=true())
    problem: Mapped[str | None]
    given_up_at: Mapped[datetime | None]
