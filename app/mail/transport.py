"""Handing a mail to an SMTP server, or writing it to the outbox folder."""

import smtplib
import ssl
from email.message import EmailMessage
from urllib.parse import unquote, urlsplit

from app.core import data_folder
from app.core.settings import Settings, is_loopback

_TIMEOUT_SECONDS = 10


def send(message: EmailMessage, settings: Settings, file_name: str) -> None:
    if settings.smtp_url in (None, "outbox:"):
        folder = data_folder.ensure(settings) / "outbox"
        folder.mkdir(exist_ok=True)
        data_folder.write_private(folder / f"{file_name}.eml", message.as_bytes(), replace=True)
        return
    with _open(settings) as server:
        server.send_message(message)


def probe(settings: Settings) -> None:
    """Connect and sign in, without sending."""
    if settings.smtp_url not in (None, "outbox:"):
        with _open(settings) as server:
            server.noop()


def _open(settings: Settings) -> smtplib.SMTP:
    url = urlsplit(settings.smtp_url or "")
    host = url.hostname or ""
    tls = ssl.create_default_context()
    if settings.extra_ca_file:
        tls.load_verify_locations(settings.extra_ca_file)
    # Naming ourselves spares smtplib a reverse look-up that has no timeout.
    helo = urlsplit(settings.base_url).hostname
    server: smtplib.SMTP
    if url.scheme == "smtps":
        server = smtplib.SMTP_SSL(host, url.port or 465, helo, timeout=_TIMEOUT_SECONDS, context=tls)
    else:
        server = smtplib.SMTP(host, url.port or 587, helo, timeout=_TIMEOUT_SECONDS)
    try:
        if url.scheme == "smtp" and not is_loopback(host):
            server.starttls(context=tls)
        if url.username:
            server.login(unquote(url.username), unquote(url.password or ""))
    except BaseException:
        server.close()
        raise
    return server
