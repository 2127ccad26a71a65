"""The connection to Redis. Redis holds only what can be lost, so callers carry on without it."""

import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import structlog
from redis import Redis, RedisError
from redis.backoff import NoBackoff
from redis.retry import Retry

from app.core import ids
from app.core.runtime import current_settings, per_app
from app.core.settings import Settings

T = TypeVar("T")

_LONGEST_SOCKET_PATH = 100
_PAUSE_AFTER_FAILURE_SECONDS = 1.0

log = structlog.get_logger()


def fits_a_socket(path: Path) -> bool:
    return len(os.fsencode(path)) <= _LONGEST_SOCKET_PATH


def private_socket(settings: Settings) -> Path:
    """Where the Redis server of `serve` listens. The kernel limits the length of that path."""
    path = settings.data_dir / "redis.sock"
    if fits_a_socket(path):
        return path
    return Path(tempfile.gettempdir()) / f"ratum-{os.getuid()}-{ids.digest(str(path))[:16]}" / path.name


def connect(settings: Settings, timeout: float) -> Redis:
    # One immediate retry replaces a connection that went stale when Redis restarted.
    retry = Retry(NoBackoff(), 1)
    if settings.redis_url:
        return Redis.from_url(settings.redis_url, socket_timeout=timeout, socket_connect_timeout=timeout, retry=retry)
    return Redis(unix_socket_path=str(private_socket(settings)), socket_timeout=timeout, retry=retry)


class Link:
    def __init__(self, client: Redis) -> None:
        self.client = client
        self._failed_at: float | None = None

    def attempt(self, action: Callable[[Redis], T]) -> T | None:
        """Run `action`, or return None while Redis is away, without making each caller wait for it."""
        if self._failed_at and time.monotonic() - self._failed_at < _PAUSE_AFTER_FAILURE_SECONDS:
            return None
        try:
            result = action(self.client)
        except RedisError as error:
            if not self._failed_at:
                log.warning("redis_unavailable", error=type(error).__name__)
            self._failed_at = time.monotonic()
            return None
        self._failed_at = None
        return result


@per_app
def link() -> Link:
    return Link(connect(current_settings(), timeout=0.5))
