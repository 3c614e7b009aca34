#include "base/address.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"

#define MAX_TEXT 96
#define MAPPED 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff
#define MOST_RANGES 1000000

typedef tg_range range;

/* In order, and none within another. */
struct tidegate_networks {
  size_t count;
  range ranges[];
};

static const range ipv4 = {{{MAPPED}}, TG_MAPPED_BITS};

static tg_address truncated(tg_address address, int bits) {
  for (int i = bits / 8; i < 16; i++)
    address.bytes[i] &= (unsigned char)(i == bits / 8 ? 0xff00 >> bits % 8 : 0);
  return address;
}

tg_range tg_range_of(tg_address address, int bits) {
  return (range){truncated(address, bits), bits};
}

bool tg_address_is_ipv4(const tg_address *address) {
  return memcmp(address, &ipv4.first, TG_MAPPED_BITS / 8) == 0;
}

static bool within(const range *ranges, size_t count, const tg_address *address) {
  for (size_t i = 0; i < count; i++) {
    tg_address first = truncated(*address, ranges[i].bits);
    if (memcmp(&first, &ranges[i].first, sizeof first) == 0)
      return true;
  }
  return false;
}

/* The value of one to five digits that end the text, or -1. */
static long small_number(const char *text) {
  size_t digits = strspn(text, "0123456789");
  return digits >= 1 && digits <= 5 && !text[digits] ? strtol(text, NULL, 10) : -1;
}

static bool is_port(const char *text) {
  return *text == ':' && small_number(text + 1) >= 0 && small_number(text + 1) <= 65535;
}

static bool parse_bare(const char *text, tg_address *address) {
  *address = ipv4.first;
  return strchr(text, ':') ? inet_pton(AF_INET6, text, address->bytes) == 1
                           : inet_pton(AF_INET, text, address->bytes + 12) == 1;
}

bool tg_address_parse(const char *text, size_t length, tg_address *address) {
  char copy[MAX_TEXT];
  if (length >= sizeof copy || memchr(text, '\0', length))
    return false;
  memcpy(copy, text, length);
  copy[length] = '\0';
  char *host = copy;
  char *end = strrchr(copy, ':');
  if (*copy == '[') {
    host++;
    end = strchr(copy, ']');
    if (!end || (end[1] && !is_port(end + 1)))
      return false;
    *end = '\0';
  } else if (end && memchr(copy, '.', (size_t)(end - copy))) { /* a port follows a dotted quad */
    if (!is_port(end))
      return false;
    *end = '\0';
  }
  if (strchr(host, ':'))
    host[strcspn(host, "%")] = '\0';
  return parse_bare(host, address);
}

void tg_address_format(tg_address address, int ipv6_prefix, char text[TIDEGATE_ADDRESS_SIZE]) {
  if (tg_address_is_ipv4(&address)) {
    /* By hand: inet_ntop goes through sprintf, which costs more than the decision it leads to. */
    for (int i = 12; i < 16; i++) {
      int byte = address.bytes[i];
      *text = (char)('0' + byte / 100);
      text += byte >= 100;
      *text = (char)('0' + byte / 10 % 10);
      text += byte >= 10;
      *text++ = (char)('0' + byte % 10);
      *text++ = i < 15 ? '.' : '\0';
    }
    return;
  }
  address = truncated(address, ipv6_prefix);
  inet_ntop(AF_INET6, address.bytes, text, TIDEGATE_ADDRESS_SIZE);
  size_t length = strlen(text);
  if (ipv6_prefix < 128)
    snprintf(text + length, TIDEGATE_ADDRESS_SIZE - length, "/%d", ipv6_prefix);
}

tidegate_status tidegate_address_key(const char *address, size_t length, int ipv6_prefix,
                                     char key[TIDEGATE_ADDRESS_SIZE]) {
  if (!address || !key || tg_ipv6_prefix(ipv6_prefix) < 0)
    return TIDEGATE_ERR_ARGUMENT;
  tg_address parsed;
  if (!tg_address_parse(address, length, &parsed))
    return TIDEGATE_ERR_ADDRESS;
  tg_address_format(parsed, tg_ipv6_prefix(ipv6_prefix), key);
  return TIDEGATE_OK;
}

bool tg_address_is_loopback(const tg_address *address) {
  static const range ranges[] = {{{{MAPPED, 127}}, TG_MAPPED_BITS + 8}, {{{[15] = 1}}, 128}};
  return within(ranges, sizeof ranges / sizeof *ranges, address);
}

