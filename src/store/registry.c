#include "store/registry.h"

/* A thread notes this many denials a second one by one, and ever fewer of the rest. */
#define EXACT_DENIALS 2048

static tidegate_note note_of(const tidegate_limiter *limiter) {
  const tidegate_limiter_options *options = &limiter->options;
  return (tidegate_note){.name = limiter->name,
                         .title = options->title,
                         .key_kind = options->key_kind,
                         .text = "",
                         .rule_id = limiter->rule_id,
                         .name_is_generic = options->name_is_generic,
                         .is_shadow = options->is_shadow,
                         .showing = options->showing,
                         .ipv6_prefix = options->ipv6_prefix};
}

static tidegate_note note_with_text(const tidegate_limiter *limiter,
                                    char text[TIDEGATE_RULE_TEXT_SIZE]) {
  tidegate_note note = note_of(limiter);
  tidegate_rule_format(&limiter->rule, text);
  note.text = text;
  note.text_length = strlen(text);
  return note;
}

void tg_registry_prepare(tidegate_limiter *limiter) {
  char text[TIDEGATE_RULE_TEXT_SIZE];
  tidegate_note note = note_with_text(limiter, text);
  tg_blob blob;
  tg_note_pack(TG_RULE_NOTE, &note, &blob);
  limiter->rule_id = tg_siphash(&(tg_secret){{0}}, blob.bytes, blob.length);
  limiter->name_bit = tg_name_bit(limiter->name, strlen(limiter->name));
  limiter->announced_at = -TG_ANNOUNCE_INTERVAL;
}

/* The note must outlast every key's state, or `reset` could not reach that. */
static int64_t life_of(const tidegate_limiter *limiter, int64_t lasts) {
  int64_t life = tg_max(TG_DAY, tg_min(lasts, TG_HORIZON));
  for (size_t i = 0; i < limiter->rule.count; i++) {
    const tidegate_limit *limit = &limiter->rule.limits[i];
    life =
        tg_max(life, 2 * (limit->algorithm == TIDEGATE_BAN ? limit->longest_ban : limit->window));
  }
  return life + TG_ANNOUNCE_INTERVAL;
}

void tg_register_rule(tidegate_limiter *limiter, int64_t now, int64_t lasts) {
  char text[TIDEGATE_RULE_TEXT_SIZE];
  tidegate_note note = note_with_text(limiter->base ? limiter->base : limiter, text);
  note.at = now;
  note.until = lasts < 0 ? now : now + life_of(limiter, lasts);
  bool is_kept = limiter->store->kind->keep(limiter->store, TG_RULE_NOTE, &note);
  /* One that failed is tried again in a second. */
  atomic_store_explicit(&limiter->announced_at,
                        is_kept ? now : now - TG_ANNOUNCE_INTERVAL + TIDEGATE_SECOND,
                        memory_order_relaxed);
}

/* The server and Python put a mark before an address that stands in for another kind of key. */
static bool read_address(const char *key, size_t length, char text[TIDEGATE_ADDRESS_SIZE]) {
  size_t mark = length > 3 && memcmp(key, "ip:", 3) == 0 ? 3
                : length && (unsigned char)*key >= 0xfe  ? 1
                                                         : 0;
  length -= mark;
  if (!length || length >= TIDEGATE_ADDRESS_SIZE)
    return false;
  memcpy(text, key + mark, length);
  text[length] = '\0';
  tg_range range;
  return strlen(text) == length && tg_range_parse(text, &range);
}

tidegate_note tg_note_of_key(const tidegate_item *item, bool is_digest, const char *label,
                             char space[TIDEGATE_ADDRESS_SIZE]) {
  tidegate_note note = note_of(item->limiter);
  tg_item_digest(item, is_digest, note.digest);
  if (label && *label) {
    note.shown = TIDEGATE_SHOWN_BY_LABEL;
    note.text = label;
    note.text_length = strnlen(label, TG_MOST_SHOWN);
  } else if (is_digest || note.showing == TIDEGATE_SHOW_NOTHING) {
    note.shown = TIDEGATE_SHOWN_BY_ID;
  } else if (read_address(item->key, item->key_length, space)) {
    note.shown = TIDEGATE_SHOWN_BY_ADDRESS;
    note.text = space;
    note.text_length = strlen(space);
  } else if (note.showing == TIDEGATE_SHOW_KEYS || !item->key_length) {
    note.shown = TIDEGATE_SHOWN_BY_KEY;
    note.text = item->key_length ? item->key : "";
    note.text_length = (size_t)tg_min((int64_t)item->key_length, TG_MOST_SHOWN);
  }
  return note;
}

/* How many denials this one is to stand for, which may be none. Multiples of the golden ratio are
 * spread evenly and have no period, so clients who take turns are sampled alike. */
static int64_t weigh(int64_t now) {
  static _Thread_local struct {
    int64_t second;
    uint32_t seen;
  } recent;
  if (recent.second != now >> 20) {
    recent.second = now >> 20;
    recent.seen = 0;
  }
  uint32_t seen = recent.seen++;
  if (seen < EXACT_DENIALS)
    return 1;
  int shift = 32 - __builtin_clz(seen / EXACT_DENIALS);
  return seen * UINT32_C(0x9e3779b9) >> (32 - shift) ? 0 : INT64_C(1) << shift;
}

__attribute__((noinline)) static void note_key(const tidegate_item *item, bool is_digest,
                                               const char *label, int64_t now, int64_t wait,
                                               int64_t count) {
  char space[TIDEGATE_ADDRESS_SIZE];
  tidegate_note note = tg_note_of_key(item, is_digest, label, space);
  note.at = now;
  note.until = tg_add_saturating(now, wait);
  note.count = count;
  item->limiter->store->kind->keep(item->limiter->store, TG_DENIAL_NOTE, &note);
}

void tg_log_denial(const tidegate_item *item, const char *label, int64_t now, int64_t wait) {
  int64_t count = weigh(now);
  if (count)
    note_key(item, false, label, now, wait, count);
}

void tg_log_reset(const tidegate_item *item, bool is_digest, int64_t now) {
  note_key(item, is_digest, NULL, now, 0, 0);
}
