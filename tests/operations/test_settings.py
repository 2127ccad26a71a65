import pytest

from app.core import data_folder
from app.core.errors import SetupError
from app.core.settings import load_settings


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("BIND", "8000"),
        ("BIND", "127.0.0.1:99999"),
        ("PUBLIC_URL", "webhooks.example.ch"),
        ("PUBLIC_URL", "https://example.ch/webhooks"),
        ("DATABASE_URL", "mysql://user:hunter2@db/ratum"),
        ("DATABASE_URL", "sqlite://"),
        ("REDIS_URL", "redis://:hunter2@cache:port"),
        ("SECRET_KEY", "hunter2"),
        ("ENCRYPTION_KEYS", "hunter2"),
        ("SMTP_URL", "user:hunter2@mail.example.ch"),
        ("SMTP_URL", "smtp://user:hunter2%C3%BC@mail.example.ch"),
        ("REDIS_URL", "redis://cache/0?colour=red"),
        ("MAIL_FROM", "ratum"),
        ("ALLOWED_DESTINATIONS", "10.1.0.0/16,intranet"),
        ("EXTRA_CA_FILE", "missing.pem"),
        ("RETRY_DELAYS", "60,5m"),
        ("RETRY_DELAYS", "-1"),
        ("NAME_SERVER", "dns.example.ch"),
        ("EGRESS_PROXY", "socks5://proxy"),
        ("TRUSTED_PROXIES", "yes"),
        ("WORKER_PROCESSES", "0"),
        ("LOG_LEVEL", "loud"),
    ],
)
def test_a_bad_value_is_named_and_no_password_is_repeated(monkeypatch, name, value):
    monkeypatch.setenv(f"RATUM_{name}", value)
    with pytest.raises(SetupError, match=f"^RATUM_{name}: ") as error:
        load_settings()
    assert "hunter2" not in str(error.value)


def test_a_dotenv_file_is_read_as_windows_saves_it(tmp_path, monkeypatch):
    lines = [
        'RATUM_BIND = "127.0.0.1:9000" ',
        "# note",
        "export RATUM_RETRY_DELAYS=1, 2,",
        "RATUM_SMTP_URL=",
        "OTHER=1",
    ]
    (tmp_path / ".env").write_text("\r\n".join(lines), encoding="utf-8-sig")
    monkeypatch.chdir(tmp_path)
    settings = load_settings()
    assert (settings.base_url, settings.retry_delays, settings.smtp_url) == ("http://127.0.0.1:9000", [1, 2], None)


def test_a_shared_folder_is_not_made_private(tmp_path):
    tmp_path.chmod(0o1777)
    with pytest.raises(SetupError, match="shared folder"):
        data_folder.ensure(load_settings(data_dir=tmp_path))


def test_postgresql_needs_both_keys():
    with pytest.raises(SetupError, match="RATUM_SECRET_KEY and RATUM_ENCRYPTION_KEYS"):
        load_settings(database_url="postgres://db/ratum", secret_key="s" * 32)


def test_a_public_service_must_say_where_its_mail_goes():
    with pytest.raises(SetupError, match="RATUM_SMTP_URL"):
        load_settings(public_url="https://webhooks.example.ch").require_mail_route()
    load_settings(public_url="https://webhooks.example.ch", smtp_url="outbox:").require_mail_route()
