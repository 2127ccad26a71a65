"""The signed headers of a request: ours and those of Standard Webhooks."""

import hmac
import secrets
from base64 import b64encode
from collections.abc import Sequence
from typing import NamedTuple

SECRET_PREFIX = "ratum_whsec_"
USER_AGENT = "ratum-webhooks/1"


class Message(NamedTuple):
    delivery_id: str
    event_id: str
    event_type: str
    correlation_id: str | None
    body: str


def new_secret() -> str:
    return SECRET_PREFIX + secrets.token_hex(32)


def standard_webhooks_form(secret: str) -> str:
    """The same key as Standard Webhooks libraries expect it."""
    return "whsec_" + b64encode(secret.encode()).decode()


def signed_headers(message: Message, keys: Sequence[str], attempt: int, timestamp: int) -> dict[str, str]:
    content = f"{timestamp}.{message.body}".encode()
    standard_content = f"{message.event_id}.".encode() + content
    ours = ",".join(f"v1={hmac.digest(key.encode(), content, 'sha256').hex()}" for key in keys)
    standard = " ".join(
        f"v1,{b64encode(hmac.digest(key.encode(), standard_content, 'sha256')).decode()}" for key in keys
    )
    headers = {
        "User-Agent": USER_AGENT,
        "Content-Type": "application/json",
        "Ratum-Signature": f"t={timestamp},{ours}",
        "Ratum-Timestamp": str(timestamp),
        "Ratum-Event-Id": message.event_id,
        "Ratum-Event-Type": message.event_type,
        "Ratum-Delivery-Id": message.delivery_id,
        "Ratum-Attempt": str(attempt),
        "webhook-id": message.event_id,
        "webhook-timestamp": str(timestamp),
        "webhook-signature": standard,
    }
    if message.correlation_id:
        headers["Ratum-Correlation-Id"] = message.correlation_id
    return headers
