import { createHmac, timingSafeEqual } from "node:crypto";

// body is a Buffer. Returns the event, or throws.
export function verify(body, header, secret) {
  const sent = /^t=(\d{1,12}),/.exec(header ?? "")?.[1];
  if (!sent || Math.abs(Date.now() / 1000 - sent) > 300) {
    throw new Error("missing or stale timestamp");
  }
  const mac = createHmac("sha256", secret)
    .update(`${sent}.`).update(body).digest();
  for (const v1 of header.matchAll(/v1=([0-9a-f]{64})/g)) {
    const given = Buffer.from(v1[1], "hex");
    if (secret && timingSafeEqual(mac, given)) {
      return JSON.parse(body);
    }
  }
  throw new Error("wrong signature");
}
