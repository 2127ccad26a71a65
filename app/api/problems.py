"""Errors as application/problem+json (RFC 9457)."""

import json
from http import HTTPStatus
from typing import Any, NoReturn

from flask import Response, request
from pydantic import BaseModel, Field, ValidationError

from app import web
from app.core import validation
from app.core.errors import Invalid, Refusal

MEDIA_TYPE = "application/problem+json"


class FieldError(BaseModel):
    field: str = Field(description="A path such as `events[2].data.status`.")
    message: str


class Problem(BaseModel):
    type: str
    title: str
    status: int
    code: str = Field(description="Stable: branch on this, not on `detail`.")
    detail: str = Field(description="In German, French, Italian or English, as `Accept-Language` prefers.")
    instance: str
    errors: list[FieldError] = Field([], description="With `validation_error` only.")


def documented(*statuses: int) -> dict[int, Any]:
    content = {MEDIA_TYPE: {"schema": {"$ref": f"#/components/schemas/{Problem.__name__}"}}}
    return {status: {"content": content} for status in statuses}


def respond(refusal: Refusal) -> Response:
    language = web.preferred_language()
    problem: dict[str, Any] = {
        "type": "about:blank",
        "title": HTTPStatus(refusal.status).phrase,
        "status": refusal.status,
        "code": refusal.code,
        "detail": refusal.detail.render(language),
        "instance": request.script_root + request.path,
    }
    if isinstance(refusal, Invalid):
        problem["errors"] = [
            {"field": field, "message": message.render(language)}
            for field, message in refusal.problems[: validation.MOST_LISTED]
        ]
    response = Response(json.dumps(problem), refusal.status, mimetype=MEDIA_TYPE)
    if refusal.status == HTTPStatus.UNAUTHORIZED:
        response.headers["WWW-Authenticate"] = "Bearer"
    return response


def refuse_invalid(error: ValidationError) -> NoReturn:
    raise validation.refusal(error, whole="body")
