"""The platform's routes that concern no single account: events, the console, and restores."""

from flask import Response, current_app, g

from app import web
from app.accounts import console_passes
from app.actions import withdrawing
from app.api import gate, inputs, outputs
from app.api import platform_bodies as bodies
from app.api.express import Express
from app.core.errors import Refusal
from app.endpoints.models import Endpoint
from app.engine.models import Delivery
from app.events.intake import Receipt
from app.operations import pulse

blueprint = gate.platform_blueprint("platform", "Platform")


@blueprint.post("/platform/events", responses={202: bodies.Receipts})
def publish_events(body: bodies.EventBatch) -> Response:
    """Publish events

    All or none, unless `partial` is set. The 202 comes once the events and their deliveries are on disk.
    """
    express: Express = current_app.extensions["express"]
    return bodies.Receipts(events=list(map(_result, express.publish(body, g.platform_key_sha256)))).respond(202)


def _result(outcome: Receipt | Refusal) -> bodies.Receipt | bodies.RefusedEvent:
    if isinstance(outcome, Receipt):
        return bodies.Receipt.of(outcome)
    return bodies.RefusedEvent(
        error=bodies.Error(code=outcome.code, detail=outcome.detail.render(web.preferred_language()))
    )


@blueprint.delete("/platform/events/<id>", responses={200: bodies.Withdrawal})
def withdraw_event(path: inputs.ById) -> Response:
    """Withdraw an event

    What waits is not sent. It leaves the feed and the dead letters, and cannot be resent or replayed. Its once-only
    mark and its part in the subject's state are undone. Ask again to learn what became of requests in flight.
    """

    def places(found: list[tuple[Endpoint, Delivery]]) -> list[bodies.Place]:
        return [
            bodies.Place.of(one, endpoint_id=endpoint.id, url=one.last_url or endpoint.url, delivery_id=one.id)
            for endpoint, one in found
        ]

    done = withdrawing.withdraw(path.id)
    return bodies.Withdrawal.of(
        done, id=path.id, account_id=done.account.id, arrived=places(done.arrived), in_flight=places(done.in_flight)
    ).respond()


@blueprint.post("/platform/console-links", responses={201: bodies.Link})
def create_console_link(body: bodies.ConsoleLink) -> Response:
    """Make a link to the console

    It works once, within five minutes, and signs its holder in for 12 hours.
    """
    return bodies.Link.of(console_passes.issue(body.actor, body.role)).respond(201)


@blueprint.delete("/platform/console-sessions", responses={204: None})
def end_console_sessions(query: bodies.ActorQuery) -> Response:
    """End sign-ins to the console"""
    console_passes.revoke(query.name)
    return outputs.no_content()


@blueprint.get("/platform/restores", responses={200: bodies.RestoreList})
def list_restores() -> Response:
    """List the times that the database was restored

    Newest first. For each one that is new to you, send again all that you have sent since its `complete_until`:
    events, accounts, keys, withdrawals and erasures, in their order.
    """
    return bodies.RestoreList(restores=list(map(bodies.Restore.of, pulse.restores()))).respond()
