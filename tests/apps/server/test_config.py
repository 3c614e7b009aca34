"""check-config, and so the reader of configuration files."""

import json
import select
import socket
import subprocess

import pytest

RULES = "rules:\n  - name: a\n    limit: 1/day\n"


@pytest.fixture
def check(command, tmp_path):
    def run(content):
        (tmp_path / "f.yaml").write_bytes(
            content if isinstance(content, bytes) else content.encode()
        )
        arguments = [command, "check-config", "f.yaml"]
        return subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True)

    return run


@pytest.fixture
def example(root):
    return (root / "examples/proxies/tidegate.yaml").read_text()


def test_the_rules_are_listed_without_secrets(check, example):
    done = check(example)
    assert done.returncode == 0
    assert done.stdout.splitlines() == [
        "login: 5/15m rolling_window, key ip, method POST, path /login",
        "api: 10/second token_bucket; 1000/hour token_bucket, key header:X-Api-Key, path /api/*, "
        "1 override",
        "anyone: 200/second token_bucket, key ip",
    ]


def test_files_as_people_save_them(check, example):
    expected = check(example).stdout
    for content in [
        example.replace("\n", "\r\n"),
        example.replace("\n", "  \n"),
        example.rstrip(),
        example.encode("utf-8-sig"),
        example.encode("utf-16"),
        f"---\n{example}---\n",
        example.replace("200/second", ">\n      200/second"),
        example.replace("key: ip", "key: [IP]"),
        example.replace("proxy:", "exempt:\ntoken:\nproxy:"),
        example.replace("key: ip", "key: &k ip", 1).replace("key: ip", "key: *k"),
    ]:
        assert check(content).stdout == expected, content


FAULTS = [
    ("", "f.yaml: there are no rules"),
    ("rules: []", ":1: there are no rules"),
    ("just words", ":1: the file must hold"),
    ("rules:\n  name: a\n", ":2: rules must be a list"),
    ("rules:\n\t- name: a\n", ":2: found a tab"),
    ("rules:\n  - name: 'a\n", "from line 2"),
    (b"#\n# caf\xe9\n" + RULES.encode(), ":2: invalid trailing UTF-8"),
    ("store:\u00a0memory://\n" + RULES, ":1: found a no-break space"),
    (RULES + "---\n" + RULES, ":5: a second YAML document"),
    (RULES + "rule: x", ':4: unknown field "rule"'),
    (RULES + RULES, ':4: "rules" is given twice'),
    (RULES + "listen: example.com:80", ":4: listen must be"),
    (RULES + "listen: 65536", ":4: listen must be"),
    (RULES + "store: memory://?sise=1", ":4: "),
    (RULES + "proxy: apache", ":4: proxy must be"),
    (RULES + "timeout: -1", ":4: timeout must be"),
    (RULES + "timeout: 2h", ":4: timeout must be"),
    (RULES + "ipv6_prefix: 129", ":4: ipv6_prefix must be"),
    (RULES + "trusted_proxies: 0", ":4: trusted_proxies must be"),
    (RULES + "exempt:\n  - 10.0.0.0/8\n  - 10.0.0.0/33", ":6: exempt: "),
    (RULES + "  - limit: 1/day", ":4: the rule has no name"),
    (RULES + "  - name: b", ":4: the rule has no limit"),
    (RULES + "  - {name: a, limit: 1/day}", ':4: the rule on line 2 is also named "a"'),
    (RULES + '  - {name: "\\e[2J\\x9b", limit: 1/day}', r':4: the name "\x1b[2J\xc2\x9b"'),
    (RULES + '  - {name: "a\\0b", limit: 1/day}', ":4: name holds a NUL"),
    (RULES + "  - {name: b, limit: 5/fortnight}", "fortnight"),
    (RULES + "  - {name: b, limit: [1/day]}", ":4: limit must be a single value"),
    (RULES + "    shadow: maybe", ":4: shadow must be"),
    (RULES + "    key: ipv4", ':4: "ipv4" is not a key'),
    (RULES + "    key: 'header:'", ':4: "header:" is not a key'),
    (RULES + "    key: []", ":4: key has no value"),
    (RULES + "    key: [global, ip]", ":4: the key global"),
    (RULES + "    match: {paths: /a}", ':4: unknown field "paths"'),
    (RULES + "    match: {path: }", ":4: path has no value"),
    (RULES + "    match: {path: login}", "must start with /"),
    (RULES + "    match: {path: /a*}", "only as a whole segment"),
    (RULES + "    match: {path: /a/*b/c}", "only as a whole segment"),
    (RULES + "    match: {path: '/a?b'}", "no query"),
    (RULES + "    match: {path: '/items/{id}'}", "placeholder"),
    (RULES + "    match: {path: '/a, /b'}", "several"),
    (RULES + "    match: {method: GET POST}", "not a method"),
    (RULES + "    match: {host: 'https://a.example'}", "not a host"),
    (RULES + "    match: {header: {A: 1, a: 2}}", "given twice"),
    (RULES + "    overrides: [a]", ":4: overrides must hold"),
    (RULES + "    overrides: {10.0.0.0/8: 1/day}", ":4: an override names one address"),
    (RULES + "    overrides: {10.0.0.*: 1/day}", "one address, not a range"),
    (RULES + "    overrides: {10.0.0.300: 1/day}", ":4: the rule's key is ip"),
    (RULES + "    match: {path: /a}\n    overrides: {partner: 1/day}", ":5: the rule's key is ip"),
    (RULES + "    key: [ip, path]\n    overrides: {10.0.0.1: 1/day}", ":5: the rule's key is a"),
    (RULES + "    overrides:\n      ::1: 1/day\n      ::2: 2/day", "the same key"),
    (RULES + "    key: global\n    overrides: {a: 1/day}", ":5: a rule with the key global"),
    ("rules: " + "[" * 1000000, "nested more than"),
    ("rules: [" + "".join(f"&a{n} x," for n in range(2000)) + "]", "anchors"),
    ("#" * (8 << 20) + "\n" + RULES, "larger than 8 MiB"),
    (json.dumps({"rules": [{}] * 1025}), "more than 1024"),
    (json.dumps({"rules": [{"name": f"r{n}", "limit": "1/day"} for n in range(65)]}), "65 limits"),
]


