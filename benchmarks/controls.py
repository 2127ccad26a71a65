"""What an endpoint's controls cost it, and everyone else."""

import itertools
import time
from datetime import UTC, datetime, timedelta

from benchmarks.rig import in_turns, median_of_rounds, percentile
from benchmarks.speed import BACKLOG, milliseconds_for_200_events
from tests.support.basics import new_id

SUBJECTS, EVENTS_EACH = 1000, 8


def _about(customer, documents):
    return (customer.event(data={"document_id": document}) for document in documents)


def ordered(rig, report):
    """The events of one subject are published one after another, which is the harder case."""

    def rate(customer):
        documents = [document for document in [new_id() for _ in range(SUBJECTS)] for _ in range(EVENTS_EACH)]
        customer.only_endpoint.patch(paused_until=(datetime.now(UTC) + timedelta(hours=1)).isoformat())
        site.publish_these(_about(customer, documents), len(documents), clients=1)
        before = len(site.nginx.arrivals())
        customer.only_endpoint.patch(paused_until=False)
        site.wait_for_arrivals(before + len(documents))
        return site.nginx.steady_rate(after=before)

    with rig.installation() as site:
        customers = site.customers(2, "ok")
        customers[1].only_endpoint.patch(ordered=True)
        with site.workers():
            unordered, in_order = in_turns(rate, customers)
        late = site.count("""(
            SELECT d.delivered_at, lead(d.last_attempt_at) OVER (PARTITION BY d.subject ORDER BY d.pk) AS next_began
            FROM deliveries d JOIN endpoints e ON e.pk = d.endpoint_pk WHERE e.ordered
        ) AS sent WHERE next_began < delivered_at""")
        assert not late, "an event went out before the one ahead of it had arrived"
    report.add(f"An ordered endpoint over {SUBJECTS:,} subjects", in_order, "/s")
    report.add(f"… against an unordered one ({unordered:,.0f}/s)", in_order / unordered, "×", ">=", 0.5)


def held_back(rig, report):
    """All three at once, and from the workers' start, when none of the long sequence has been blocked yet."""
    with rig.installation() as site:
        (healthy, paused, limited), (in_order,) = site.customers(3, "ok"), site.customers(1, "error")
        paused.only_endpoint.patch(paused_until=(datetime.now(UTC) + timedelta(hours=1)).isoformat())
        limited.only_endpoint.patch(rate_limit=5)
        in_order.only_endpoint.patch(ordered=True)
        site.publish([paused, limited], 2 * BACKLOG)
        site.publish_these(_about(in_order, itertools.repeat(new_id())), BACKLOG)
        with site.workers():
            first, started = site.probe(healthy, seconds=8), time.monotonic()
            while site.count("waiting WHERE stage = -2") < BACKLOG - 1:
                assert time.monotonic() - started < 120, "the long sequence was not blocked"
                time.sleep(1)
            settled = median_of_rounds(lambda: percentile(site.probe(healthy, seconds=4), 0.99))
            beside = milliseconds_for_200_events(site, healthy)
    with rig.installation() as site, site.workers():
        (healthy,) = site.customers(1, "ok")
        site.probe(healthy, seconds=2)
        alone = milliseconds_for_200_events(site, healthy)
    words = "100,000 wait behind each of a subject, a pause and a limit"
    report.add(f"Healthy while {words}: the worst from the first moment", max(first), "ms", "<=", 1000)
    report.add("… once settled, p99", settled, "ms", "<=", 50)
    report.add(f"… the time for 200 events ({alone:.0f} ms alone)", beside / alone, "×", "<=", 1.5)
