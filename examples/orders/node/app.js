// An orders API with a rate limit, an idempotent payment, a guarded export, a locked job and a chat.

import { setTimeout as sleep } from "node:timers/promises";
import express from "express";
import { Redis } from "ioredis";
import { RL, slide, slot } from "redis-rl";
import { answerErrors, idempotency, rateLimit } from "redis-rl/express";

const rl = new RL(new Redis(process.env.REDIS_URL ?? "redis://127.0.0.1:6379"), { whenDown: "allow" });

// These stand in for a database.
/** @type {{ id: number, user: string, cents: number }[]} */
const orders = [];
let report = { fence: 0, totalCents: 0 };

/**
 * A real API would take this from its authentication. A stranger has no name, and so cannot pay.
 * @param {express.Request} request
 */
const caller = (request) => request.get("x-user") ?? "";

class BadInput extends Error {}

/** @type {(name: string, value: unknown, least: number, most: number) => number} */
const whole = (name, value, least, most) => {
  if (typeof value === "number" && Number.isInteger(value) && value >= least && value <= most) return value;
  throw new BadInput(`${name} must be a whole number from ${least} to ${most}`);
};

const app = express();
app.use(
  rateLimit(rl, {
    rules: (/** @type {express.Request} */ request) => ({ [`rate:${caller(request)}`]: slide(10, "1m") }),
  }),
);
app.use(idempotency(rl, { caller }));
app.use(express.json());

app.post("/orders", (request, response) => {
  if (!request.get("idempotency-key")) throw new BadInput("Idempotency-Key is required");
  const cents = whole("cents", request.body?.cents, 1, Number.MAX_SAFE_INTEGER);
  orders.push({ id: orders.length + 1, user: caller(request), cents });
  response.status(201).json(orders.at(-1));
});

app.get("/export", async (request, response) => {
  const user = caller(request);
  const limit = whole("limit", Number(request.query.limit ?? 100), 1, 1e9);
  const offset = whole("offset", Number(request.query.offset ?? 0), 0, 1e9);
  const rows = () => orders.filter((order) => order.user === user).slice(offset, offset + limit);
  response.json(await rl.page(`export:${user}`, limit, offset, "1h", rows, { maxLimit: 500 }));
});

app.post("/report", async (_request, response) => {
  /** @param {import("redis-rl").Lock} lock */
  const write = async ({ fence, signal }) => {
    const totalCents = orders.reduce((sum, order) => sum + order.cents, 0);
    await sleep(2_000, undefined, { signal }); // A slow job.
    // In SQL: UPDATE report SET ... WHERE fence <= :fence
    if (report.fence <= fence) report = { fence, totalCents };
  };
  await rl.withLock("job:report", write, { wait: 0 });
  response.json({ total_cents: report.totalCents });
});

app.post("/chat", async (request, response) => {
  const maxTokens = whole("max_tokens", request.body?.max_tokens, 1, 1e9);
  const { seconds } = request.body;
  if (typeof seconds !== "number" || seconds < 0 || seconds > 60)
    throw new BadInput("seconds must be from 0 to 60");
  // The braces keep both keys on one node of a cluster.
  const [running, budget] = [`{chat:${caller(request)}}:running`, `{chat:${caller(request)}}:tokens`];
  const rules = { [running]: slot("30s", { permits: 2 }), [budget]: slide(1_000, "1m", { cost: maxTokens }) };
  const tokens = Math.floor(maxTokens / 2);
  await rl.withReservation(rules, async (reservation) => {
    await sleep(seconds * 1_000, undefined, { signal: reservation.signal }); // A model writes its answer.
    reservation.report(budget, tokens);
  });
  response.json({ tokens });
});

/** @type {express.ErrorRequestHandler} */
const answerBadInput = (error, _request, response, next) => {
  if (!(error instanceof BadInput) && error.type !== "entity.parse.failed") return next(error);
  return response.status(422).json({ detail: error.message });
};
app.use(answerErrors(), answerBadInput);

app.listen(Number(process.env.PORT ?? 8000), "127.0.0.1", (error) => {
  if (error) throw error;
});
