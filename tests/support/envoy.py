"""A real gRPC client for `serve --envoy-config`, with Envoy's own definitions of the messages."""

import re

import grpc
from envoy.service.ratelimit.v3 import rls_pb2
from google.protobuf import json_format
from grpc_health.v1 import health_pb2, health_pb2_grpc

PATH = "/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit"


def descriptor(hits=None, limit=None, **entries):
    made = {"entries": [{"key": key, "value": value} for key, value in entries.items()]}
    return (
        made | ({} if hits is None else {"hits_addend": hits}) | ({"limit": limit} if limit else {})
    )


def encode(*descriptors, domain="d", **fields):
    call = {"domain": domain, "descriptors": list(descriptors), **fields}
    return json_format.ParseDict(call, rls_pb2.RateLimitRequest()).SerializeToString()


class Envoy:
    def __init__(self, server, credentials=None):
        self.server = server
        self.port = int(re.search(r"gRPC address is \S+:(\d+)", server.log)[1])
        target = f"127.0.0.1:{self.port}"
        options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
        self.channel = (
            grpc.secure_channel(target, credentials, options)
            if credentials
            else grpc.insecure_channel(target, options)
        )
        self.send = self.channel.unary_unary(PATH, None, rls_pb2.RateLimitResponse.FromString)

    def call(self, *descriptors, **fields):
        return self.send(encode(*descriptors, **fields), 30)

    def left(self, *descriptors, **fields):
        """What each has remaining, or None for one that is over its limit."""
        answer = self.call(*descriptors, **fields)
        left = [
            each.limit_remaining if each.code == answer.OK else None for each in answer.statuses
        ]
        assert (answer.overall_code == answer.OK) == (None not in left)
        return left

    def health(self, service=""):
        asked = health_pb2.HealthCheckRequest(service=service)
        answer = health_pb2_grpc.HealthStub(self.channel).Check(asked, 30)
        return answer.ServingStatus.Name(answer.status)
