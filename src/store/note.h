/* Notes as bytes, and what each is about. This is a stored format: see docs/formats.md. */
#ifndef TG_STORE_NOTE_H
#define TG_STORE_NOTE_H

#include "base/address.h"
#include "base/buffer.h"
#include "table/blob.h"

#define TG_DENIAL_LIFE (3600 * TIDEGATE_SECOND)
#define TG_MOST_SHOWN 200 /* bytes of a title, a kind of key, a label or a key */

typedef enum tg_note_kind {
  TG_RULE_NOTE = 1,
  TG_DENIAL_NOTE,
  TG_BLOCK_NOTE,
  TG_OVERRIDE_NOTE
} tg_note_kind;

/* Sets the blob's bytes and length. */
void tg_note_pack(tg_note_kind kind, const tidegate_note *note, tg_blob *blob);

/* The note points into the bytes. 0 if they are no note. */
tg_note_kind tg_note_unpack(const unsigned char *bytes, size_t length, tidegate_note *note);

/* Adds a denial to an earlier one's note. One with no count only ends the earlier. */
tidegate_note tg_note_merge(const tidegate_note *earlier, const tidegate_note *later);

/* When there are too many denials, the least of these goes first. Each doubling of the count is
 * worth five minutes, so that a crowd of clients who were denied once displaces no offender. */
static inline int64_t tg_note_claim(const tidegate_note *note) {
  return note->at + (63 - __builtin_clzll((uint64_t)note->count | 1)) * 300 * TIDEGATE_SECOND;
}

/* What a note is about, as bytes that are the same for all who use a store. */
typedef struct tg_subject {
  size_t length;
  unsigned char bytes[1 + TIDEGATE_DIGEST_SIZE + TIDEGATE_MAX_NAME];
} tg_subject;

enum { TG_OF_RANGE = 'a', TG_OF_KEY = 'k', TG_OF_NAME = 'n', TG_OF_OVERRIDE = 'o' };

/* With no digest, it is the name itself. */
void tg_subject_of_key(const char *name, const unsigned char *digest, tg_subject *subject);
void tg_subject_of_range(tg_range range, tg_subject *subject);

/* A block or an override as it travels: the subject's length in two bytes, the subject, and the
 * note. Unpacking sets `until` to 0 if there is no note. It returns where the note starts, or 0 if
 * the bytes are not that. */
void tg_block_pack(const tg_subject *subject, const tidegate_note *note, tg_buffer *items);
size_t tg_block_unpack(const unsigned char *bytes, size_t length, tg_subject *subject,
                       tidegate_note *note);

static inline tg_note_kind tg_block_kind(const tg_subject *subject) {
  return subject->bytes[0] == TG_OF_OVERRIDE ? TG_OVERRIDE_NOTE : TG_BLOCK_NOTE;
}

#endif
