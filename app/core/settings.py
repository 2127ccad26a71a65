"""Settings from the environment or `.env`. docs/operations.md describes each one."""

import ipaddress
import os
import re
import ssl
from email.utils import parseaddr
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self
from urllib.parse import SplitResult, unquote, urlsplit

from cryptography.fernet import Fernet
from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, ValidationError, model_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict
from redis import ConnectionPool

from app.core.errors import SetupError


class HostPort(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class Destination(NamedTuple):
    """A hole in the address guard. Without a port, every port is let through."""

    network: ipaddress.IPv4Network | ipaddress.IPv6Network
    port: int | None


def is_loopback(host: str | None) -> bool:
    try:
        return ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return host == "localhost"


def _host_port(text: str) -> HostPort:
    match = re.fullmatch(r"(?:\[([0-9a-fA-F:.]+)\]|([\w.-]+)):(\d{1,5})", text)
    if not match or not 0 < int(match[3]) < 65536:
        raise ValueError(f"expected address:port, such as 127.0.0.1:8000, not {text!r}")
    return HostPort(match[1] or match[2], int(match[3]))


def _destination(text: str) -> Destination:
    if text.startswith("[") or text.count(":") == 1:
        host, port = _host_port(text)
        return Destination(ipaddress.ip_network(host), port)
    return Destination(ipaddress.ip_network(text), None)


def _name_server(text: str) -> HostPort:
    server = _host_port(text) if text.startswith("[") or text.count(":") == 1 else HostPort(text, 53)
    ipaddress.ip_address(server.host)
    return server


def _items(value: Any) -> Any:
    return [item.strip() for item in value.split(",") if item.strip()] if isinstance(value, str) else value


def _fernet_key(key: SecretStr) -> SecretStr:
    try:
        Fernet(key.get_secret_value())
    except ValueError:
        raise ValueError("each key is 32 bytes in base64; `openssl rand -base64 32` makes one") from None
    return key


def _url(text: str, *schemes: str, host_required: bool = True) -> SplitResult:
    try:
        parts = urlsplit(text)
        usable = parts.scheme in schemes and (parts.hostname or not host_required) and parts.port != 0
    except ValueError:
        usable = False
    if not usable:
        # The value is left out because it may hold a password.
        raise ValueError("expected a URL that starts with " + " or ".join(f"{name}://" for name in schemes))
    return parts


def _public_url(text: str) -> str:
    parts = _url(text, "https", "http")
    if parts.path.strip("/") or parts.query or parts.fragment or parts.username:
        raise ValueError("give scheme, host and port only, such as https://webhooks.example.ch")
    return f"{parts.scheme}://{parts.netloc.lower()}"


def _database_url(text: str) -> str:
    scheme = _url(text, "postgresql", "postgres", "postgresql+psycopg", "sqlite", host_required=False).scheme
    if scheme != "sqlite":
        return "postgresql+psycopg" + text[len(scheme) :]
    file = text.removeprefix("sqlite:///")
    if file in (text, "", ":memory:"):
        raise ValueError("SQLite needs a file, such as sqlite:////var/lib/ratum/ratum.sqlite3")
    return f"sqlite:///{Path(file).absolute()}"


def _redis_url(text: str) -> str:
    _url(text, "redis", "rediss", "unix", host_required=not text.startswith("unix:"))
    try:
        ConnectionPool.from_url(text).make_connection()
    except TypeError:
        raise ValueError("the URL has an option that Redis clients do not know") from None
    return text


def _smtp_url(text: str) -> str:
    if text != "outbox:" and not unquote(_url(text, "smtp", "smtps").netloc).isascii():
        raise ValueError("SMTP sign-in takes ASCII only; choose a user name and password without umlauts")
    return text


def _proxy_url(text: str) -> str:
    _url(text, "http")
    return text


def _mailbox(text: str) -> str:
    if "@" not in parseaddr(text)[1] or not text.isprintable():
        raise ValueError("expected a mail address, such as ratum <webhooks@example.ch>")
    return text


def _certificates(file: Path) -> Path:
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(file)
    except OSError:
        raise ValueError(f"{file} is not a readable file of PEM certificates") from None
    return file.absolute()


def _folder(path: Path) -> Path:
    return Path(os.path.expanduser(path)).absolute()  # noqa: PTH111 (pathlib raises on an unknown user)


def _core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


CommaSeparated = BeforeValidator(_items)
LowerCase = BeforeValidator(str.lower)


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="RATUM_",
        env_file=".env",
        env_file_encoding="utf-8-sig",
        env_ignore_empty=True,
        extra="ignore",
        str_strip_whitespace=True,
    )

    data_dir: Annotated[Path, AfterValidator(_folder)] = Path("data")
    bind: Annotated[str, AfterValidator(lambda text: str(_host_port(text)))] = "127.0.0.1:8000"
    public_url: Annotated[str, AfterValidator(_public_url)] | None = None
    database_url: Annotated[str, AfterValidator(_database_url)] | None = Field(None, repr=False)
    redis_url: Annotated[str, AfterValidator(_redis_url)] | None = Field(None, repr=False)
    secret_key: SecretStr | None = Field(None, min_length=32)
    encryption_keys: Annotated[list[Annotated[SecretStr, AfterValidator(_fernet_key)]], NoDecode, CommaSeparated] = []
    smtp_url: Annotated[str, AfterValidator(_smtp_url)] | None = Field(None, repr=False)
    mail_from: Annotated[str, AfterValidator(_mailbox)] | None = None
    allowed_destinations: Annotated[
        list[Annotated[Destination, BeforeValidator(_destination)]], NoDecode, CommaSeparated
    ] = []
    extra_ca_file: Annotated[Path, AfterValidator(_certificates)] | None = None
    retry_delays: Annotated[
        list[Annotated[float, Field(ge=0, le=7 * 86400)]], NoDecode, CommaSeparated, Field(max_length=50)
    ] = [60, 300, 1800, 7200, 18000, 28800, 28800]
    name_server: Annotated[HostPort, BeforeValidator(_name_server)] | None = None
    egress_proxy: Annotated[str, AfterValidator(_proxy_url)] | None = Field(None, repr=False)
    trusted_proxies: int = Field(0, ge=0, le=10)
    web_processes: int = Field(default_factory=_core_count, ge=1, le=256)
    worker_processes: int = Field(default_factory=_core_count, ge=1, le=256)
    log_level: Annotated[Literal["debug", "info", "warning", "error"], LowerCase] = "info"

    @property
    def address(self) -> HostPort:
        return _host_port(self.bind)

    @property
    def base_url(self) -> str:
        return self.public_url or f"http://{self.bind}"

    @property
    def uses_postgresql(self) -> bool:
        return (self.database_url or "").startswith("postgresql")

    @model_validator(mode="after")
    def _machines_share_their_keys(self) -> Self:
        if self.uses_postgresql and not (self.secret_key and self.encryption_keys):
            raise ValueError(
                "RATUM_SECRET_KEY and RATUM_ENCRYPTION_KEYS must both be set with PostgreSQL; "
                "`openssl rand -base64 32` makes a value for each"
            )
        return self

    def require_mail_route(self) -> None:
        """A public service whose warnings end up in a folder by accident would lose customers' trust."""
        if not self.smtp_url and not is_loopback(urlsplit(self.base_url).hostname):
            raise SetupError(
                f"RATUM_SMTP_URL must be set because {self.base_url} is public: "
                "smtp://…, smtps://…, or outbox: to write mail to files on purpose."
            )


def load_settings(**overrides: Any) -> Settings:
    try:
        return Settings(**overrides)
    except UnicodeDecodeError:
        raise SetupError(".env is not UTF-8 text; save it as UTF-8.") from None
    except ValidationError as error:
        problem = error.errors()[0]
        name = f"RATUM_{str(problem['loc'][0]).upper()}: " if problem["loc"] else ""
        raise SetupError(name + problem["msg"].removeprefix("Value error, ")) from None
