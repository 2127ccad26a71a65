"""An ordered, a limited and a paused endpoint, for the chaos run."""

import random
import time
from bisect import bisect_left
from collections import defaultdict
from datetime import UTC, datetime

from tests.support.basics import new_id

RATE = 5
EVENTS_PER_ROUND = 400


class Controlled:
    def __init__(self, service, receiver, flaky, nginx, paused_for):
        self._service, self._flaky, self._nginx = service, flaky, nginx
        self._ordered, self._limited, self._paused = (service.customer() for _ in range(3))
        self._ordered_hook, self._paused_hook = receiver.hook(flaky), receiver.hook(flaky)
        self._pause_ends, self._documents = time.time() + paused_for, [new_id() for _ in range(40)]
        self._ordered.endpoint(self._ordered_hook.url, ordered=True)
        self._limited.endpoint(nginx.url, rate_limit=RATE)
        until = datetime.fromtimestamp(self._pause_ends, UTC).isoformat()
        self._paused.endpoint(self._paused_hook.url, paused_until=until)
        self._published = defaultdict(set)

    def events(self, count):
        """For each of the three. Those of the ordered one come in runs about one document."""
        document = {"document_id": random.choice(self._documents)}
        events = []
        for customer, data in ((self._ordered, document), (self._limited, None), (self._paused, None)):
            events += [customer.event(data=data) for _ in range(count)]
            self._published[customer].update(event["id"] for event in events[-count:])
        return events

    def verdicts(self):
        limited = self._nginx.seen()
        times = sorted(float(at) for at, *_rest in limited)
        busiest = max(bisect_left(times, at + 1) - index for index, at in enumerate(times))
        arrived = self._flaky.accepted.keys() | {
            event_id for _at, status, event_id, _client in limited if status == "200"
        }
        published = set().union(*self._published.values())
        early = sum(request.arrived_at < self._pause_ends for request in self._paused_hook.requests)
        return {
            f"{len(published & arrived):,} of {len(published):,} events arrived under controls": published <= arrived,
            f"{(inversions := self._inversions())} inversions at the ordered endpoint": not inversions,
            # One more, because nginx too can be late in taking the time.
            f"at most {busiest} requests in any second under a limit of {RATE}": busiest <= RATE + 1,
            f"{early} requests during the pause": not early,
        }

    def _inversions(self):
        """Requests that came after one for a later event, or before all earlier events had been taken."""
        accepted_as = defaultdict(list)
        for subject, event_id in self._service.sql("SELECT subject, id FROM events ORDER BY pk"):
            accepted_as[subject].append(event_id)
        reached, inversions = defaultdict(int), 0
        for request in self._ordered_hook.requests:
            order = accepted_as[document := request.event["data"]["document_id"]]
            place = order.index(request.event["id"])
            taken_at = self._flaky.accepted.get(order[place - 1], [float("inf")])[0] if place else 0
            inversions += place < reached[document] or request.arrived_at < taken_at
            reached[document] = max(reached[document], place)
        return inversions
