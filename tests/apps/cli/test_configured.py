"""--config FILE --rule NAME reaches the state that a server with that file uses."""

import pytest

from support.serving import Serve

RULES = """
rules:
  - name: login
    match: {path: /login}
    key: ip
    limit: 2/hour
  - name: api
    match: {path: /api/*}
    key: header:X-Api-Key
    limit: 1/hour
    overrides: {partner: 50/day}
"""


def rule(name):
    return ("--config", "limits.yaml", "--rule", name)


@pytest.fixture
def configuration(tmp_path):
    path = tmp_path / "limits.yaml"
    path.write_text(f"store: shared://{tmp_path}/server.store\nproxy: caddy\n{RULES}")
    return path


@pytest.fixture
def check(command, configuration, tmp_path):
    """Starts the server, and asks it for the status of a request."""
    server = Serve(command, tmp_path, None, "--config", configuration)

    def ask(path, address="203.0.113.7", api_key="none"):
        return server.check(path, {"X-Api-Key": api_key}, client=address).status

    try:
        server.wait_until_ready()
        yield ask
    finally:
        server.stop()


@pytest.mark.parametrize(
    ("address", "typed"),
    [("203.0.113.7", "::ffff:203.0.113.7"), ("2001:db8::1", "[2001:DB8::2]:443")],
)
def test_unblocking_a_client_by_any_spelling(tidegate, check, address, typed):
    assert [check("/login", address) for _ in range(3)] == [200, 200, 429]
    assert tidegate("peek", typed, *rule("login")).returncode == 1
    assert tidegate("reset", typed, *rule("login")).returncode == 0
    assert check("/login", address) == 200


def test_overrides_apply(tidegate, check):
    assert check("/api/x", api_key="partner") == 200
    assert tidegate.json("acquire", "partner", *rule("api"), "--cost", "9")["remaining"] == 40
    assert tidegate("pause", "partner", "1h", *rule("api")).returncode == 0
    assert check("/api/x", api_key="partner") == 429


def test_run_spends_the_servers_allowance(tidegate, check):
    assert tidegate("run", "job", *rule("api"), "--", "echo", "ran").stdout == "ran\n"
    assert check("/api/x", api_key="job") == 429
    assert tidegate.json("stats", "--config", "limits.yaml")["entries"] == 1


def test_the_option_beats_the_file_which_beats_the_variable(
    tidegate, configuration, tmp_path, monkeypatch
):
    def store(*options):
        return tidegate.json("stats", "--config", configuration, *options)["store"]

    monkeypatch.setenv("TIDEGATE_STORE", f"shared://{tmp_path}/variable")
    assert store("--store", f"shared://{tmp_path}/option").endswith("/option")
    assert store().endswith("/server.store")
    configuration.write_text(RULES)
    assert store().endswith("/variable")


@pytest.mark.parametrize(
    ("store", "cause"), [("", "no server has left"), ("store: memory://", "/v1/")]
)
def test_a_store_that_is_out_of_reach(tidegate, configuration, store, cause):
    configuration.write_text(store + RULES)
    assert cause in tidegate.error("reset", "203.0.113.7", *rule("login"))


def test_a_missing_rule_lists_those_there_are(tidegate, configuration):
    assert "'logon'; it has: login, api" in tidegate.error("peek", "k", *rule("logon"))
    assert "give --rule" in tidegate.error("acquire", "k", "--config", configuration)


def test_a_bad_file_is_named(tidegate, tmp_path):
    assert "limits.yaml" in tidegate.error("peek", "k", *rule("login"))
    (tmp_path / "limits.yaml").write_text(RULES.replace("limit: 2", "limt: 2"))
    assert "limits.yaml:6" in tidegate.error("run", "k", *rule("login"), "--", "true", status=125)
