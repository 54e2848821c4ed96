"""The Java library routes and reconnects by itself, where the others leave that to their client."""

import re
import signal
from contextlib import closing, suppress

import pytest
import redis
import servers
from programs import Library
from proxy import Proxy
from servers import ROOT, eventually
from stage import HOUR_MS, KEY, SECOND, replica_with_module, sentinel_group

LIMIT = {"key": KEY, "limit": 1_000_000, "window_ms": HOUR_MS}
LOCK = {"key": SECOND, "lease_ms": HOUR_MS, "wait_ms": HOUR_MS}
QUICK_FAILOVER = ["cluster-node-timeout 1000", "cluster-replica-validity-factor 0"]


def connect(stack, topology, port, **settings):
    program = Library("java-lettuce")
    stack.callback(program.kill)
    settings = {"when_down": "refuse", "timeout_ms": 2_000} | settings
    program.send("connect", topology=topology, port=port, **settings).value()
    return program.send


def cluster_with_replica(stack):
    nodes = stack.enter_context(servers.cluster(*QUICK_FAILOVER))
    replica = stack.enter_context(servers.cluster_node(*QUICK_FAILOVER))
    primary_id = nodes[2].run("CLUSTER", "MYID")
    for node in nodes:
        servers.meet(replica, node)
    eventually("all have met", lambda: replica.run("CLUSTER INFO")["cluster_state"] == "ok")
    replica.run("CLUSTER", "REPLICATE", primary_id)
    eventually("the replica is linked", lambda: replica.info("master_link_status") == "up")
    eventually("all know it", lambda: all(node.run("CLUSTER", "REPLICAS", primary_id) for node in nodes))
    return nodes[0], nodes[2], replica


def await_waiters(node, count):
    def are_waiting():
        # Sentinel closes the connections of a replica as it promotes it.
        with suppress(redis.ConnectionError):
            return node.info("rl_waiters") == count

    eventually(f"{count} calls wait", are_waiting)


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP], ids=["dies", "hangs"])
@pytest.mark.parametrize("topology", ["sentinel", "cluster"])
def test_a_holder_and_a_waiter_follow_a_failover_with_no_other_call(stack, topology, fault):
    entry, primary, replica = (sentinel_group if topology == "sentinel" else cluster_with_replica)(stack)
    port = entry.port
    send = connect(stack, topology, port, replicas=1, replica_timeout_ms=10_000)
    holder = send("lock", **LOCK | {"key": KEY, "lease_ms": 60_000}).started()
    primary.run("RL.LOCK", SECOND, "ann", "1h")
    eventually("the replica has the lock", lambda: replica.run("DBSIZE") == 2)
    waiter = connect(stack, topology, port)("lock", **LOCK)
    await_waiters(primary, 1)
    primary.process.send_signal(fault)
    await_waiters(replica, 1)
    replica.run("RL.RELEASE", SECOND, "ann")
    waiter.started().end().value()
    holder.end().value()
    eventually("both are released", lambda: replica.run("DBSIZE") == 0)


def test_calls_follow_a_slot_while_it_moves_under_the_acl_of_the_manual(stack):
    nodes = stack.enter_context(servers.cluster())
    source, target = nodes[2], nodes[0]
    manual = (ROOT / "docs/operations.md").read_text()
    lines = [line for line in re.findall(r"^ACL SETUSER api .*", manual, re.MULTILINE) if "@rl" not in line]
    for node in nodes:
        for line in [*lines, "ACL SETUSER api ~{t}* +cluster|nodes"]:
            node.run(*line.split())
    send = connect(stack, "cluster", nodes[1].port, user="api", password="secret")
    assert send("limit", **LIMIT).value()["allowed"]
    slot = source.run("CLUSTER", "KEYSLOT", KEY)
    source_id, target_id = (node.run("CLUSTER", "MYID") for node in (source, target))
    target.run("CLUSTER", "SETSLOT", slot, "IMPORTING", source_id)
    source.run("CLUSTER", "SETSLOT", slot, "MIGRATING", target_id)
    source.run("MIGRATE", "127.0.0.1", target.port, KEY, 0, 10_000)
    assert all(step.value()["allowed"] for step in [send("limit", **LIMIT) for _ in range(200)])
    holder = send("lock", **LOCK).started()
    waiter = send("lock", **LOCK)
    await_waiters(target, 1)
    for node in [target, source, nodes[1]]:
        node.run("CLUSTER", "SETSLOT", slot, "NODE", target_id)
    holder.end().value()
    waiter.started().end().value()
    assert send("limit", **LIMIT).value()["remaining"] == LIMIT["limit"] - 202


def test_a_changed_password_never_passes_and_a_lost_reply_is_not_resent(stack):
    server = stack.enter_context(servers.server("user app on >secret ~* +@all"))
    proxy = stack.enter_context(closing(Proxy(server.port)))
    send = connect(stack, "server", proxy.port, when_down="allow", user="app", password="secret")
    send("limit", **LIMIT).value()
    proxy.lose_reply_to("RL.FIXED")
    assert send("limit", **LIMIT).value()["unchecked"]
    assert send("limit", **LIMIT).value()["remaining"] == LIMIT["limit"] - 3
    server.run("ACL", "SETUSER", "app", "resetpass", ">other")
    server.run("CLIENT", "KILL", "USER", "app")
    eventually("it is denied", lambda: "error" in send("limit", **LIMIT).await_event("ended"))
    assert all("WRONGPASS" in send("limit", **LIMIT).fails("other") for _ in range(5))


def test_a_cut_wait_for_replicas_confirms_no_grant_and_has_a_commit_resent(stack):
    primary = stack.enter_context(servers.server())
    replica_with_module(stack, primary)
    proxy = stack.enter_context(closing(Proxy(primary.port)))
    send = connect(stack, "server", proxy.port, replicas=1, replica_timeout_ms=10_000)
    send("lock", key=KEY, lease_ms=HOUR_MS).started().end().value()
    proxy.lose_reply_to("\r\nWAIT\r\n")
    assert "replica" in send("lock", key=KEY, lease_ms=HOUR_MS).fails("unavailable")
    eventually("it is given back", lambda: not primary.run("EXISTS", KEY))

    claims = [send("once", key=f"pay:{n}", lease_ms=HOUR_MS) for n in range(200)]
    first, *others = [claim.started() for claim in claims]
    proxy.lose_reply_to("\r\nWAIT\r\n")
    assert first.end(result="paid").value() == "paid"
    assert primary.info("cmdstat_rl.commit")["calls"] > 2
    assert all(claim.value() == "paid" for claim in [claim.end(result="paid") for claim in others])
