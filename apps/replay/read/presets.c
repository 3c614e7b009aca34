#include "replay/read/presets.h"

#include <ctype.h>
#include <string.h>

#define SERVED "$request\" $status $body_bytes_sent \"$http_referer\" \"$http_user_agent\""
#define COMBINED "${remote_user text} [$time_local] \"$?" SERVED " \"$http_x_forwarded_for\""
#define ENVOY                                                                                      \
  "${bytes_received number} ${bytes_sent number} ${duration number} $_ \"$x_forwarded_for\" "      \
  "\"$user_agent\" \"$_\" \"$authority\""
#define AWS_SERVED "$status $_ $received_bytes $sent_bytes \"$?$request\" \"$user_agent\""
#define HAPROXY "${client_ip address}:$client_port [$time] $frontend $backend/$server "

const replay_preset replay_presets[] = {
    /* First, since the priority at their start would pass for part of a host's name. */
    {"syslog", .pattern = "<${_ number}>1 $_ $_ $_ $_ $_ - $line", .is_wrapper = true},
    {"syslog", .pattern = "<${_ number}>1 $_ $_ $_ $_ $_ [$_] $line", .is_wrapper = true},
    {"syslog", .pattern = "<${_ number}>$line", .is_wrapper = true},

    {"ingress-nginx", .pattern = "$remote_addr - ${remote_user text} [$time_local] \"" SERVED
                                 " ${request_length number} ${request_time number} [$upstream]"},
    {"traefik", .pattern = "$remote_addr - ${remote_user text} [$time] \"" SERVED
                           " ${_ number} \"$router\" \"$_\" ${duration_ms number}ms"},
    {"combined or common", .pattern = "$remote_addr - " COMBINED},
    {"vhost_combined", .pattern = "$host:$server_port $remote_addr - " COMBINED},
    {"alb", .pattern =
                "$_ ${end_time iso} $elb ${client address}:$client_port $_ $_ $_ $_ " AWS_SERVED
                " $_ $_ $_ \"$_\" \"$_\" \"$_\" $_ $request_creation_time $_"},
    {"elb",
     .pattern =
         "${time iso} $elb ${client address}:$client_port $_ $_ $backend_time $_ " AWS_SERVED,
     .fields = {[REPLAY_DURATION] = "backend_time"}},
    {"nlb",
     .pattern = "tls $_ ${time iso} $elb $_ ${client address}:$client_port $_ $duration_ms $_",
     .fields = {[REPLAY_STAMP] = "time"}},
    {"s3", .pattern = "$_ $bucket [$time] ${remote_ip address} $requester $_ $operation $?$object "
                      "\"$request\" $status $_ $bytes_sent $_ $duration_ms $_ \"$referer\" "
                      "\"$user_agent\""},
    {"istio",
     .pattern = "[${start_time iso}] \"$request\" $status ${_ text} " ENVOY
                " \"$_\" $_ $_ $_ $downstream_remote_address",
     .duration_digits = 3},
    {"envoy", .pattern = "[${start_time iso}] \"$request\" $status $_ " ENVOY,
     .duration_digits = 3},
    {"haproxy", .pattern = HAPROXY "$_/$_/$_/$_/${duration_ms number} $status $bytes_read "
                                   "$?${_ prefix}\"$request\""},
    {"haproxy", .pattern = HAPROXY "$_/$_/${duration_ms number} $bytes_read"},

    {"compose", .pattern = "$_ |$line", .is_wrapper = true},
    {"kubernetes", .pattern = "[pod/$_] $line", .is_wrapper = true},
    {"kubernetes", .pattern = "${_ iso} std$_ $_ $line", .is_wrapper = true},
    {"timestamps", .pattern = "${_ iso} $line", .is_wrapper = true},
    {"syslog", .pattern = "${_ prefix}: $line", .is_wrapper = true},
    {"combined or common", .pattern = "${_ prefix} ${remote_addr address} - " COMBINED,
     .is_loose = true},
    {"combined or common", .pattern = "${remote_addr address} " COMBINED, .is_loose = true},

    {"caddy", .signs = "request.remote_ip request.remote_addr request.client_ip request.uri",
     .fields = {[REPLAY_STAMP] = "ts",
                [REPLAY_CLIENT] = "request.client_ip",
                [REPLAY_PEER] = "request.remote_ip request.remote_addr",
                [REPLAY_METHOD] = "request.method",
                [REPLAY_TARGET] = "request.uri",
                [REPLAY_HOST] = "request.host",
                [REPLAY_LOGGER] = "logger"},
     .header_prefix = "request.headers.", .has_any_unit = true},
    {"traefik", .signs = "StartUTC StartLocal",
     .fields = {[REPLAY_TIME] = "StartUTC StartLocal",
                [REPLAY_CLIENT] = "ClientHost",
                [REPLAY_PEER] = "ClientAddr",
                [REPLAY_METHOD] = "RequestMethod",
                [REPLAY_TARGET] = "RequestPath",
                [REPLAY_HOST] = "RequestHost",
                [REPLAY_STATUS] = "DownstreamStatus"},
     .header_prefix = "request_", .duration_digits = 9},
    {NULL, .signs = "key", .fields = {[REPLAY_KEY] = "key", [REPLAY_TIMEOUT] = "timeout"}},
    {"cloudflare", .signs = "EdgeStartTimestamp EdgeEndTimestamp",
     .fields = {[REPLAY_TIME] = "EdgeStartTimestamp",
                [REPLAY_END] = "EdgeEndTimestamp",
                [REPLAY_METHOD] = "ClientRequestMethod",
                [REPLAY_TARGET] = "ClientRequestURI ClientRequestPath",
                [REPLAY_HOST] = "ClientRequestHost",
                [REPLAY_STATUS] = "EdgeResponseStatus",
                [REPLAY_AGENT] = "ClientRequestUserAgent",
                [REPLAY_REFERER] = "ClientRequestReferer"},
     .header_prefix = "RequestHeaders."},
    {"cloudfront", .signs = "x-edge-location x-edge-request-id",
     .fields = {[REPLAY_STAMP] = "timestamp(ms) timestamp time"}},
    {"iis", .signs = "s-ip s-port s-sitename sc-substatus sc-win32-status",
     .fields = {[REPLAY_STAMP] = "time"}, .duration_digits = 3},
    {"istio or envoy", .signs = "downstream_remote_address response_flags", .duration_digits = 3},
    {"nginx", .signs = "remote_addr",
     .fields = {[REPLAY_STAMP] = "msec time_iso8601 time_local time timestamp @timestamp"}},
    {"docker", .signs = "log", .fields = {[REPLAY_LINE] = "log"}, .is_wrapper = true},
    {.name = "sshd"},
    {NULL,
     .fields = {[REPLAY_TIME] = ("time timestamp @timestamp ts datetime start_time created_at "
                                 "request_creation_time time_utc time_ms timestamp_ms"),
                [REPLAY_STAMP] = "msec time_iso8601 time_local",
                [REPLAY_END] = "end_time",
                [REPLAY_DATE] = "date date_local date_utc",
                [REPLAY_CLIENT] = "remote_addr client_ip clientip c-ip remote_ip ip client",
                [REPLAY_PEER] = "downstream_remote_address",
                [REPLAY_FORWARDED] = "x_forwarded_for proxy_add_x_forwarded_for forwarded_for xff",
                [REPLAY_COST] = "cost",
                [REPLAY_DURATION] = "duration request_time time-taken duration_ms duration_us",
                [REPLAY_REQUEST] = "request",
                [REPLAY_METHOD] = "request_method method cs-method :method",
                [REPLAY_TARGET] = ("request_uri cs-uri uri url x-envoy-origin-path "
                                   "x-envoy-original-path path :path cs-uri-stem"),
                [REPLAY_QUERY] = "args query_string cs-uri-query",
                [REPLAY_HOST] =
                    ("host http_host authority :authority x-host-header cs-host server_name vhost"),
                [REPLAY_STATUS] = "status sc-status response_code status_code",
                [REPLAY_AGENT] = "user_agent",
                [REPLAY_REFERER] = "referer referrer http_referrer",
                [REPLAY_MESSAGE] = "level severity msg message",
                [REPLAY_LINE] = "line"},
     .header_prefix = "http_"},
};

static int fold(char letter) {
  return letter == '-' || letter == ' ' ? '_' : tolower((unsigned char)letter);
}

bool replay_is_name(replay_bytes word, const char *name) {
  size_t at = 0;
  while (at < word.length && name[at] && fold(word.data[at]) == fold(name[at]))
    at++;
  return at == word.length && !name[at];
}

int replay_find_name(const char *list, const char *name) {
  for (int place = 1; list && *list; place++) {
    replay_bytes word = {list, strcspn(list, " ")};
    if (replay_is_name(word, name))
      return place;
    list += word.length + (list[word.length] == ' ');
  }
  return 0;
}
