"""The body of a request. It is serialised once, and stored as sent."""

import json
from collections.abc import Mapping
from datetime import datetime

from pydantic_core import to_json

from app.core import clock


def serialise(event_id: str, event_type: str, created_at: datetime, livemode: bool, data: Mapping[str, str]) -> str:
    return to_json(
        {
            "id": event_id,
            "type": event_type,
            "created_at": clock.iso(created_at),
            "livemode": livemode,
            "data": data,
        }
    ).decode()


def as_new_event(body: str, event_id: str) -> str:
    """A copy of a copy still names the event that the platform published."""
    original = json.loads(body)
    return to_json(original | {"id": event_id, "redelivery_of": original.get("redelivery_of", original["id"])}).decode()
