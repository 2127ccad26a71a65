"""The customer API, as the commands on a customer's laptop see it."""

from typing import Any
from urllib.parse import urlsplit

import requests

from app.core import server_urls
from app.core.errors import SetupError
from app.core.settings import is_loopback

_SECONDS = 15


class Away(SetupError):
    """It may pass."""


def http_url(option: str, typed: str) -> str:
    url = typed.strip() if "://" in typed else f"http://{typed.strip()}"
    try:
        if urlsplit(url).scheme in ("http", "https") and requests.Request("GET", url).prepare():
            return url
    except (ValueError, requests.RequestException):
        pass
    raise SetupError(f"{option}: this is not an http or https URL.")


class Remote:
    def __init__(self, server: str, api_key: str) -> None:
        self._server, self.api_key = http_url("--server", server).rstrip("/").removesuffix("/api/v1"), api_key.strip()
        self.name = server_urls.for_display(self._server)
        if urlsplit(self._server).scheme == "http" and not is_loopback(urlsplit(self._server).hostname):
            raise SetupError("--server: use https://, so that your API key does not travel in the clear.")
        if not (self.api_key.isascii() and self.api_key.isprintable()):
            raise SetupError("--api-key: this is not an API key.")

    def ask(self, method: str, route: str, fields: tuple[str, ...], **options: Any) -> list[Any]:
        """Those fields of the answer."""
        headers = {"Authorization": f"Bearer {self.api_key}", "Accept-Language": "en"}
        try:
            answer = requests.request(
                method, f"{self._server}/api/v1/{route}", headers=headers, timeout=_SECONDS, **options
            )
        except requests.exceptions.SSLError:
            raise SetupError(f"--server: the certificate of {self.name} cannot be verified.") from None
        except requests.RequestException:
            raise Away(f"{self.name} does not answer") from None
        if answer.status_code == 429 or answer.status_code >= 500:
            raise Away(f"{self.name} answers {answer.status_code}")
        try:
            page = answer.json()
            if not answer.ok:
                raise SetupError(page["detail"])
            return [page[name] for name in fields]
        except (ValueError, KeyError, TypeError):
            raise SetupError(f"--server: {self.name} is not a webhook service of ours.") from None
