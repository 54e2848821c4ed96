import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { fixed, NotReplicated, RL, slot } from "redis-rl";
import { createSentinel } from "redis5";
import {
  ALL_KINDS,
  eventually,
  HOST,
  ignore,
  type Kind,
  open,
  rlOn,
  ROOT,
  type Server,
  startClient,
  startCluster,
  startSentinel,
  startServer,
} from "./servers.js";

const login = { username: "api", password: "secret" };
const manual = readFileSync(join(ROOT, "docs/operations.md"), "utf8");
/** The commands that make each of the manual's users. */
const USERS = [...manual.matchAll(/```text\n(ACL SETUSER api .*?)\n```/gs)].map((block) =>
  String(block[1])
    .split("\n")
    .map((line) => line.split(" ").slice(1)),
);

async function makeUser(nodes: Server[], commands: string[][]): Promise<void> {
  for (const node of nodes) {
    await node.run("ACL", "DELUSER", "api");
    for (const words of commands) await node.run("ACL", ...words);
    await node.run("FLUSHALL");
  }
}

async function useEverything(rl: RL, replicated: RL, key: string): Promise<void> {
  const replies = [await rl.fixed(`${key}:n`, 1, "1h"), await rl.fixed(`${key}:n`, 1, "1h")];
  assert.deepEqual(
    replies.map((reply) => reply.allowed),
    [true, false],
  );
  await rl.withLock(`${key}:lock`, ignore);
  assert.equal(await rl.once(`${key}:pay`, "1h", () => "paid"), "paid");
  await rl.page(`${key}:page`, 1, 0, "1h", ignore, { maxLimit: 1 });
  const rules = { [`${key}:slot`]: slot(), [`${key}:tokens`]: fixed(9, "1h") };
  await rl.withReservation(rules, (reservation) => reservation.report(`${key}:tokens`, 2));
  await assert.rejects(
    replicated.lock(`${key}:lock`),
    new NotReplicated("0 of 1 replicas confirmed the call in time"),
  );
}

for (const topology of [undefined, "sentinel", "cluster"] as const) {
  test(`ACL users on ${topology ?? "a server"}`, async (whole) => {
    const nodes = topology === "cluster" ? await startCluster(whole) : [await startServer(whole)];
    const first = nodes[0] as Server;
    const entry = topology === "sentinel" ? await startSentinel(whole, first) : first;
    const kinds = ALL_KINDS.filter((kind) => topology !== "sentinel" || kind !== "node-redis 5");
    const setup = {
      topology,
      login,
      database: topology === "cluster" ? undefined : 1,
      whenDown: "allow",
    } as const;
    const hasCategory = ((await first.run("ACL", "CAT")) as string[]).includes("rl");
    const users = USERS.filter((commands) => hasCategory || !commands.flat().includes("+@rl"));
    const user = users.at(-1) ?? [];

    assert.equal(USERS.length, 2);

    for (const [at, commands] of users.entries()) {
      await whole.test(`user ${at + 1} of the manual can do all that an application does`, async (t) => {
        await makeUser(nodes, commands);
        for (const kind of kinds) {
          const { client, ready } = startClient(t, kind, entry, setup);
          await ready;
          const [rl, replicated] = [
            rlOn(t, client, setup),
            rlOn(t, client, { replicas: 1, replicaTimeout: 1 }),
          ];
          for (const tag of ["{a}", "{b}"]) await useEverything(rl, replicated, `api:${tag}:${kind}`);
        }
      });
    }

    await whole.test("a password that has changed never lets a call pass", async (t) => {
      await makeUser(nodes, user);
      const all = await Promise.all(kinds.map((kind) => open(t, kind, entry, { ...setup, timeout: 500 })));
      for (const node of nodes) {
        // Otherwise node-redis would go on as the default user.
        await node.run("ACL", "SETUSER", "default", "resetpass", ">other");
        await node.run("ACL", "SETUSER", "api", "resetpass", ">changed");
        await node.run("CLIENT", "KILL", "USER", "api");
      }
      const assertDenied = async (rl: RL) => {
        const call = () => rl.fixed("api:k", 1, "1h");
        // Until the client has tried to log in again, there is only a broken connection.
        await eventually("the error names the password", () =>
          call().then(ignore, (error) => /WRONGPASS|NOAUTH/.test(error.message)),
        );
        for (let round = 0; round < 2; round++)
          await Promise.all([call(), call()].map((each) => assert.rejects(each, /WRONGPASS|NOAUTH/)));
      };
      await Promise.all(all.map(assertDenied));
    });

    await whole.test("nor does a wait pass whose new connection is denied", async (t) => {
      await makeUser(nodes, user);
      const all = await Promise.all(kinds.map((kind) => open(t, kind, entry, setup)));
      for (const rl of all) await rl.fixed("api:k", 1, "1h");
      for (const node of nodes) await node.run("ACL", "SETUSER", "api", "resetpass", ">changed");
      for (const rl of all) {
        const outcome = await rl
          .fixed("api:k", 1, "1h", { wait: 1 })
          .then((reply) => `allowed: ${reply.allowed}`, String);
        assert.match(outcome, /allowed: false|WRONGPASS|NOAUTH/);
      }
    });

    if (topology !== "cluster") return;
    await whole.test("a user who may not read the table of slots never passes", async (t) => {
      await makeUser(nodes, [...user, ["SETUSER", "api", "-cluster|slots"]]);
      const assertDenied = async (kind: Kind) => {
        const { client, ready } = startClient(t, kind, entry, setup);
        const rl = rlOn(t, client, { whenDown: "allow", timeout: 1_000 });
        // node-redis gives up, and ioredis keeps trying.
        if (kind.startsWith("node-redis")) await assert.rejects(ready);
        for (let round = 0; round < 2; round++)
          await assert.rejects(rl.fixed("api:k", 1, "1h"), /NOPERM/, kind);
      };
      await Promise.all(kinds.map(assertDenied));
    });
  });
}

test("a Sentinel client of node-redis 5, which hides a denied login, is turned down at the start", () => {
  const client = createSentinel({ name: "main", sentinelRootNodes: [{ host: HOST, port: 1 }] });
  assert.throws(() => new RL(client, { whenDown: "allow" }), /needs node-redis 6/);
});
