"""One attempt: check the address, send, and read a little of the answer, all by the clock."""

import time
from contextlib import suppress
from http.client import HTTPException
from typing import cast

import gevent

from app.core.settings import Settings
from app.outbound import urls
from app.outbound.adapter import IDLE_SECONDS, Connection, GuardedAdapter, Request, Route
from app.outbound.classify import classify
from app.outbound.dialer import Dialer
from app.outbound.guard import Guard
from app.outbound.masking import Credentials
from app.outbound.outcome import (
    CONNECT_SECONDS,
    TOTAL_SECONDS,
    AttemptFailed,
    Code,
    Outcome,
    OwnFault,
    code_for_status,
)
from app.outbound.response import Response

BODY_BYTES = 4096

_HEADER_CHARACTERS = 8192
_BODY_SECONDS = 2
_LATE_TIMER_SECONDS = 2


class Sender:
    def __init__(self, settings: Settings) -> None:
        self.guard = Guard(settings.allowed_destinations, settings.name_server)
        self._adapter = GuardedAdapter(Dialer(settings.extra_ca_file, settings.egress_proxy))
        self._connecting_since: dict[object, float] = {}

    def send(
        self,
        url: str,
        headers: dict[str, str],
        body: str,
        credentials: Credentials,
        *,
        keep_alive: bool = True,
    ) -> Outcome:
        """Raises OwnFault if the receiver is not to blame; any other failure is an outcome."""
        started = time.monotonic()
        target, content = urls.parse_stored(url), body.encode()
        wire_headers = {"Host": target.authority, "Content-Length": str(len(content))}
        wire_headers |= credentials.headers | headers
        connection, reusable = None, False
        try:
            connection = self._connect(target, started)
            with gevent.Timeout(
                max(started + TOTAL_SECONDS - time.monotonic(), 0), AttemptFailed(Code.RESPONSE_TIMEOUT)
            ):
                response = self._adapter.send(Request(connection, target.path, wire_headers, content), stream=True)
        except Exception as error:
            code = classify(error)
            allowed = CONNECT_SECONDS if code in (Code.DNS_FAILED, Code.CONNECT_TIMEOUT) else TOTAL_SECONDS
            if time.monotonic() - started > allowed + _LATE_TIMER_SECONDS:
                raise OwnFault("this process was stalled during the attempt") from None
            return Outcome(code)
        else:
            outcome, reusable = _read(cast(Response, response), started + TOTAL_SECONDS, credentials)
            return outcome
        finally:
            self._finish(connection, reusable and keep_alive)

    def _connect(self, target: urls.Target, started: float) -> Connection:
        self._connecting_since[gevent.getcurrent()] = started
        try:
            with gevent.Timeout(CONNECT_SECONDS, AttemptFailed(Code.DNS_FAILED)):
                addresses = self.guard.checked_addresses(target)
            connection = self._adapter.take(Route(target.host, target.port, addresses))
            if connection.sock is None:
                connection.open(started + CONNECT_SECONDS - time.monotonic())
            return connection
        finally:
            del self._connecting_since[gevent.getcurrent()]

    def connecting(self, begun_within: float) -> int:
        cutoff = time.monotonic() - begun_within
        return sum(since > cutoff for since in self._connecting_since.values())

    def idle_connections(self, url: str) -> int:
        return self._adapter.idle_by_host[urls.parse_stored(url).host]

    def _finish(self, connection: Connection | None, reusable: bool) -> None:
        if connection and reusable and connection.sock:
            self._adapter.give_back(connection)
        elif connection:
            connection.close()

    def close_stale_connections(self) -> None:
        self._adapter.close_idle(IDLE_SECONDS)

    def close(self) -> None:
        self._adapter.close_idle(0)
        self.guard.close()


def _read(response: Response, deadline: float, credentials: Credentials) -> tuple[Outcome, bool]:
    """The status has decided. The body is for the log only, and gets neither much time nor much room."""
    wanted = BODY_BYTES + credentials.longest
    body, complete = b"", False
    seconds = max(min(_BODY_SECONDS, deadline - time.monotonic()), 0.001)
    with suppress(HTTPException, OSError, ValueError, OverflowError), gevent.Timeout(seconds, False):
        while len(body) < wanted and not complete:
            chunk = response.read1(wanted - len(body))
            body += chunk
            complete = not chunk or response.length == 0
    response.close()
    headers, room = [], _HEADER_CHARACTERS
    for name, value in response.fields:
        if room > 0:
            headers.append(
                (credentials.as_log_text(name.encode(), 100), credentials.as_log_text(value.encode("latin-1"), room))
            )
            room -= len(name) + len(value)
    text = credentials.as_log_text(body, BODY_BYTES)
    return Outcome(code_for_status(response.status), response.status, headers, text), complete
