"""The address guard: look the host up, and let it through only if every address is permitted."""

import socket
from collections.abc import Sequence
from functools import lru_cache, partial
from itertools import chain, zip_longest

import gevent
from gevent.resolver.ares import Resolver

from app.core.errors import UrlRejected
from app.core.i18n import Text
from app.core.settings import Destination, HostPort
from app.outbound import addresses
from app.outbound.outcome import CONNECT_SECONDS, AttemptFailed, Code
from app.outbound.urls import Target

# Without it, c-ares opens a socket towards each address to sort them, before the guard has seen them.
_ARES_AI_NOSORT = 1 << 7


class Guard:
    """Look-ups go through c-ares: a stuck one holds no thread, and answers are reused within their TTL."""

    def __init__(self, allowed: Sequence[Destination], name_server: HostPort | None = None) -> None:
        self._is_permitted = lru_cache(maxsize=4096)(partial(addresses.is_permitted, allowed=tuple(allowed)))
        server = (
            {"servers": [name_server.host], "udp_port": name_server.port, "tcp_port": name_server.port}
            if name_server
            else {}
        )
        self._resolver = Resolver(timeout=2, tries=2, **server)

    def checked_addresses(self, target: Target) -> tuple[str, ...]:
        """IPv4 and IPv6 alternate, so that one dead family cannot use up the time to connect."""
        found = self.look_up(target.host)
        if not all(self._is_permitted(address, target.port) for address in found):
            raise AttemptFailed(Code.ADDRESS_REFUSED)
        if len(found) == 1:
            return tuple(found)
        families = (sorted(address for address in found if (":" in address) == six) for six in (False, True))
        return tuple(filter(None, chain.from_iterable(zip_longest(*families))))

    def look_up(self, host: str) -> set[str]:
        if ":" in host or host.rpartition(".")[2].isdigit():
            return {host}
        try:
            records = self._resolver.getaddrinfo(host.encode(), None, 0, socket.SOCK_STREAM, 0, _ARES_AI_NOSORT)
        except socket.gaierror as error:
            # c-ares reports a lack of descriptors as a failed look-up. If that was it, this raises it.
            socket.socket().close()
            unknown = error.errno in (socket.EAI_NONAME, socket.EAI_NODATA)
            raise AttemptFailed(Code.DNS_NOT_FOUND if unknown else Code.DNS_FAILED) from None
        return {record[4][0] for record in records}

    def admit(self, target: Target) -> None:
        """The same check at registration, with words for whoever typed the URL."""
        try:
            with gevent.Timeout(CONNECT_SECONDS, AttemptFailed(Code.DNS_FAILED)):
                self.checked_addresses(target)
        except AttemptFailed as failure:
            raise UrlRejected(_REJECTIONS[failure.code]) from None

    def close(self) -> None:
        self._resolver.close()


_REJECTIONS = {
    Code.ADDRESS_REFUSED: Text(
        "The host points to a private or reserved address. Webhooks go to public addresses only."
    ),
    Code.DNS_NOT_FOUND: Text("The host name does not resolve: DNS has no address for it. Check the spelling."),
    Code.DNS_FAILED: Text("The host name does not resolve: its DNS servers gave no answer. Try again later."),
}
