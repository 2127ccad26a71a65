"""Mail is stored with the change that causes it, and waits in the table until it has been sent."""

import smtplib
from datetime import timedelta
from email.message import EmailMessage
from email.utils import format_datetime
from urllib.parse import urlsplit

import structlog
from sqlalchemy import delete, exists, select, update

from app.core import clock, encryption, ids
from app.core.database import db, write
from app.core.runtime import current_settings
from app.mail import transport
from app.mail.models import Mail

_LEASE = timedelta(seconds=60)
_PAUSE_AFTER_HANG = timedelta(seconds=30)
_LONGEST_PAUSE_SECONDS = 600

log = structlog.get_logger()


def queue(account_pk: int, recipient: str, subject: str, body: str) -> None:
    now = clock.now()
    with write():
        db.session.add(
            Mail(
                id=ids.new_uuid(),
                account_pk=account_pk,
                recipient=recipient,
                subject=subject,
                sealed_body=encryption.seal(body),
                created_at=now,
                due_at=now,
            )
        )


def any_due() -> bool:
    return bool(db.session.scalar(select(exists().where(Mail.due_at <= clock.now()))))


def send_next() -> bool:
    """Send the mail that has waited longest. False if there was none, or it did not go out."""
    with write():
        due = select(Mail).where(Mail.due_at <= clock.now()).order_by(Mail.due_at).limit(1)
        mail = db.session.scalar(due.with_for_update(skip_locked=True))
        if mail is None:
            return False
        mail.due_at = clock.now() + _LEASE
        mail.attempts += 1
    try:
        transport.send(_compose(mail), current_settings(), file_name=mail.id)
    except Exception as error:
        reply = getattr(error, "smtp_code", None)
        log.warning("mail_failed", mail_id=mail.id, error=type(error).__name__, smtp_code=reply)
        if not _mailbox_is_unknown(error):
            pause = timedelta(seconds=min(2 ** min(mail.attempts, 20), _LONGEST_PAUSE_SECONDS))
            postponed = Mail.id == mail.id
            if isinstance(error, TimeoutError | smtplib.SMTPServerDisconnected):
                # The server hangs. Each further mail would keep the other jobs waiting as long again.
                postponed, pause = postponed | (Mail.due_at <= clock.now()), max(pause, _PAUSE_AFTER_HANG)
            with write():
                db.session.execute(update(Mail).where(postponed).values(due_at=clock.now() + pause))
            return False
    else:
        log.info("mail_sent", mail_id=mail.id)
    with write():
        db.session.execute(delete(Mail).where(Mail.id == mail.id))
    return True


def _mailbox_is_unknown(error: Exception) -> bool:
    """Only enhanced status 5.1.1 is final: a plain 550 may be our own relay set up wrongly."""
    return isinstance(error, smtplib.SMTPRecipientsRefused) and all(
        reply.startswith(b"5.1.1") for _code, reply in error.recipients.values()
    )


def _compose(mail: Mail) -> EmailMessage:
    settings = current_settings()
    host = urlsplit(settings.base_url).hostname or ""
    domain = host if host[-1:].isalpha() and ":" not in host else "localhost"
    message = EmailMessage()
    message["From"] = settings.mail_from or f"ratum <webhooks@{domain}>"
    message["To"] = mail.recipient
    # The mail library decodes "=?…?=" in a header, line breaks and all.
    message["Subject"] = mail.subject.replace("=?", "= ?")
    message["Date"] = format_datetime(mail.created_at)
    message["Message-ID"] = f"<{mail.id}@{domain}>"
    message["Auto-Submitted"] = "auto-generated"
    # The default would be 8bit, which not every relay takes.
    message.set_content(encryption.unseal(mail.sealed_body), cte="quoted-printable")
    return message
