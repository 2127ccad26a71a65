"""Shorter ways than gevent's, for what happens once for each event."""

import select
from typing import Any

from gevent import monkey

# It never waits here, and gevent's own would go round the whole loop.
_poll = monkey.get_original("select", "poll")


def is_readable(descriptor: int) -> bool:
    (poller := _poll()).register(descriptor, select.POLLIN)
    return bool(poller.poll(0))


def send_all(sock: Any, data: bytes) -> None:
    """gevent's `sendall` first asks for the size of the socket's buffer."""
    if rest := data[sock.send(data) :]:
        sock.sendall(rest)
