"""A line of each format. All tell of one request, which came at 1773478800 and took two seconds."""

import json

CLIENT = "203.0.113.7"
ASKED = "POST /login?a=1 HTTP/1.1"
URL = "POST https://shop.example:443/login?a=1 HTTP/1.1"
START, END = "2026-03-14T09:00:00.000Z", "2026-03-14T09:00:02.000Z"
COMBINED = f'{CLIENT} - - [14/Mar/2026:09:00:00 +0000] "{ASKED}" 401 5 "-" "an agent"'
ENVOY = f'0 5 2000 1999 "{CLIENT}" "an agent" "4f2a" "shop.example" "10.0.0.9:80"'

# By the name that the report gives, with the field that it names for the client.
TIMED = {
    ("ingress-nginx", "remote_addr"): COMBINED.replace(":00 ", ":02 ")
    + " 80 2.000 [shop-web-80] [] 10.0.0.9:80 5 2.000 401 4f2a",
    ("traefik", "remote_addr"): COMBINED + ' 7 "shop@file" "http://10.0.0.9:80" 2000ms',
    ("alb", "client"): f"h2 {END} app/shop/0a1b {CLIENT}:4711 10.0.0.9:80 0.000 2.000 0.000 401 "
    f'401 80 5 "{URL}" "an agent" AES128 TLSv1.2 arn:x "Root=1-a" "shop.example" "arn:y" 0 '
    f'{START} "forward" "-" "-"',
    ("elb", "client"): f"{START} shop {CLIENT}:4711 10.0.0.9:80 0.00002 2.0 0.00002 401 401 0 5 "
    f'"{URL}" "an agent" - -',
    ("s3", "remote_ip"): f"0a1b shop [14/Mar/2026:09:00:00 +0000] {CLIENT} - 4F2A "
    f'REST.POST.OBJECT login "{ASKED}" 401 AccessDenied 5 - 2000 - "-" "an agent" - x= SigV4',
    ("envoy", "x_forwarded_for"): f'[{START}] "{ASKED}" 401 - {ENVOY}',
    ("istio", "downstream_remote_address"): f'[{START}] "{ASKED}" 401 - via_upstream - "-" {ENVOY} '
    f"inbound|80|| 127.0.0.6:4000 10.0.0.9:80 {CLIENT}:0 - default",
    ("haproxy", "client_ip"): f"Mar 14 09:00:02 edge haproxy[7]: {CLIENT}:4711 "
    "[14/Mar/2026:09:00:00.000] web~ shop/one 0/0/1/1999/2000 401 5 - - ---- 1/1/0/0/0 0/0 "
    f'{{an agent}} "{ASKED}"',
    ("iis", "c-ip"): "#Software: Microsoft Internet Information Services 10.0\n#Fields: date time "
    "s-ip cs-method cs-uri-stem cs-uri-query s-port c-ip cs(User-Agent) sc-status time-taken\n"
    f"2026-03-14 09:00:02 10.0.0.9 POST /login a=1 443 {CLIENT} an+agent, 401 2000",
    ("cloudfront", "c-ip"): "#Version: 1.0\n#Fields: date time x-edge-location c-ip cs-method "
    "cs-uri-stem sc-status cs-uri-query time-taken x-forwarded-for\n"
    f"2026-03-14\t09:00:02\tAMS1\t{CLIENT}\tPOST\t/login\t401\ta=1\t2.000\t-",
    ("cloudflare", "ClientIP"): {
        "ClientIP": CLIENT,
        "ClientRequestMethod": "POST",
        "ClientRequestURI": "/login?a=1",
        "EdgeStartTimestamp": 1773478800 * 10**9,
        "EdgeEndTimestamp": 1773478802 * 10**9,
        "EdgeResponseStatus": 401,
    },
    ("istio or envoy", "downstream_remote_address"): {
        "start_time": START,
        "method": "POST",
        "path": "/login?a=1",
        "response_code": 401,
        "duration": 2000,
        "x_forwarded_for": None,
        "downstream_remote_address": f"{CLIENT}:4711",
    },
    ("nginx", "remote_addr"): {
        "time": "2026-03-14T10:00:02+01:00",
        "remote_addr": CLIENT,
        "request": ASKED,
        "status": "401",
        "request_time": "2.000",
        "http_x_forwarded_for": "",
    },
    ("caddy", "request.remote_ip"): {
        "ts": 1773478802.0,
        "request": {"remote_ip": CLIENT, "method": "POST", "uri": "/login?a=1"},
        "duration": 2.0,
        "status": 401,
    },
}
TIMED = {name: text if isinstance(text, str) else json.dumps(text) for name, text in TIMED.items()}

WRAPPERS = {
    "docker": lambda line: json.dumps({"log": line + "\n", "stream": "stdout", "time": END}),
    "compose": lambda line: f"web-1    | {line}",
    "coloured compose": lambda line: f"\x1b[36mweb-1  |\x1b[0m {END} {line}",
    "containerd": lambda line: f"{END} stdout F {line}",
    "kubectl": lambda line: f"[pod/web-5d/nginx] {END} {line}",
}
