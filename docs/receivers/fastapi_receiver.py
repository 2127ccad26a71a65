"""Run with: uvicorn fastapi_receiver:app --port 3000"""

import os

from fastapi import FastAPI, HTTPException, Request
from verify import verify

app = FastAPI()
SECRET = os.environ["RATUM_WEBHOOK_SECRET"]


@app.post("/webhooks/ratum", status_code=204)
async def receive(request: Request) -> None:
    try:
        # No pydantic model as a parameter: the signature covers the bytes, not the parsed JSON.
        event = verify(await request.body(), request.headers.get("Ratum-Signature", ""), SECRET)
    except ValueError:
        raise HTTPException(400, "invalid signature") from None
    # Store the event here, under a unique key on its id, and do the slow work later.
    print(event["type"], event["id"], flush=True)
