/* The names of the Redis keys that a plan uses. */
#include "redis/protocol/protocol.h"
#include "store/identity.h"
#include "store/plan.h"

#define FORMAT_VERSION '1'
enum { TAG_DIGITS = 4 };

void tg_keys_make(const tg_plan *plan, tg_key *keys) {
  const tg_check *checks = plan->decision.checks;
  unsigned char owner[TG_DIGEST_SIZE + TG_MAX_IDENTITY], *identity = owner + TG_DIGEST_SIZE;
  for (size_t i = 0; i < plan->decision.count; i++) {
    const tidegate_item *item = &plan->call.items[checks[i].item];
    size_t index = checks[i].index;
    if (i == 0 || checks[i].item != checks[i - 1].item)
      tg_item_digest(item, plan->call.keys_are_digests, owner);
    keys[i].tag = (uint16_t)(owner[0] << 8 | owner[1]);
    keys[i].has_old = tg_identity_has_changed(item->limiter, index);
    for (int is_old = 0; is_old <= keys[i].has_old; is_old++) {
      tg_identity_form form = is_old ? TG_OLD_IDENTITY : TG_PRESENT_IDENTITY;
      tg_blake2b(owner, TG_DIGEST_SIZE + tg_limiter_identity(item->limiter, index, form, identity),
                 is_old ? keys[i].old_digest : keys[i].digest);
    }
  }
}

static char *put_hex(char *text, unsigned number, int digits) {
  while (digits-- > 0)
    *text++ = "0123456789abcdef"[number >> 4 * digits & 15];
  return text;
}

void tg_key_format(uint16_t tag, const unsigned char *digest, char suffix[TG_KEY_SUFFIX_SIZE]) {
  *suffix++ = FORMAT_VERSION;
  *suffix++ = ':';
  *suffix++ = '{';
  suffix = put_hex(suffix, tag, TAG_DIGITS);
  *suffix++ = '}';
  for (size_t i = 0; i < TG_DIGEST_SIZE; i++)
    suffix = put_hex(suffix, digest[i], 2);
}

/* Redis Cluster takes the XMODEM CRC-16 of the text between the braces. */
uint16_t tg_tag_slot(uint16_t tag) {
  char text[TAG_DIGITS];
  put_hex(text, tag, TAG_DIGITS);
  unsigned crc = 0;
  for (size_t i = 0; i < TAG_DIGITS; i++) {
    crc ^= (unsigned)text[i] << 8;
    for (int bit = 0; bit < 8; bit++)
      crc = crc << 1 ^ (crc & 0x8000 ? 0x1021 : 0);
  }
  return (uint16_t)(crc % TG_SLOTS);
}
