// An Express middleware that asks `tidegate serve` about each request.
//
//   tidegate serve --config tidegate.yaml &
//   node express.js
const { setTimeout: sleep } = require("node:timers/promises");
const express = require("express");

function rateLimit(server, itemsOf) {
  return async (request, response, next) => {
    try {
      const answer = await fetch(`${server}/v1/acquire`, {
        method: "POST",
        headers: { "Content-Type": "application/json" },
        body: JSON.stringify({ items: itemsOf(request) }),
        signal: AbortSignal.timeout(5000),
      });
      const result = await answer.json();
      if (!answer.ok) throw new Error(result.detail);
      response.set(result.headers);
      if (!result.allowed) return response.status(result.status).end(result.body);
      if (result.delay > 0) await sleep(result.delay * 1000);
    } catch (error) {
      console.error(`tidegate: ${error.message}`);
      return response.sendStatus(503);
    }
    next();
  };
}

// Behind a proxy, set "trust proxy", or all clients will have the proxy's address.
const app = express();
app.use(
  rateLimit(process.env.TIDEGATE_URL ?? "http://127.0.0.1:8429", (request) => [
    { rule: "address", key: request.ip },
    { rule: "customer", key: request.get("X-Api-Key") ?? `ip:${request.ip}` },
  ]),
);
app.get("/", (request, response) => response.send("hello\n"));
app.listen(process.env.PORT ?? 3000, "127.0.0.1");
