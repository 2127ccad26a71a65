"""An endpoint at a glance."""

from datetime import date
from typing import Literal, NamedTuple

from app import endpoints
from app.dashboard import visitor
from app.endpoints.models import Endpoint
from app.engine.models import Delivery
from app.engine.tallies import Counts
from app.history import counts, dead_letters, log
from app.outbound.explanations import Explanation

Health = Literal["new", "working", "retrying", "failing", "disabled", "paused", "unpaid"]

# The tab's badge says "99+" from here on, so that no page has to count a huge list.
MOST_COUNTED = 100


class Card(NamedTuple):
    endpoint: Endpoint
    health: Health
    problem: Explanation | None
    last_delivery: Delivery | None
    days: dict[date, Counts]
    total: Counts
    has_dead_letters: bool


def of(endpoint: Endpoint) -> Card:
    newest = next(iter(log.page(visitor.actor(), [endpoint], log.Filters(), limit=1)[0]), None)
    health, problem = health_of(endpoint)
    days, total = counts.by_day(endpoint, visitor.zone())
    return Card(endpoint, health, problem, newest, days, total, bool(dead_letters.count_up_to(1, [endpoint])))


def health_of(endpoint: Endpoint) -> tuple[Health, Explanation | None]:
    """The problem is that of the latest attempt, whatever it was for and however the endpoint stands."""
    problem = endpoint.last_failure if endpoint.lane.last_error else None
    if not endpoint.account.is_paid:
        return "unpaid", None
    if not endpoint.enabled:
        return "disabled", problem
    if endpoint.pause_end:
        return "paused", None
    if not endpoint.lane.last_error:
        return "working" if endpoint.lane.last_attempt_at else "new", None
    return "retrying" if counts.has_waiting(endpoint) else "failing", problem


def tab_count() -> int:
    return dead_letters.count_up_to(MOST_COUNTED, endpoints.list_all(visitor.actor()))