bool tg_address_is_private(const tg_address *address) {
  static const range ranges[] = {{{{MAPPED, 10}}, TG_MAPPED_BITS + 8},
                                 {{{MAPPED, 172, 16}}, TG_MAPPED_BITS + 12},
                                 {{{MAPPED, 192, 168}}, TG_MAPPED_BITS + 16},
                                 {{{MAPPED, 100, 64}}, TG_MAPPED_BITS + 10},
                                 {{{MAPPED, 169, 254}}, TG_MAPPED_BITS + 16},
                                 {{{0xfc}}, 7},
                                 {{{0xfe, 0x80}}, 10}};
  return within(ranges, sizeof ranges / sizeof *ranges, address);
}

bool tg_range_parse(const char *text, range *parsed) {
  char host[MAX_TEXT];
  size_t length = strcspn(text, "/");
  if (length >= sizeof host)
    return false;
  memcpy(host, text, length);
  host[length] = '\0';
  int skipped = strchr(host, ':') ? 0 : TG_MAPPED_BITS;
  long bits = text[length] ? small_number(text + length + 1) : 128 - skipped;
  if (bits < 0 || bits > 128 - skipped || !parse_bare(host, &parsed->first))
    return false;
  parsed->bits = (int)bits + skipped;
  parsed->first = truncated(parsed->first, parsed->bits);
  return true;
}

void tg_range_format(tg_range given, char text[TIDEGATE_ADDRESS_SIZE]) {
  tg_address_format(given.first, given.bits, text);
  if (tg_address_is_ipv4(&given.first) && given.bits < 128)
    snprintf(text + strlen(text), sizeof "/32", "/%d", (given.bits - TG_MAPPED_BITS) & 31);
}

/* IPv4 lies inside ::/0 only by the way it is held here, so it is kept apart, and comes last. */
static int compare_ranges(const void *one, const void *other) {
  const range *a = one, *b = other;
  int order = tg_address_is_ipv4(&a->first) - tg_address_is_ipv4(&b->first);
  order = order ? order : memcmp(&a->first, &b->first, sizeof a->first);
  return order ? order : a->bits - b->bits;
}

static bool covers(const range *wider, const tg_address *address) {
  return tg_address_is_ipv4(&wider->first) == tg_address_is_ipv4(address) &&
         within(wider, 1, address);
}

tidegate_networks *tidegate_networks_open(const char *const *ranges, size_t count,
                                          tidegate_error *error) {
  if ((count && !ranges) || count > MOST_RANGES) {
    tg_error_set(error, TIDEGATE_ERR_ARGUMENT, "the ranges are missing, or number over a million");
    return NULL;
  }
  tidegate_networks *networks = malloc(sizeof *networks + count * sizeof(range));
  if (!networks) {
    tg_fail_plainly(error, TIDEGATE_ERR_MEMORY);
    return NULL;
  }
  range *all = networks->ranges;
  for (size_t i = 0; i < count; i++)
    if (!ranges[i] || !tg_range_parse(ranges[i], &all[i])) {
      tg_error_set(error, TIDEGATE_ERR_ADDRESS, TG_NO_RANGE, ranges[i] ? ranges[i] : "");
      free(networks);
      return NULL;
    }
  qsort(all, count, sizeof *all, compare_ranges);
  networks->count = 0;
  for (size_t i = 0; i < count; i++)
    if (!networks->count || !covers(&all[networks->count - 1], &all[i].first))
      all[networks->count++] = all[i];
  return networks;
}

bool tg_networks_contain(const tidegate_networks *networks, const tg_address *address) {
  size_t before = 0;
  for (size_t after = networks ? networks->count : 0; before < after;) {
    size_t middle = (before + after) / 2;
    if (compare_ranges(&networks->ranges[middle], &(range){*address, 128}) <= 0)
      before = middle + 1;
    else
      after = middle;
  }
  return before && covers(&networks->ranges[before - 1], address);
}

bool tidegate_networks_contain(const tidegate_networks *networks, const char *address) {
  tg_address parsed;
  return networks && address && tg_address_parse(address, strlen(address), &parsed) &&
         tg_networks_contain(networks, &parsed);
}

void tidegate_networks_close(tidegate_networks *networks) {
  free(networks);
}
