/* A trie, whose roots are hosts and whose edges are the segments of paths. A node is known only by
 * the hash of the way to it, so a collision can add a rule to a set but never lose one. */
#include "policy/matching.h"

#include <stdlib.h>
#include <string.h>

#define ANY_HOST UINT64_C(0xcbf29ce484222325)
#define NO_RULE UINT32_MAX
#define MOST_HOST 255
/* A rule with more pairs of a host and a path is filed under its paths alone. */
#define MOST_PAIRS 64

typedef struct entry {
  uint64_t node;
  uint32_t rule; /* that ends at the node, or NO_RULE if the entry only says that it exists */
  uint32_t next; /* in its chain, or 0 */
} entry;

struct rule_index {
  rule_set all;
  bool has_hosts;
  uint32_t count, mask;
  uint32_t *chains;
  entry entries[]; /* from 1, and followed by the chains */
};

/* FNV-1a, in either case. */
static uint64_t descend(uint64_t node, const char *text, size_t length) {
  for (size_t i = 0; i < length; i++)
    node = (node ^ (uint64_t)(text[i] | 0x20)) * UINT64_C(0x100000001b3);
  return node;
}

static uint32_t *chain_of(const rule_index *index, uint64_t node) {
  return &index->chains[(node ^ node >> 32) & index->mask];
}

static void add_entry(rule_index *index, uint64_t node, uint32_t rule) {
  uint32_t *chain = chain_of(index, node);
  for (uint32_t at = *chain; rule == NO_RULE && at; at = index->entries[at].next)
    if (index->entries[at].node == node)
      return;
  index->entries[++index->count] = (entry){node, rule, *chain};
  *chain = index->count;
}

/* A star at the end stands for the rest, so such a pattern ends at the node before it. */
static void add_path(rule_index *index, uint64_t node, const char *pattern, uint32_t rule) {
  for (size_t length; *pattern && strcmp(pattern, "/*") != 0; pattern += length) {
    add_entry(index, node, NO_RULE);
    length = path_segment_length(pattern);
    node = descend(node, pattern, length);
  }
  add_entry(index, node, rule);
}

static size_t hosts_filed(const config_condition *match) {
  size_t hosts = match->hosts.count;
  return match->paths.count > 1 && hosts * match->paths.count > MOST_PAIRS ? 0 : hosts;
}

static void add_rule(rule_index *index, const config_condition *match, uint32_t rule) {
  size_t hosts = hosts_filed(match);
  index->has_hosts |= hosts > 0;
  index->all.words[rule / 64] |= UINT64_C(1) << rule % 64;
  for (size_t i = 0; i < hosts || i == 0; i++) {
    const char *host = hosts ? match->hosts.items[i] : "";
    host += *host == '*' ? strcspn(host, ".") : 0;
    for (size_t j = 0; j < match->paths.count || j == 0; j++)
      add_path(index, descend(ANY_HOST, host, strlen(host)),
               match->paths.count ? match->paths.items[j] : "", rule);
  }
}

rule_index *index_open(const config *settings) {
  size_t most = 1, chains = 2;
  for (size_t i = 0; i < settings->rule_count; i++) {
    const config_condition *match = &settings->rules[i].match;
    size_t nodes = match->paths.count + 1;
    for (size_t j = 0; j < match->paths.count; j++)
      for (const char *at = match->paths.items[j]; *at; at++)
        nodes += *at == '/';
    most += nodes * (hosts_filed(match) + 1);
  }
  while (chains < most)
    chains *= 2;
  rule_index *index = calloc(1, sizeof *index + most * sizeof(entry) + chains * sizeof(uint32_t));
  if (!index)
    return NULL;
  index->chains = (uint32_t *)(index->entries + most);
  index->mask = (uint32_t)chains - 1;
  for (uint32_t i = 0; i < settings->rule_count; i++)
    if (!settings->rules[i].never_matches)
      add_rule(index, &settings->rules[i].match, i);
  return index;
}

static void collect(const rule_index *index, uint64_t node, const char *path, rule_set *found) {
  bool exists = false;
  for (uint32_t at = *chain_of(index, node); at; at = index->entries[at].next) {
    const entry *each = &index->entries[at];
    exists |= each->node == node;
    if (each->node == node && each->rule != NO_RULE)
      found->words[each->rule / 64] |= UINT64_C(1) << each->rule % 64;
  }
  if (!exists || !*path)
    return;
  size_t length = path_segment_length(path);
  uint64_t named = descend(node, path, length), starred = descend(node, "/*", 2);
  collect(index, named, path + length, found);
  if (starred != named)
    collect(index, starred, path + length, found);
}

rule_set index_find(const rule_index *index, const char *host, const path_forms *path) {
  host = host && index->has_hosts ? host : "";
  /* These may be read in several ways, so every rule is tried. */
  if ((path && (path->unresolved || path->has_odd_separator)) || strchr(host, ','))
    return index->all;
  rule_set found = {0};
  const char *segments = path ? path->resolved : "";
  collect(index, ANY_HOST, segments, &found);
  span name = *host ? match_host_name(span_trim(host, host + strlen(host))) : (span){0};
  if (name.length > MOST_HOST)
    return index->all;
  for (size_t i = 0; i < name.length; i++)
    if (i == 0 || name.start[i] == '.')
      collect(index, descend(ANY_HOST, name.start + i, name.length - i), segments, &found);
  return found;
}
