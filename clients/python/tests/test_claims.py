import asyncio
import functools
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis
import redis.asyncio
from helpers import async_rl
from servers import eventually

from redis_rl import RL, AsyncRL, LeaseLost, RateLimited, Refused, ResultNotKept, rules


def test_a_limit_takes_its_key_from_the_arguments(rl, server):
    @rl.limit("search:{user}:{scope}", "SLIDE 2 1h COST {cost}")
    def search(user, scope="all", *, cost=1):
        return user

    assert [search("a"), search(user="a"), search("a:b", "c", cost=2), search("a", "b:c", cost=2)] == [
        "a",
        "a",
        "a:b",
        "a",
    ]
    with pytest.raises(RateLimited) as refusal:
        search("a", "all")
    assert refusal.value.reply.remaining == 0
    assert server.run("EXISTS", "search:a:all") == 1
    with pytest.raises(ValueError, match="names 'usr'"):
        rl.limit("{usr}", "FIXED 1 1")(lambda user: user)("a")


async def test_either_client_decorates_async_functions(rl, server):
    async with async_rl(server) as native:
        for name, client in [("blocking", rl), ("native", native)]:
            runs = []

            @client.limit(lambda order, name=name: f"{name}:calls", "FIXED 5 1h")
            @client.idempotent(name + ":{order}", 60, wait=10)
            async def pay(order, runs=runs):
                runs.append(order)
                await asyncio.sleep(0)
                return {"paid": order}

            assert await asyncio.gather(*(pay(7) for _ in range(5))) == [{"paid": 7}] * 5
            assert runs == [7]
            with pytest.raises(RateLimited):
                await pay(8)
        with pytest.raises(TypeError, match="use RL"):
            native.limit("k", "FIXED 1 1")(print)


def test_an_idempotent_function_runs_until_it_succeeds_and_no_more(rl):
    outcomes = [None, KeyError()]

    @rl.idempotent("pay:{token}", 60, fingerprint="{cents}", release_on=KeyError)
    def pay(token, cents):
        with pytest.raises(Refused, match="busy"):
            pay(token, cents)
        if outcome := outcomes.pop():
            raise outcome

    with pytest.raises(KeyError):
        pay("t", 5)
    assert [pay("t", 5), pay("t", 5), outcomes] == [None, None, []]
    with pytest.raises(Refused, match="mismatch"):
        pay("t", 6)


@pytest.mark.parametrize(
    "value",
    [object(), "x" * 2_000, functools.reduce(lambda inner, _: [inner], range(20_000), [])],
    ids=["not JSON", "too large", "too deep"],
)
def test_a_result_that_cannot_be_kept_does_not_make_the_work_run_again(own_server, value):
    own_server.run("CONFIG SET", "rl.max-result-bytes", 1_000)
    work = RL(redis.Redis.from_url(own_server.url), when_down="refuse").idempotent("k", 60)(lambda: value)
    assert work() is value
    with pytest.raises(ResultNotKept):
        work()


@pytest.mark.parametrize("value", [{"id": 1}, True])
def test_a_result_of_the_wrong_type_is_recorded_as_none(rl, value):
    with rl.once("k", 60) as once:
        once.result = value
    assert once.recorded and rl.idem("k", 60).status == "done"


def test_slips_that_would_defeat_idempotency_are_refused(rl, server):
    async def work(token):
        pytest.fail("it ran")

    for token, error in [(None, ValueError), ("", ValueError), (object(), TypeError), ("t", TypeError)]:
        with pytest.raises(error):
            rl.idempotent("pay:{token}", 60)(lambda token: work(token))(token)
    with pytest.raises(ValueError, match="other calls would share it"):
        rl.idempotent(lambda token: token, 60)(lambda token: pytest.fail("it ran"))("")
    assert server.run("DBSIZE") == 0


@pytest.mark.parametrize("library", [redis, redis.asyncio])
async def test_waiting_duplicates_leave_the_worker_a_connection(server, library):
    client = library.Redis.from_url(server.url, max_connections=6)
    rl, runs = (RL if library is redis else AsyncRL)(client, when_down="refuse"), []

    @rl.idempotent("k", 60, lease=0.9, wait=60)
    async def pay():
        runs.append(1)
        await asyncio.sleep(1.5)
        return "paid"

    assert await asyncio.gather(*(pay() for _ in range(60))) == ["paid"] * 60
    assert runs == [1]


def test_slow_work_keeps_its_claim(rl):
    with ThreadPoolExecutor() as pool, rl.once("k", 60, lease=0.9) as once:
        assert pool.submit(rl.idem, "k", 60, owner="other", wait=1.5).result().status == "busy"
        once.result = b"paid"
    with rl.once("k", 60) as again:
        assert not again and again.result == b"paid"


def test_a_worker_hears_that_its_result_was_not_recorded(rl, server, caplog):
    with rl.once("k", 60) as once:
        server.run("DEL", "k")
    assert once.lost and not once.recorded and "done but not recorded" in caplog.text
    with pytest.raises(LeaseLost), rl.page("p", 1, 0, 60, max_limit=1, lease=0.6) as page:
        server.run("DEL", "p")
        eventually("it is lost", lambda: page.lost)


def test_a_page_whose_window_ends_meanwhile_is_no_error(rl):
    with rl.page("k", 10, 0, 0.3, max_limit=10, lease=0.3) as page:
        eventually("the window has ended", lambda: page.lost and rl.info("k") is None)
    assert rl.try_page("k", 10, 0, 60, max_limit=10)


def test_a_reservation_settles_what_was_reported_and_otherwise_stands(rl):
    limits = {"tokens": rules.fixed(1000, "1h", cost=400)}
    with pytest.raises(KeyError), rl.reserve(limits) as reservation:
        reservation.report("tokens", 300)
        reservation.report("misspelt", 1)
    with rl.reserve(limits) as reservation:
        assert reservation.reply.remaining == 300
    with pytest.raises(RateLimited), rl.reserve(limits):
        pytest.fail("it ran")
    assert rl.info("tokens")["used"] == 700


def test_a_page_whose_loss_only_the_commit_finds_is_reported(rl, server):
    with pytest.raises(LeaseLost), rl.page("p", 10, 0, 60, max_limit=10) as page:
        server.run("DEL", "p")
        assert rl.try_page("p", 10, 0, 60, max_limit=10, owner="rival")
    assert page.lost


def test_a_repeated_page_is_no_loss(rl):
    for _ in range(2):
        with rl.page("p", 10, 0, 60, max_limit=10, repeats=1) as page:
            pass
        assert not page.lost


@pytest.mark.parametrize(
    "key",
    [
        "a",
        "a{t}",
        "a{}b",
        "a{b",
        "a}b",
        "}{",
        "{}{t}",
        "{{t}}",
        "",
        "é}",
        b"a",
        b"a}",
        b"\xff",
        "a" * 200 + "{t}",
        "é" * 99,
    ],
)
def test_a_receipt_lands_in_its_keys_slot(cluster, key):
    with redis.RedisCluster.from_url(cluster[0].url) as client:
        with RL(client, when_down="refuse").reserve({key: rules.fixed(9, "1h", cost=5)}) as reservation:
            reservation.report(key, 2)
        assert client.get(key) == b"2"
