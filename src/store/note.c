#include "store/note.h"

#include "core/limit.h"

/* The script reads the numbers, and the rule's id that follows them. */
enum { FLAGS = 1, SHOWN, IPV6_PREFIX, AT, UNTIL = 12, COUNT = 20, REST = 28 };
enum { IS_GENERIC = 1, IS_SHADOW = 2, HAS_NAME = 4, SHOWING_SHIFT = 3 };
enum { NAMED_SIZE = 8 + TIDEGATE_DIGEST_SIZE };

_Static_assert(REST + NAMED_SIZE + 8 + TIDEGATE_MAX_NAME + 2 * TG_MOST_SHOWN +
                       TIDEGATE_RULE_TEXT_SIZE <=
                   TG_MOST_BLOB,
               "a note must fit a blob");

static unsigned char *put(unsigned char *at, const void *bytes, size_t length) {
  return (unsigned char *)memcpy(at, bytes, length) + length;
}

void tg_note_pack(tg_note_kind kind, const tidegate_note *note, tg_blob *blob) {
  unsigned char *bytes = blob->bytes, *at = bytes + REST;
  bytes[0] = (unsigned char)kind;
  bytes[FLAGS] = (unsigned char)(note->name_is_generic * IS_GENERIC | note->is_shadow * IS_SHADOW |
                                 (*note->name ? HAS_NAME : 0) | note->showing << SHOWING_SHIFT);
  bytes[SHOWN] = (unsigned char)note->shown;
  bytes[IPV6_PREFIX] = (unsigned char)note->ipv6_prefix;
  tg_store_word(bytes + AT, (uint64_t)note->at);
  tg_store_word(bytes + UNTIL, (uint64_t)tg_min(note->until, TG_BEYOND));
  tg_store_word(bytes + COUNT, (uint64_t)note->count);
  if (*note->name) {
    tg_store_word(at, note->rule_id);
    at = put(at + 8, note->digest, sizeof note->digest);
    at = put(at, note->name, strlen(note->name) + 1);
    at = put(at, note->title, strlen(note->title) + 1);
    at = put(at, note->key_kind, strlen(note->key_kind) + 1);
  }
  *at++ = (unsigned char)note->text_length;
  *at++ = (unsigned char)(note->text_length >> 8);
  at = put(at, note->text, note->text_length);
  *at++ = '\0';
  if (note->detail && *note->detail)
    at = put(at, note->detail, strlen(note->detail) + 1);
  blob->length = (size_t)(at - bytes);
}

static const char *take_string(const unsigned char **at, const unsigned char *end, size_t most) {
  const char *text = (const char *)*at;
  size_t length = strnlen(text, (size_t)(end - *at));
  if (length > most || *at + length == end)
    return NULL;
  *at += length + 1;
  return text;
}

static int64_t number_at(const unsigned char *bytes) {
  return tg_max(tg_min((int64_t)tg_load_word(bytes), TG_BEYOND), 0);
}

tg_note_kind tg_note_unpack(const unsigned char *bytes, size_t length, tidegate_note *note) {
  if (length < REST || length > TG_MOST_BLOB || bytes[0] > TG_OVERRIDE_NOTE)
    return 0;
  const unsigned char *at = bytes + REST, *end = bytes + length;
  *note = (tidegate_note){.name = "",
                          .title = "",
                          .key_kind = "",
                          .shown = bytes[SHOWN] % 4,
                          .count = number_at(bytes + COUNT),
                          .at = number_at(bytes + AT),
                          .until = number_at(bytes + UNTIL),
                          .name_is_generic = bytes[FLAGS] & IS_GENERIC,
                          .is_shadow = bytes[FLAGS] & IS_SHADOW,
                          .showing = (bytes[FLAGS] >> SHOWING_SHIFT) % 3,
                          .ipv6_prefix = bytes[IPV6_PREFIX] % 129};
  note->until = note->until == TG_BEYOND ? TIDEGATE_NEVER : note->until;
  if (bytes[FLAGS] & HAS_NAME) {
    if (end - at < NAMED_SIZE)
      return 0;
    note->rule_id = tg_load_word(at);
    note->id = tg_load_word(memcpy(note->digest, at + 8, sizeof note->digest));
    at += NAMED_SIZE;
    if (!(note->name = take_string(&at, end, TIDEGATE_MAX_NAME)) ||
        !(note->title = take_string(&at, end, TG_MOST_SHOWN)) ||
        !(note->key_kind = take_string(&at, end, TG_MOST_SHOWN)))
      return 0;
  }
  if (end - at < 3)
    return 0;
  note->text = (const char *)at + 2;
  note->text_length = (size_t)(at[0] | at[1] << 8);
  if (note->text_length >= (size_t)tg_min(end - at - 2, TIDEGATE_RULE_TEXT_SIZE) ||
      note->text[note->text_length])
    return 0;
  at += 2 + note->text_length + 1;
  note->detail = at < end && bytes[0] >= TG_BLOCK_NOTE && note->text_length <= TG_MOST_SHOWN
                     ? take_string(&at, end, TIDEGATE_MAX_DETAIL)
                     : "";
  return note->detail ? bytes[0] : 0;
}

tidegate_note tg_note_merge(const tidegate_note *earlier, const tidegate_note *later) {
  tidegate_note merged = later->count ? *later : *earlier;
  merged.count = earlier->count + later->count;
  merged.until = later->until;
  return merged;
}

void tg_subject_of_key(const char *name, const unsigned char *digest, tg_subject *subject) {
  subject->bytes[0] = digest ? TG_OF_KEY : TG_OF_NAME;
  unsigned char *at = subject->bytes + 1;
  at = put(digest ? put(at, digest, TIDEGATE_DIGEST_SIZE) : at, name, strlen(name));
  subject->length = (size_t)(at - subject->bytes);
}

void tg_subject_of_range(tg_range range, tg_subject *subject) {
  subject->bytes[0] = TG_OF_RANGE;
  subject->bytes[1] = (unsigned char)range.bits;
  subject->length =
      (size_t)(put(subject->bytes + 2, &range.first, sizeof range.first) - subject->bytes);
}

void tg_block_pack(const tg_subject *subject, const tidegate_note *note, tg_buffer *items) {
  tg_blob blob;
  unsigned char item[2 + sizeof subject->bytes + TG_MOST_BLOB];
  tg_note_pack(tg_block_kind(subject), note, &blob);
  item[0] = (unsigned char)subject->length;
  item[1] = (unsigned char)(subject->length >> 8);
  unsigned char *end = put(put(item + 2, subject->bytes, subject->length), blob.bytes, blob.length);
  tg_buffer_add_item(items, item, (size_t)(end - item));
}

size_t tg_block_unpack(const unsigned char *bytes, size_t length, tg_subject *subject,
                       tidegate_note *note) {
  subject->length = length < 2 ? 0 : (size_t)(bytes[0] | bytes[1] << 8);
  size_t start = 2 + subject->length;
  if (!subject->length || subject->length > sizeof subject->bytes || start > length ||
      length > TG_MOST_BLOB)
    return 0;
  memcpy(subject->bytes, bytes + 2, subject->length);
  if (tg_note_unpack(bytes + start, length - start, note) != tg_block_kind(subject))
    note->until = 0;
  return start;
}
