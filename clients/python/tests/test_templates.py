"""Keys, fingerprints and rules that decorators fill in from arguments."""

import enum
import os
import subprocess
import sys
import uuid
from collections import OrderedDict, defaultdict, deque, namedtuple
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from pathlib import PurePosixPath
from types import SimpleNamespace
from urllib.parse import quote

import pydantic
import pytest
import redis
from servers import ROOT
from starlette.datastructures import QueryParams

from redis_rl import RateLimited

AB, BA = {"a": 1, "b": 2}, {"b": 2, "a": 1}
NOON = datetime(2030, 1, 1, 12, tzinfo=timezone.utc)
Pair = namedtuple("Pair", "left right")
Colour = enum.Enum("Colour", "RED")


@dataclass
class Order:
    body: object
    trace: object = field(default=None, compare=False)


@dataclass
class Cart:
    items: list


class Payment(pydantic.BaseModel, extra="allow"):
    body: object


class Printed:
    def __init__(self, shown):
        self.shown = shown

    def __repr__(self):
        return f"<{self.shown}>"


@dataclass
class OrderId:
    number: int

    def __str__(self):
        return f"order-{self.number}"


def runs_for(rl, template, values):
    """How often a function runs when the template is its key and its fingerprint."""
    runs = []
    work = rl.idempotent(f"o:{template}", 60, fingerprint=template)(lambda body: runs.append(body))
    for value in values:
        work(value)
    return len(runs)


@pytest.mark.parametrize("template", ["{body}", "{body!r}", "{body!s}", "{body!a}"])
@pytest.mark.parametrize(
    "equal_values",
    [
        [AB, BA, OrderedDict(BA), defaultdict(int, BA)],
        [[{"x": (AB,)}], [{"x": (BA,)}]],
        [{0, 8}, {8, 0}, frozenset([8, 0])],
        [{1: 0, "1": 0, None: 0}, {None: 0, "1": 0, 1: 0}],
        [[1], [1.0], [True], [Decimal("1.00")], [Fraction(1)]],
        [[0.5, 0.0], [Decimal("0.50"), -0.0]],
        [[Decimal("9.9")], [Decimal("9.90")]],
        [b"x", bytearray(b"x"), memoryview(b"x")],
        [(1, 2), Pair(1, 2)],
        [deque([AB]), deque([BA])],
        [NOON, NOON.astimezone(timezone(timedelta(hours=8)))],
        [Order(AB, trace=object()), Order(BA, trace=object())],
        [Payment(body=AB, **AB), Payment(body=BA, **BA)],
        [SimpleNamespace(**AB), SimpleNamespace(**BA)],
    ],
    ids=lambda values: type(values[-1]).__name__,
)
def test_equal_values_run_once(rl, template, equal_values):
    assert runs_for(rl, template, equal_values) == 1


def test_different_values_each_run(rl):
    values = [[1], ["1"], (1,), {1}, {1: 1}, [[1]], [], {}, set(), (), [b"1"], [None], ["a', 'b"], ["a", "b"]]
    values += [[0.1], [Decimal("0.1")], [float("inf")], [2**53 + 1], [2.0**53], Order(1), Cart(1)]
    values += [QueryParams("a=1&a=3"), QueryParams("a=2&a=3")]
    assert runs_for(rl, "{body}", values) == len(values)


@pytest.mark.parametrize("template", ["{body}", "{body!r}"])
def test_a_value_without_a_stable_text_is_a_type_error(rl, server, template):
    endless = []
    endless.append(endless)
    for value in [
        [object()],
        {"a": {"b": (object(),)}},
        Order(object()),
        lambda: 0,
        iter([1]),
        AB.values(),
        Printed(AB),
        [Printed(object())],
        [Decimal("1e999999999")],
        endless,
    ]:
        with pytest.raises(TypeError):
            runs_for(rl, template, [value])
    assert server.run("DBSIZE") == 0


def test_a_hidden_field_counts_but_is_not_shown_in_the_key(rl, server):
    @dataclass
    class Card:
        number: str = field(repr=False)

    class CardModel(pydantic.BaseModel):
        number: str = pydantic.Field(repr=False)

    cards = [
        kind(number=number) for kind in (Card, CardModel) for number in ("secret1", "secret2", "secret1")
    ]
    assert runs_for(rl, "{body}", cards) == 4
    assert server.run("KEYS", "*secret*") == []


def test_none_is_refused_behind_a_conversion_too(rl):
    with pytest.raises(ValueError, match="other calls would share it"):
        runs_for(rl, "{body!s}", [None])


def test_a_set_gives_one_key_in_every_process(server):
    program = f"""
import redis, redis_rl
rl = redis_rl.RL(redis.Redis(port={server.port}), when_down="refuse")
rl.idempotent("o:{{tags}}", 60)(lambda tags: print("ran"))([set("abcdefgh")])
"""
    outputs = [
        subprocess.check_output(
            [sys.executable, "-c", program],
            cwd=ROOT / "clients/python/src",
            env=os.environ | {"PYTHONHASHSEED": seed},
        )
        for seed in "123"
    ]
    assert outputs == [b"ran\n", b"", b""]


@pytest.mark.parametrize(
    "value",
    [
        *["a:b {c, d} é", 7, 7.0, True, Decimal("9.90"), b"x", uuid.UUID(int=1), Colour.RED],
        *[date(2030, 1, 1), NOON, datetime(2030, 1, 1), timedelta(1), PurePosixPath("/a"), OrderId(7)],
        *[[1, "a", 0.5, None, uuid.UUID(int=1), NOON], (1,), AB, Cart([1]), Payment(body="x"), Printed(7)],
    ],
    ids=str,
)
def test_a_value_whose_text_was_stable_keeps_its_stored_key(rl, server, value):
    runs_for(rl, "{body}", [value])
    assert server.run("KEYS", "*") == [b"o:" + quote(str(value), safe="@").encode()]


@pytest.mark.parametrize("zone", ["Europe/Berlin", "+08:00", "Etc/GMT+8"])
@pytest.mark.parametrize("window", ["1d", "24:00:00", timedelta(days=1)])
def test_a_rule_takes_any_one_word(rl, zone, window):
    work = rl.limit("k", "FIXED 1 {window} ALIGN {zone}")(lambda window, zone: "ran")
    assert work(window, zone) == "ran"
    with pytest.raises(RateLimited):
        work(window, zone)


@pytest.mark.parametrize("space", " \t\n\r\f")
def test_an_argument_cannot_add_an_option_to_a_rule(rl, space):
    with pytest.raises(redis.ResponseError, match="COST must be"):
        rl.limit("k", "FIXED 5 1h COST {cost}")(lambda cost: pytest.fail("it ran"))(f"9{space}FORCE")


@pytest.mark.parametrize(
    ("rule", "error"),
    [("FIXED ten 1h", redis.ResponseError), ("FIXED {n} 1h", ValueError), ("FIXED {n 1h", ValueError)],
)
def test_a_wrong_rule_fails_with_its_text_and_its_functions_name(rl, rule, error):
    @rl.limit("k", rule)
    def search():
        pytest.fail("it ran")

    with pytest.raises(error) as raised:
        search()
    assert rule in str(raised.value) and "search" in str(raised.value)
