import json
import random
import shlex

import pytest

from apps.replay.samples import CLIENT, COMBINED, TIMED, WRAPPERS
from support.proxies import running
from support.redis_servers import free_port, wait_until
from support.serving import Client

ONE = [("1773478800", CLIENT)]
FAILURES = """rules:
  - {name: login, match: {method: POST, path: /login}, key: "query:a",
     limit: 1/day, failures: [401]}
"""


@pytest.mark.parametrize(("name", "field"), TIMED)
def test_a_format_is_recognised(replay, name, field):
    log = TIMED[name, field] + "\n"
    assert replay.requests(log) == replay.requests(log, "--format", name.split()[0]) == ONE
    (report,) = replay.json(log * 2, limit="1 concurrent")
    assert (report["format"], report["key_field"], report["denied"]) == (name, field, 1)
    assert f"Read as {name}" in replay.on(log).stdout
    assert replay.requests(log.replace(CLIENT, "2001:db8::7")) == [("1773478800", "2001:db8::/64")]

    replay.write("c.yaml", FAILURES)
    rows = replay.decisions(log.replace("401", "200") * 2 + log * 2, "--config", "c.yaml")
    assert [row["denied_by"] for row in rows] == ["", "", "", "login"]


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_wrapper_changes_nothing(replay, wrapper):
    for log in [COMBINED, *TIMED.values()]:
        assert replay.requests("\n".join(map(WRAPPERS[wrapper], log.split("\n")))) == ONE, log


@pytest.mark.parametrize(
    "line",
    [
        f"tls 2.0 2026-03-14T09:00:02 net/shop/0a1b 4f2a {CLIENT}:4711 10.0.0.9:443 2000 2 9 9 -",
        f"{CLIENT}:4711 [14/Mar/2026:09:00:00.000] db db/one 0/0/2000 9 -- 1/1/0/0/0 0/0",
        f'{{"time_local":"14/Mar/2026:09:00:00 +0000","remote_addr":"{CLIENT}","a":"\\x16\\\\x"}},',
    ],
)
def test_connections_and_json_that_nginx_did_not_escape(replay, line):
    assert replay.requests(line) == ONE


def test_the_server_is_not_taken_for_the_client(replay, line):
    log = "".join(line(f"198.51.100.1:80 pc{number}.example.net") for number in range(3))
    assert [key for _, key in replay.requests(log)] == [f"pc{n}.example.net" for n in range(3)]


def test_the_balancer_is_not_taken_for_the_client_in_silence(replay, line):
    log = "".join(line("10.0.0.5", agent=f'c" "192.0.2.9, 203.0.113.{n}') for n in range(3))
    assert "10.0.0.5 is your load balancer" in replay.on(log).stderr
    assert "--trusted-proxies" in replay.on(log, "--trusted-proxies", "10.9.0.0/16").stderr
    replay.write("c.yaml", "trusted_proxies: [10.0.0.0/8]\nrules: [{name: a, limit: 1/day}]")
    for options in ["--trusted-proxies ::1,10.0.0.0/8", "--trusted-proxies 1", "--config c.yaml"]:
        done = replay.on(log, "--json", *options.split())
        (report,) = json.loads(done.stdout)
        assert (report["keys"], report["key_field"], done.stderr) == (3, "http_x_forwarded_for", "")


@pytest.mark.parametrize(("duration", "unit"), [(2000, "ms"), (2 * 10**9, "ns")])
def test_a_unit_is_not_assumed(replay, duration, unit):
    log = json.dumps({"ts": 1773478802.0, "duration": duration, "request": {"remote_ip": CLIENT}})
    assert replay.requests(log) == [("1773478802", CLIENT)]
    assert "--duration FIELD:ms" in replay.on(log).stderr
    assert replay.requests(log, "--duration", f"duration:{unit}") == ONE


def test_other_column_names(replay):
    log = "TIMESTAMP,ContextTokens,GeneratedTokens\n2024-01-01 10:00:00.1234560,900,10\n"
    options = ["--cost", "ContextTokens+GeneratedTokens"]
    (row,) = replay.decisions(log, *options)
    assert (row["time"], row["key"], row["cost"]) == ("1704103200.123456", "", "910")
    assert "all requests as one client" in " ".join(replay.on(log, *options).stdout.split())


def test_named_fields_of_json(replay):
    entry = {"at": 1773478800250, "user": {"id": 7}, "usage": {"in": 3, "out": 4}, "ip": CLIENT}
    options = ["--time", "at", "--key", "user.id", "--cost", "usage.in+usage.out"]
    rows = replay.decisions(f"{json.dumps(entry)}\n{json.dumps(entry | {'user': None})}", *options)
    assert [(row["time"], row["key"], row["cost"]) for row in rows] == [
        ("1773478800.25", key, "7") for key in ["7", CLIENT]
    ]


@pytest.mark.parametrize("zeros", [0, 3, 6, 9])
def test_unix_times_in_any_unit(replay, zeros):
    assert replay.requests(f"time,key\n1773478800{'0' * zeros},{CLIENT}\n") == ONE


