"""Run with: flask --app flask_receiver run --port 3000"""

import os

from flask import Flask, request
from verify import verify

app = Flask(__name__)
SECRET = os.environ["RATUM_WEBHOOK_SECRET"]


@app.post("/webhooks/ratum")
def receive() -> tuple[str, int]:
    try:
        event = verify(request.get_data(), request.headers.get("Ratum-Signature", ""), SECRET)
    except ValueError:
        return "invalid signature", 400
    # Store the event here, under a unique key on its id, and do the slow work later.
    print(event["type"], event["id"], flush=True)
    return "", 204