@pytest.mark.parametrize(("content", "cause"), FAULTS, ids=[cause for _, cause in FAULTS])
def test_a_fault_is_named_with_its_line(check, content, cause):
    done = check(content)
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr


def test_messages_hold_no_secret(check):
    for text in [
        "token: s3cret",
        "token:s3cret: x",
        "store: redis://:s3cret@127.0.0.1:1?nonsense=1",
        "    key: header:K\n    overrides: {s3cret: nonsense}",
        "    key: header:K\n    overrides: {s3cret: 1/day, s3cret: 2/day}",
    ]:
        done = check(RULES + text)
        assert done.returncode == 2
        assert "s3cret" not in done.stderr


def test_the_store_is_left_alone(check, tmp_path):
    assert check(f"{RULES}store: shared://{tmp_path}/store").returncode == 0
    assert not (tmp_path / "store").exists()
    with socket.create_server(("127.0.0.1", 0)) as redis:
        assert check(f"{RULES}store: redis://127.0.0.1:{redis.getsockname()[1]}").returncode == 0
        assert not select.select([redis], [], [], 0)[0]


def test_the_largest_policy_is_served(serve):
    rules = [{"name": f"r{n}", "match": {"path": f"/{n}"}, "limit": "1/day"} for n in range(1024)]
    rules[-1] |= {"key": "header:K", "overrides": {f"k{n}": f"{n}/day" for n in range(100000)}}
    assert serve(rules).check("/1023", {"K": "k76543"}).remaining == 76542


def test_aliases_cannot_multiply_a_file_without_bound(check):
    first = f"rules:\n- {{name: a, limit: 1/day, match: &m {{path: /{'x' * 100000}}}}}\n"
    done = check(
        first + "".join(f"- {{name: r{n}, limit: 1/day, match: *m}}\n" for n in range(999))
    )
    assert "expand to more than" in done.stderr