@pytest.mark.parametrize(
    ("pattern", "line"),
    [
        ("$msec|$request_time|$remote_addr", f"1773478802.000|2.000|{CLIENT}"),
        (
            "log_format timed escape=json '$time_local $host$request_uri ' # a remark's end\n"
            "    'from $upstream_addr $remote_addr:$remote_port';",
            f"14/Mar/2026:10:00:00 +0100 a.example/x from 10.0.0.1:80, 10.0.0.2:80 {CLIENT}:1",
        ),
        (
            '"$time_iso8601" "$http_user_agent" "$remote_addr"',
            rf'"2026-03-14T09:00Z" "\" \"" "{CLIENT}"',
        ),
        ("'$msec\\t$uri$is_args$args\\t'\n'$remote_addr'", f"1773478800\t/a b?c\t{CLIENT}"),
        (r'LogFormat "%v %h %l %u %t \"%r\" %>s %D" mine', "a " + COMBINED),
        (r'"%{User-Agent}i\t%a\t%{usec}t"', f"an agent\t{CLIENT}\t1773478800000000"),
        (
            "%{%d/%b/%Y %T}t.%{msec_frac}t %{%z}t %h 100%%",
            f"14/Mar/2026 10:00:00.000 +0100 {CLIENT} 100%",
        ),
        ("%{end:msec}t %{ms}T %h", f"1773478802000 2000 {CLIENT}"),
    ],
)
def test_a_format_as_a_configuration_has_it(replay, pattern, line):
    assert replay.requests(line, "--format", pattern) == ONE
    assert replay.requests(WRAPPERS["docker"](line), "--format", pattern) == ONE


def test_random_patterns_give_back_their_fields(replay):
    chance = random.Random(17)
    values = {
        "time_local": "14/Mar/2026:09:00:00 +0000",
        "remote_addr": CLIENT,
        "status": "200",
        "remote_user": "ann",
        "http_user_agent": r"a \x22b\x22 [c] d|e",
        "upstream_status": "502, 200",
    }
    for _ in range(30):
        names, mark = (
            chance.sample(list(values), len(values)),
            chance.choice([" ", "|", "\t", " - "]),
        )
        shapes = ['"{}"' if "http" in n else chance.choice(["{}", "[{}]", "x={}"]) for n in names]
        pattern = mark.join(shapes).format(*(f"${name}" for name in names))
        line = mark.join(shapes).format(*(values[name] for name in names))
        assert replay.requests(line, "--format", pattern) == ONE, pattern
        assert replay.requests(line, "--format", pattern, "--key", "$remote_user")[0][1] == "ann"


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("when,who\n2026-03-14,a\n", "", "--time when --key FIELD"),
        ('{"at": 1773478800, "who": "a"}', "", '--time at --key FIELD. The fields are "at", "who"'),
        ('[{"time": 1, "key": "a"}]', "", "jq -c"),
        ("something else\n", "", "its first line is: something else\ntidegate: give --format"),
        (COMBINED, "--key remote_usr", 'no field "remote_usr" for --key'),
        ("time,a\n1,2\n", "--cost a+b", 'no field "b" for --cost'),
        (COMBINED, "--format alb", "no readable request"),
        (COMBINED, "--format albb", "is none of: csv json w3c ingress-nginx"),
        (COMBINED, "--format '$remote_addr $status'", "no field for the time"),
        (COMBINED, "--format '$msec $host$remote_addr'", "nothing to part it"),
        (COMBINED, "--trusted-proxies 10.0.0.0/33", "--trusted-proxies: "),
    ],
)
def test_a_refusal_says_what_would_do(replay, content, options, message):
    assert message in replay.on(content, *shlex.split(options), status=2).stderr


def test_real_haproxy_and_a_format_of_nginxs_own(replay, tmp_path):
    client = Client(("127.0.0.1", free_port()))
    directive = "log_format mine '$msec $host '\n  '\"$request\" $remote_addr $request_time';"
    replay.write(
        "nginx.conf",
        f"{directive} server {{ listen 127.0.0.1:{client.address[1]}; access_log log mine; }}",
    )
    replay.write(
        "haproxy.cfg",
        f"frontend web\n mode http\n bind 127.0.0.1:{client.address[1]}\n option httplog\n"
        " option dontlognull\n timeout client 9s\n log stdout local0\n"
        " http-request return status 200\n",
    )
    for name, log, options in [
        ("nginx", "log", ["--format", directive]),
        ("haproxy", "messages", []),
    ]:
        with running(name, tmp_path, client.is_listening):
            client.request("/asked", source="127.0.0.9")
            wait_until(lambda log=log: "/asked" in (tmp_path / log).read_text(), "the log")
        assert replay.requests((tmp_path / log).read_text(), *options)[-1][1] == "127.0.0.9"


@pytest.mark.parametrize(
    "prefix",
    [
        "<6>",
        "<134>1 2026-03-14T09:00:00Z lb haproxy 7 - - ",
        "<134>Mar 14 09:00:00 lb haproxy[7]: ",
    ],
)
def test_haproxy_behind_syslog_s_own_framing(replay, prefix):
    entry = (
        "203.0.113.7:5000 [14/Mar/2026:09:00:00.000] web app/a 0/0/1/2/3 200 5 - - ---- "
        '1/1/0/0/0 0/0 "GET / HTTP/1.1"\n'
    )
    assert replay.requests(prefix + entry) == [("1773478800", "203.0.113.7")]


GENERAL = {
    "csv": "time,ip\n1773478800,192.0.2.1\n",
    "json": '{"time": 1773478800, "ip": "192.0.2.1"}\n',
    "w3c": "#Fields: date time c-ip\n2026-03-14 09:00:00 192.0.2.1\n",
}


@pytest.mark.parametrize("named", GENERAL)
def test_a_named_format_is_the_only_one_read(replay, named):
    assert replay.requests(GENERAL[named], "--format", named) == [("1773478800", "192.0.2.1")]
    for other in GENERAL.keys() - {named}:
        assert (
            "no readable request" in replay.on(GENERAL[other], "--format", named, status=2).stderr
        )
