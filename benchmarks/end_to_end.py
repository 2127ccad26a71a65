"""As a platform really publishes: one event per request, while the workers run, mostly to a new connection."""

import itertools
import json
import time
from contextlib import ExitStack, contextmanager
from functools import partial

from benchmarks import clients, references
from benchmarks.rig import COMMAND, ROUNDS, Rig, in_turns, median_of_rounds

ENDPOINTS, HOSTS = 200, 2000


def _bodies(customers):
    for customer in itertools.cycle(customers):
        yield json.dumps({"events": [customer.event("signer.signed")]}).encode()


def _per_second(site, customers, seconds):
    """From the first request to the last arrival."""
    before, started = len(site.nginx.arrivals()), time.time()
    count = clients.post_for(seconds, site.service.port, site.service.platform.token, _bodies(customers))
    site.filled(count)
    site.wait_for_arrivals(before + count)
    return count / (site.nginx.arrivals()[-1][0] - started)


@contextmanager
def _releases(rig):
    """An installation of this one, and one of the other if that was given."""
    with ExitStack() as stack:
        sites = [stack.enter_context(rig.installation(COMMAND))]
        if rig.other_command:
            sites.append(stack.enter_context(stack.enter_context(Rig(rig.database)).installation(rig.other_command)))
        yield sites


def _singles(rig):
    """For each release, on connections that are kept, and each on a new one."""
    rates = []
    with _releases(rig) as sites, ExitStack() as stack:
        for site in sites:
            stack.enter_context(site.workers())
        for path, warm_up, seconds in (("ok", 5, 4), ("close", 1, 1.5)):
            each = [partial(_per_second, site, site.customers(ENDPOINTS, path)) for site in sites]
            for measure in each:
                measure(warm_up)
            rates.append(in_turns(lambda measure, seconds=seconds: measure(seconds), each))
    return zip(*rates, strict=True)


def singles(rig, report):
    with references.bare_flask() as port:
        body = itertools.repeat(b"{}")
        bare = median_of_rounds(lambda: clients.post_for(1, port, "none", body))
    (warm, cold), *others = _singles(rig)
    report.add("Single events from 32 clients, publish to arrival", warm, "/s")
    report.add(f"… against a bare Flask route on the same server ({bare:,}/s)", warm / bare, "×")
    report.add("Single events, each on a new connection", cold, "/s")
    for other_warm, other_cold in others:
        on_sqlite = rig.database == "sqlite"
        target = 10 if on_sqlite else 16
        report.add(
            f"Single events against the other release ({other_warm:.0f}/s)", warm / other_warm, "×", ">=", target
        )
        report.add(
            f"… on new connections ({other_cold:.0f}/s)", cold / other_cold, "×", *((">=", 6) if on_sqlite else ())
        )


def warm_deliveries(rig, report):
    """The first half of each backlog opens the connections."""

    def rate(site):
        site.publish(customers[site], 20_000)
        with site.workers():
            site.wait_for_arrivals(20_000)
            return site.nginx.steady_rate(after=10_000)

    if rig.other_command:
        with _releases(rig) as sites:
            customers = {site: site.customers(ENDPOINTS, "ok") for site in sites}
            ours, theirs = in_turns(rate, sites)
        report.add(
            f"A backlog on open connections against the other release ({theirs:,.0f}/s)", ours / theirs, "×", ">=", 1
        )


def new_connections(rig, report):
    def one_event_each():
        before = len(site.nginx.arrivals())
        site.publish(customers, HOSTS)
        site.wait_for_arrivals(before + HOSTS)
        return site.nginx.steady_rate(after=before)

    def first_contact():
        customers[:] = site.imported(HOSTS, "close")
        return one_event_each()

    with rig.installation() as site, Rig(rig.database) as apart, site.workers():
        customers = []
        bare, first = in_turns(lambda measure: measure(), [partial(references.handshakes, apart), first_contact])
        # Each worker process has sessions of its own, so only after a few rounds do most know most hosts.
        one_event_each()
        again = median_of_rounds(one_event_each)
        how = site.nginx.handshakes(HOSTS * ROUNDS)
    report.add(f"First contact with {HOSTS:,} hosts", first, "/s")
    report.add(f"… against a bare loop of TLS connections ({bare:.0f}/s)", first / bare, "×", ">=", 0.8)
    report.add(f"… hosts seen before ({again:.0f}/s; {how})", again / first, "×", ">=", 1.5)
