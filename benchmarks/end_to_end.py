"""As a platform really publishes: one event per request, while the workers run, mostly to a new connection."""

import itertools
import json
import statistics
import time
from contextlib import ExitStack

from benchmarks import clients, references
from benchmarks.rig import COMMAND, ROUNDS, Rig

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


def _singles(rig):
    """For each release, on connections that are kept, and each on a new one. They take turns, as the machine drifts."""
    with ExitStack() as stack:
        sites, rates = [stack.enter_context(rig.installation(COMMAND))], []
        if rig.other_command:
            sites.append(stack.enter_context(stack.enter_context(Rig(rig.database)).installation(rig.other_command)))
        for site in sites:
            stack.enter_context(site.workers())
        for path, warm_up, seconds in (("ok", 5, 4), ("close", 1, 1.5)):
            each = [(site, site.customers(ENDPOINTS, path)) for site in sites]
            rounds = [[_per_second(*one, length) for one in each] for length in (warm_up, *[seconds] * ROUNDS)]
            rates.append(list(map(statistics.median, zip(*rounds[1:], strict=True))))
    return zip(*rates, strict=True)


def singles(rig, report):
    with references.bare_flask() as port:
        body = itertools.repeat(b"{}")
        bare = statistics.median(clients.post_for(1, port, "none", body) for _ in range(ROUNDS))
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


def new_connections(rig, report):
    bare, rates = references.handshakes(rig), []
    with rig.installation() as site:
        customers = site.imported(HOSTS, "close")
        with site.workers():
            # Each worker process has sessions of its own, so only after a few rounds do most know most hosts.
            for _round in range(2 + ROUNDS):
                before = len(site.nginx.arrivals())
                site.publish(customers, HOSTS)
                site.wait_for_arrivals(before + HOSTS)
                rates.append(site.nginx.steady_rate(after=before))
    first, again = rates[0], statistics.median(rates[2:])
    report.add(f"First contact with {HOSTS:,} hosts", first, "/s")
    report.add(f"… against a bare loop of TLS connections ({bare:.0f}/s)", first / bare, "×", ">=", 0.8)
    report.add(f"… hosts seen before ({again:.0f}/s)", again / first, "×", ">=", 1.5)
