"""One turn of the delivery loop: a single transaction that records results and leases new sends."""

from collections.abc import Sequence

from app.core import clock
from app.core.database import write
from app.core.runtime import current_settings
from app.deliveries import lanes, leasing, recording
from app.deliveries.attempting import Result
from app.deliveries.tallies import Tally


def turn(results: Sequence[Result], room: leasing.Room) -> list[leasing.Lease]:
    with write():
        finished = {result.lease.lane.endpoint_pk for result in results}
        lanes.lock(finished)
        lanes.act_on_notes()
        held, tally = lanes.load(finished), Tally()
        recording.record(results, held, current_settings().retry_delays, tally)
        now = clock.now_micros()
        leases = leasing.lease_due(held, room, now, tally)
        lanes.save(held, now)
        tally.save()
    return leases
