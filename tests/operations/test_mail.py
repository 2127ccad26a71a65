import email
import smtplib
import ssl
from email.message import EmailMessage

import pytest
from aiosmtpd.smtp import AuthResult

from app.core.settings import load_settings
from app.mail import transport
from tests.support.receivers import tls_for
from tests.support.servers import Smtp


def send(**settings):
    message = EmailMessage()
    message["From"], message["To"], message["Subject"] = "a@example.ch", "b@example.ch", "Grüezi"
    transport.send(message, load_settings(**settings), "name")


@pytest.fixture
def start_smtp():
    started = []
    yield lambda **options: started.append(Smtp(**options)) or started[-1]
    for server in started:
        server.stop()


def test_without_a_server_mail_is_a_private_file_in_the_outbox(tmp_path):
    send(data_dir=tmp_path)
    file = tmp_path / "outbox" / "name.eml"
    assert email.message_from_bytes(file.read_bytes())["To"] == "b@example.ch"
    assert (file.stat().st_mode & 0o777, tmp_path.stat().st_mode & 0o777) == (0o600, 0o700)


def test_smtps_checks_the_certificate(start_smtp, authority, ca_file):
    server = start_smtp(ssl_context=tls_for(authority.issue_cert("127.0.0.1")))
    url = server.url.replace("smtp:", "smtps:")
    with pytest.raises(ssl.SSLCertVerificationError):
        send(smtp_url=url)
    send(smtp_url=url, extra_ca_file=ca_file)
    assert len(server.mails) == 1


def test_off_loopback_smtp_needs_starttls_before_it_signs_in(start_smtp, authority, ca_file, monkeypatch):
    monkeypatch.setattr(transport, "is_loopback", lambda _host: False)
    with pytest.raises(smtplib.SMTPNotSupportedError):
        send(smtp_url=start_smtp().url)
    server = start_smtp(
        tls_context=tls_for(authority.issue_cert("127.0.0.1")),
        auth_required=True,
        authenticator=lambda *given: AuthResult(success=given[-1].password == b"p@ss"),
    )
    send(smtp_url=server.url.replace("//", "//ratum:p%40ss@"), extra_ca_file=ca_file)
    assert len(server.mails) == 1
