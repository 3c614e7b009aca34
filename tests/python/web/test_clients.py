"""Who the client is, behind proxies of each kind."""

import functools
import logging

import pytest

from python.web.kits import CLIENT, KITS, OTHER

PROXY = "192.0.2.1"


@pytest.fixture(params=KITS, ids=lambda kit: kit.__name__)
def make(request, storage):
    return functools.partial(request.param, False, storage=storage)


def client_of(kit, peer, headers):
    seen = []
    kit.respond = lambda *args: (
        seen.append(kit.limiter.client_address()) or type(kit).respond(kit, *args)
    )
    kit.call("/a", peer, headers=headers)
    return seen[0]


def warnings(caplog):
    return [r.getMessage() for r in caplog.records if r.levelno == logging.WARNING]


@pytest.mark.parametrize(
    ("name", "value", "client"),
    [
        ("X-Real-IP", CLIENT, CLIENT),
        ("CF-Connecting-IP", "2001:db8::1", "2001:db8::1"),
        ("Forwarded", f"for={OTHER}, proto=https;For={CLIENT};by=x", CLIENT),
        ("Forwarded", 'for="[2001:db8::1]:443", for=192.0.2.2', "2001:db8::1"),
        ("Forwarded", f'for={OTHER};x=", for={CLIENT}', CLIENT),
        ("Forwarded", f'for={CLIENT};host="a\\",for={OTHER}"', CLIENT),
        ("Forwarded", f"for={OTHER}, for=_hidden", PROXY),
        ("Forwarded", f"for={OTHER}, proto=https", PROXY),
    ],
)
def test_a_header_of_ones_choice_counts_only_from_a_trusted_proxy(make, name, value, client):
    kit = make(client_header=name, trusted_proxies=["192.0.2.0/24"])
    kit.route("/a")
    assert client_of(kit, PROXY, {name: value, "X-Forwarded-For": "8.8.8.8"}) == client
    assert client_of(kit, "8.8.4.4", {name: value}) == "8.8.4.4"
    assert client_of(kit, "8.8.4.4", {name: value, "X-Forwarded-For": "8.8.4.4"}) == "8.8.4.4"


def test_a_header_that_is_no_name_is_refused(make):
    with pytest.raises(ValueError, match="client_header"):
        make(client_header="X-Real-IP: ")


@pytest.mark.parametrize(
    ("peer", "headers", "setting"),
    [
        (PROXY, {"X-Forwarded-For": CLIENT}, "trusted_proxies"),
        ("127.0.0.1", {"X-Forwarded-For": f"{CLIENT}, {PROXY}"}, "trusted_proxies"),
        ("127.0.0.1", {"X-Real-IP": CLIENT}, "client_header"),
        ("10.0.0.5", {"Forwarded": f"for={CLIENT}"}, "client_header"),
    ],
)
def test_a_proxy_that_is_taken_for_the_client_draws_one_warning(
    make, caplog, peer, headers, setting
):
    kit = make(default_limits="9/hour")
    kit.route("/a")
    kit.statuses(3, "/a", peer, headers=headers)
    (warning,) = warnings(caplog)
    assert setting in warning


def test_a_right_set_up_draws_none(make, caplog):
    kit = make(default_limits="9/hour")
    kit.route("/a")
    kit.call("/a")
    kit.call("/a", "127.0.0.1", headers={"X-Forwarded-For": f"{CLIENT}:1", "X-Real-IP": CLIENT})
    kit.call("/a", headers={"X-Real-IP": CLIENT})
    assert warnings(caplog) == []
