import hmac
import json
import re
import time


def verify(body: bytes, header: str, secret: str) -> dict:
    """Return the event, or raise ValueError."""
    sent = re.match(r"t=([0-9]{1,12}),", header)
    if not sent or abs(time.time() - int(sent[1])) > 300:
        raise ValueError("missing or stale timestamp")
    signed = f"{sent[1]}.".encode() + body
    mac = hmac.digest(secret.encode(), signed, "sha256")
    for given in re.findall(r"v1=([0-9a-f]{64})", header):
        if secret and hmac.compare_digest(mac.hex(), given):
            return json.loads(body)
    raise ValueError("wrong signature")
