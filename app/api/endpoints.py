"""Routes that manage endpoints."""

from typing import Any

from flask import Response

from app.api import gate, inputs, outputs
from app.core import rate_limits, web
from app.deliveries import erasure, stopping
from app.endpoints import receiver_check
from app.endpoints import service as endpoints
from app.endpoints.models import Endpoint

blueprint = gate.customer_blueprint("Endpoints")


def _draft(body: inputs.NewEndpoint | inputs.EndpointChanges, current: Endpoint | None = None) -> endpoints.Draft:
    return endpoints.draft(
        gate.actor(),
        url=body.url,
        events=body.events,
        description=body.description,
        mode=body.mode,
        headers=None if body.headers is None else body.headers.items(),
        current=current,
    )


def _describe(endpoint: Endpoint, **secret: Any) -> outputs.Endpoint:
    kind = outputs.EndpointWithSecret if secret else outputs.Endpoint
    return kind.of(endpoint, headers=endpoint.header_names, **secret)


@blueprint.post("/webhooks", responses={201: outputs.EndpointWithSecret})
def create_endpoint(body: inputs.NewEndpoint) -> Response:
    """Register an endpoint

    The answer holds the signing secret, this once. A fourth endpoint is a 409.
    """
    endpoint, secret = endpoints.create(gate.actor(), _draft(body))
    return _describe(endpoint, secret=secret).respond(201)


@blueprint.get("/webhooks", responses={200: outputs.EndpointList})
def list_endpoints() -> Response:
    """List the endpoints"""
    return outputs.EndpointList(endpoints=[_describe(one) for one in endpoints.list_all(gate.actor())]).respond()


@blueprint.get("/webhooks/<id>", responses={200: outputs.Endpoint})
def get_endpoint(path: inputs.ById) -> Response:
    """Get an endpoint"""
    return _describe(endpoints.get(gate.actor(), path.id)).respond()


@blueprint.patch("/webhooks/<id>", responses={200: outputs.Endpoint})
def update_endpoint(path: inputs.ById, body: inputs.EndpointChanges) -> Response:
    """Change, disable or re-enable an endpoint

    A field that is null or left out stays as it is. If the host or port changes, give the fixed headers again.
    """
    endpoint = endpoints.get(gate.actor(), path.id)
    stopping.update_endpoint(endpoint, _draft(body, endpoint), body.enabled)
    return _describe(endpoint).respond()


@blueprint.delete("/webhooks/<id>", responses={204: None})
def delete_endpoint(path: inputs.ById) -> Response:
    """Delete an endpoint

    Its log, dead letters and waiting retries go with it.
    """
    erasure.delete_endpoint(endpoints.get(gate.actor(), path.id))
    return outputs.no_content()


@blueprint.post("/webhooks/<id>/rotate-secret", responses={200: outputs.EndpointWithSecret})
def rotate_secret(path: inputs.ById, body: inputs.Rotation) -> Response:
    """Rotate the secret

    Without an overlap, only the new secret signs from now on, retries included.
    """
    endpoint = endpoints.get(gate.actor(), path.id)
    secret = endpoints.rotate_secret(endpoint, body.overlap_seconds or 0)
    return _describe(endpoint, secret=secret).respond()


@blueprint.post("/webhooks/<id>/check", responses={200: outputs.CheckResult})
def check_receiver(path: inputs.ById, body: inputs.Nothing) -> Response:
    """Check the receiver

    Sends a correct ping, one with a wrong signature and one that is ten minutes old, and waits up to
    15 seconds. A safe receiver accepts the first and refuses the others.
    """
    endpoint = endpoints.get(gate.actor(), path.id)
    rate_limits.spend(rate_limits.SENDS_PER_ACCOUNT, endpoint.account_pk)
    report, language = receiver_check.run(endpoint), web.preferred_language()
    probes = [
        outputs.Probe.of(
            probe,
            status=probe.outcome.status,
            error_code=probe.outcome.code,
            explanation=probe.finding.render(language),
        )
        for probe in report.probes
    ]
    return outputs.CheckResult(passed=report.passed, summary=report.summary.render(language), probes=probes).respond()
