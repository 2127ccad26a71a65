"""Opening a TLS connection to one of the addresses that the guard just checked, directly or by proxy."""

import errno
import ssl
import time
from base64 import b64encode
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import certifi
import gevent.ssl
from gevent import socket

from app.core.settings import HostPort
from app.outbound.outcome import OwnFault
from app.outbound.response import Response


class Dialer:
    def __init__(self, extra_ca_file: Path | None, proxy_url: str | None) -> None:
        # One context for all connections: loading the roots costs as much as fifty requests.
        self._tls = gevent.ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._tls.load_verify_locations(certifi.where())
        if extra_ca_file:
            self._tls.load_verify_locations(extra_ca_file)
        self._tls.set_alpn_protocols(["http/1.1"])
        self._proxy = urlsplit(proxy_url) if proxy_url else None

    def connect(self, host: str, port: int, addresses: Sequence[str], seconds: float) -> Any:
        deadline, errors = time.monotonic() + seconds, list[OSError]()
        for index, address in enumerate(addresses):
            others = len(addresses) - index - 1
            # An address that swallows packets, or stalls in the handshake, leaves time for the others.
            reach_by = time.monotonic() + _seconds_until(deadline) / min(others + 1, 3)
            try:
                return self._secure(host, HostPort(address, port), reach_by, deadline - min(others, 1))
            except OSError as error:
                errors.append(error)
        # A bad certificate says more than a second address that is out of reach.
        raise next((error for error in errors if isinstance(error, ssl.SSLError)), errors[0])

    def _secure(self, host: str, address: HostPort, reach_by: float, finish_by: float) -> Any:
        sock = self._reach_proxy(_seconds_until(reach_by)) if self._proxy else _new_socket(address)
        try:
            with gevent.Timeout(_seconds_until(reach_by), TimeoutError):
                if self._proxy:
                    self._tunnel(sock, address)
                else:
                    sock.connect(address)
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            sock = self._tls.wrap_socket(sock, server_hostname=host, do_handshake_on_connect=False)
            with gevent.Timeout(_seconds_until(max(reach_by, finish_by)), TimeoutError):
                sock.do_handshake()
        except BaseException:
            sock.close()
            raise
        return sock

    def _reach_proxy(self, seconds: float) -> Any:
        assert self._proxy
        try:
            with gevent.Timeout(seconds, TimeoutError):
                return socket.create_connection((self._proxy.hostname, self._proxy.port or 80))
        except OSError:
            raise OwnFault("the egress proxy is unreachable") from None

    def _tunnel(self, sock: Any, address: HostPort) -> None:
        """The proxy is given the checked address, never the name, which it might resolve differently."""
        assert self._proxy
        lines = [f"CONNECT {address} HTTP/1.1", f"Host: {address}"]
        if self._proxy.username:
            credentials = f"{unquote(self._proxy.username)}:{unquote(self._proxy.password or '')}"
            lines.append(f"Proxy-Authorization: Basic {b64encode(credentials.encode()).decode()}")
        sock.sendall("\r\n".join([*lines, "", ""]).encode())
        with Response(sock) as answer:
            answer.begin()
        if answer.status in (401, 403, 405, 407):
            raise OwnFault(f"the egress proxy answered {answer.status}")
        if answer.status != 200:
            raise OSError(errno.EHOSTUNREACH, "the proxy could not connect")


def _seconds_until(moment: float) -> float:
    return max(moment - time.monotonic(), 0.001)


def _new_socket(address: HostPort) -> Any:
    return socket.socket(socket.AF_INET6 if ":" in address.host else socket.AF_INET)
