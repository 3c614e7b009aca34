"""The extension's reader of the Redis protocol, beside hiredis's."""

import random

import hiredis
import pytest

from tidegate._native import read_replies


def random_reply(chance, depth=0):
    kind = chance.choice("+-:$$_**" if depth < 4 else "+:$")
    if kind in "+-":
        return f"{kind}{'word ' * chance.randrange(3)}\r\n".encode()
    if kind == ":":
        return b":%d\r\n" % chance.choice([0, -1, 2**63 - 1, -(2**63), chance.getrandbits(40)])
    if kind == "$":
        data = bytes(chance.choices(b"\r\n$*0\0\xff", k=chance.randrange(12)))
        return b"$%d\r\n%b\r\n" % (len(data), data)
    if kind == "_":
        return chance.choice([b"$-1\r\n", b"*-1\r\n"])
    elements = [random_reply(chance, depth + 1) for _ in range(chance.randrange(4))]
    return b"*%d\r\n" % len(elements) + b"".join(elements)


@pytest.mark.parametrize("seed", range(5))
def test_replies_in_any_pieces_are_what_hiredis_reads(seed):
    chance = random.Random(seed)
    stream = b"".join(random_reply(chance) for _ in range(500))
    theirs = hiredis.Reader(replyError=str)
    theirs.feed(stream)
    replies, left, at = [], b"", 0
    while at < len(stream):
        length = chance.randrange(1, 20)
        left, at = read_replies(left + stream[at : at + length], replies), at + length
    assert (replies, left) == ([theirs.gets() for _ in range(500)], b"")


@pytest.mark.parametrize(
    "nonsense",
    [
        b"HTTP/1.1 400",
        b"\0",
        b":\r\n",
        b":1x\r\n",
        b":9223372036854775808\r\n",
        b"$-2\r\n",
        b"$99999999999\r\n",
        b"*40000\r\n",
        b"*1\r\n" * 9,
        b"+a\rb",
        pytest.param(b"+" + b"a" * (9 << 20), id="endless"),
    ],
)
def test_nonsense_is_refused_after_the_replies_before_it(nonsense):
    replies = []
    with pytest.raises(ValueError):
        read_replies(b":1\r\n" + nonsense, replies)
    assert replies == [1]
