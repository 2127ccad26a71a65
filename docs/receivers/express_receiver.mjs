// Run with: node express_receiver.mjs
import express from "express";
import { verify } from "./verify.mjs";

const app = express();

// express.raw keeps the bytes. Register this route before any app.use(express.json()).
app.post("/webhooks/ratum", express.raw({ type: "application/json" }), (request, response) => {
  let event;
  try {
    event = verify(request.body, request.get("Ratum-Signature"), process.env.RATUM_WEBHOOK_SECRET);
  } catch {
    return response.status(400).send("invalid signature");
  }
  // Store the event here, under a unique key on its id, and do the slow work later.
  console.log(event.type, event.id);
  response.sendStatus(204);
});

app.listen(process.env.PORT ?? 3000, "127.0.0.1");
