"""Reading ratelimit's files, and the manual's examples."""

import importlib
import shutil

import pytest
import yaml
from envoy.config.bootstrap.v3.bootstrap_pb2 import Bootstrap
from envoy.config.route.v3.route_components_pb2 import VirtualHost
from envoy.extensions.filters.network.http_connection_manager.v3 import http_connection_manager_pb2
from google.protobuf import json_format

from support.envoy import descriptor as d
from support.redis_servers import wait_until
from support.transcripts import blocks, check_transcript


@pytest.mark.parametrize(
    ("descriptor", "cause"),
    [
        ("{key: a, valeu: b}", 'unknown field "valeu"'),
        ("{value: b}", "needs a key"),
        ("{key: first}", "is also at"),
        ("{key: a, rate_limit: {unit: fortnight}}", "unit must be"),
        ("{key: a, rate_limit: {unit: day, requests_per_unit: -1}}", "whole number"),
        ("{key: a, rate_limit: {unit: day, requests_per_unit: 4294967296}}", "whole number"),
        ("{key: a, rate_limit: {requests_per_unit: 5}}", "just one of"),
        ("{key: a, rate_limit: {unit: day, unlimited: true}}", "just one of"),
        ("{key: a, rate_limit: {rule: 5/fortnight}}", "fortnight"),
        ("{key: a, rate_limit: {rule: 5/second leaky_bucket}}", "would not wait"),
        ("{key: a, rate_limit: {rule: 5 concurrent}}", "no cap"),
        ("{key: a, rate_limit: {rule: 5/day, charge: never}}", "always"),
        ("{key: a, rate_limit: {rule: 5/day, name: n, replaces: [{name: n}]}}", "another limit"),
        ("{key: a, value: b, share_threshold: true}", "with a *"),
        ("{key: a, shadow_mode: perhaps}", "true or false"),
        ("{key: a, quota_mode: true}", "quota_mode is not supported"),
        ("{key: a, metadata: {b: c}}", "metadata is not supported"),
        ("&loop {key: a, descriptors: [*loop]}", "nested more than"),
        ("&loop {<<: *loop}", "nested more than"),
    ],
)
def test_a_fault_is_named_with_its_line(tidegate, tmp_path, descriptor, cause):
    (tmp_path / "f").write_text(f"domain: d\ndescriptors:\n  - key: first\n  - {descriptor}\n")
    message = tidegate.error("check-config", "--envoy-config", "f")
    assert cause in message and "f:4" in message


def test_yaml_as_people_write_it(tidegate, tmp_path):
    text = """---
domain: d
descriptors:
  - key: port
    value: 443
    shadow_mode: Yes
    rate_limit: &usual {unit: HOUR, requests_per_unit: 1_000}
  - {key: a, value: "", detailed_metric: true, rate_limit: {<<: *usual, requests_per_unit: 7}}
  - {key: b, rate_limit: null, descriptors: null}
  - {key: c, rate_limit: {unlimited: true}}
"""
    (tmp_path / "f").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert tidegate("check-config", "--envoy-config", "f").stdout.splitlines() == [
        "d:port=443  1000/hour fixed_window, shadow",
        "d:a  7/hour fixed_window",
        "d:c  unlimited",
    ]


def test_a_config_map_is_reloaded_and_a_bad_one_is_refused(start, tmp_path):
    def publish(version, **counts):
        (folder / version).mkdir(parents=True)
        for name, count in counts.items():
            limit = f"{{key: a, rate_limit: {{unit: day, requests_per_unit: {count}}}}}"
            (folder / version / name).write_text(f"domain: {name[0]}\ndescriptors: [{limit}]")
        (folder / "..next").symlink_to(version)
        (folder / "..next").replace(folder / "..data")
        for name in counts.keys() - {each.name for each in folder.iterdir()}:
            (folder / name).symlink_to(f"..data/{name}")

    folder = tmp_path / "config"
    publish("..1", d=5)
    envoy = start(folder)
    assert envoy.left(d(a="x")) == [4]
    publish("..2", d=50, e=9)
    wait_until(lambda: "2 limits" in envoy.server.log, "the reload")
    assert (envoy.left(d(a="x")), envoy.left(d(a="x"), domain="e")) == ([48], [8])
    publish("..3", d=500, e=9, d2=1)
    wait_until(lambda: 'the domain "d" is also at' in envoy.server.log, "the refusal")
    shutil.rmtree(folder)
    folder.mkdir()
    wait_until(lambda: "the folder has no files" in envoy.server.log, "the refusal")
    assert envoy.left(d(a="x")) == [47]


@pytest.mark.parametrize(
    ("variable", "value", "option"),
    [("SHADOW_MODE", "true", ["--shadow"]), ("REDIS_URL", "redis:6379", ["--store", "memory://"])],
)
def test_ratelimits_variables_are_not_passed_over(
    tidegate, start, limits, monkeypatch, variable, value, option
):
    monkeypatch.setenv(variable, value)
    monkeypatch.delenv("TIDEGATE_STORE", raising=False)
    assert option[0] in tidegate.error("serve", "--envoy-config", limits())
    assert start(limits(), *option).health("ratelimit") == "SERVING"


def test_the_manual(tidegate, root, tmp_path):
    check_transcript("".join(blocks((root / "docs/envoy.md").read_text(), "console")), tmp_path)
    assert (tmp_path / "limits.yaml").read_text() in (
        root / "examples/envoy/limits.yaml"
    ).read_text()


def test_the_examples_have_only_settings_that_envoy_defines(root):
    for name in (
        "filters.http.ratelimit.v3.rate_limit",
        "filters.http.router.v3.router",
        "upstreams.http.v3.http_protocol_options",
    ):
        importlib.import_module(f"envoy.extensions.{name}_pb2")
    envoy, istio = (
        yaml.safe_load((root / f"examples/envoy/{name}.yaml").read_text())
        for name in ("envoy", "istio")
    )
    assert len(json_format.ParseDict(envoy, Bootstrap()).static_resources.clusters) == 2
    for patch, kind in zip(
        istio["spec"]["configPatches"],
        [http_connection_manager_pb2.HttpFilter, VirtualHost],
        strict=True,
    ):
        assert json_format.ParseDict(patch["patch"]["value"], kind()).ListFields()
