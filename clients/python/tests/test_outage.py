import gc
import weakref

import pytest
import redis
import redis.asyncio
import servers
from helpers import frozen, inside, result, soon, stop

from redis_rl import RL, AsyncRL, ModuleMissing, Unavailable, rules


def connect(server, when_down, **options):
    return RL(redis.Redis.from_url(server.url, **options), when_down=when_down)


OUTAGES = {
    "without replicas": lambda server: server.run("CONFIG SET", "min-replicas-to-write", 1),
    "demoted": lambda server: server.run("REPLICAOF", "127.0.0.1", server.port),
}


@pytest.mark.parametrize("outage", OUTAGES)
def test_limits_do_as_chosen_and_everything_else_refuses(own_server, outage):
    lenient, strict = connect(own_server, "allow"), connect(own_server, "refuse")
    OUTAGES[outage](own_server)
    reply = lenient.fixed("k", 0, 1)
    assert reply and reply.unchecked
    assert lenient.limit("k", "SLIDE 0 1")(lambda: "ran")() == "ran"
    with lenient.reserve({"k": rules.fixed(0, 1)}) as reservation:
        reservation.report("k", 1)
    with pytest.raises(Unavailable):
        strict.slide("k", 1, 1)
    for block in [lenient.lock("k"), lenient.once("k", 1), lenient.page("k", 1, 0, 1, max_limit=1)]:
        with pytest.raises(Unavailable), block:
            pytest.fail("it ran")


@pytest.mark.parametrize("library", [redis, redis.asyncio])
async def test_a_cluster_that_is_down_is_an_outage(library):
    with servers.cluster() as nodes:
        rl = (RL if library is redis else AsyncRL)(
            library.RedisCluster.from_url(nodes[0].url), when_down="allow"
        )
        assert not await result(rl.fixed("k", 0, 1))
        with pytest.raises(redis.exceptions.RedisClusterException, match="same key slot"):
            await result(rl.all({"a": rules.fixed(1, 1), "b": rules.fixed(1, 1)}))
        for node in nodes:
            stop(node)
        assert (await result(rl.fixed("k", 0, 1))).unchecked


@pytest.mark.parametrize("library", [redis, redis.asyncio])
@pytest.mark.parametrize("client_class", ["Redis", "RedisCluster"])
async def test_a_server_without_the_module_says_how_to_load_it(library, client_class):
    with servers.server(
        "cluster-enabled yes",
        f"cluster-port {servers.free_port()}",
        "cluster-announce-ip 127.0.0.1",
        module=None,
    ) as server:
        server.run("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
        client = getattr(library, client_class).from_url(server.url)
        rl = (RL if library is redis else AsyncRL)(client, when_down="allow")
        with pytest.raises(ModuleMissing, match=r"RL\.FIXED.*loadmodule /path/to/libredis_rl\.so"):
            await result(rl.fixed("k", 1, 1))


def test_a_claim_that_was_granted_after_its_call_timed_out_is_released(own_server):
    rl = connect(own_server, "refuse", socket_timeout=0.2)
    with rl.lock("first"):
        pass
    with frozen(own_server), pytest.raises(Unavailable), rl.once("k", "1h"):
        pytest.fail("it ran")
    servers.eventually("the claim is granted", lambda: own_server.info("rl_idem_new") == 1)
    servers.eventually("it is released", lambda: own_server.run("EXISTS", "k") == 0)


def test_finished_work_is_returned_though_it_cannot_be_recorded(own_server, caplog):
    @connect(own_server, "refuse").idempotent("k", 60, lease=0.5)
    def pay():
        stop(own_server)
        return "paid"

    assert pay() == "paid"
    assert "done but not recorded" in caplog.text


@pytest.mark.parametrize("library", [redis, redis.asyncio])
async def test_an_uncovered_slot_is_an_outage_that_a_lease_outlasts(library):
    with servers.cluster() as nodes:
        client = library.RedisCluster.from_url(nodes[0].url)
        rl = (RL if library is redis else AsyncRL)(client, when_down="allow")
        slot = nodes[0].run("CLUSTER", "KEYSLOT", "b")

        def renewals(outcome):
            return (nodes[0].info("cmdstat_rl.extend") or {}).get(outcome, 0)

        async with inside(library, rl.lock("b", lease=9)) as lock:
            for node in nodes:
                node.run("CLUSTER", "DELSLOTS", slot)
            await soon("a renewal is refused", lambda: renewals("rejected_calls"))
            assert (await result(rl.fixed("{b}rate", 0, 1))).unchecked
            nodes[0].run("CLUSTER", "ADDSLOTS", slot)
            await soon("the lease is renewed", lambda: renewals("calls") or lock.lost)
            assert not lock.lost


def test_a_pool_is_freed_after_an_outage(own_server):
    client = redis.Redis.from_url(own_server.url)
    pool = weakref.ref(client.connection_pool)
    stop(own_server)
    with pytest.raises(Unavailable):
        RL(client, when_down="refuse").fixed("k", 1, 1)
    del client
    gc.collect()
    assert pool() is None
