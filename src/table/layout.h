/* What a table is made of. It holds no pointers, so processes may map it at different addresses.
 * This is a stored format: see docs/formats.md.
 *
 * A header is followed by pages of one size. Nearly every page is a group of 256 slots with a lock
 * of its own. An entry's id, a keyed hash, leads through the directory to one group, and all that
 * happens to the entry happens under that lock. A group that fills up is split in two, so the table
 * grows a page at a time, and no group ever moves. */
#ifndef TG_TABLE_LAYOUT_H
#define TG_TABLE_LAYOUT_H

#include <stdatomic.h>
#include <stdint.h>

#define TG_GROUP_SLOTS 256
/* An entry goes in one of the eight slots from its home if it can, so one word of tags finds it. */
#define TG_NEAR_SLOTS 8

/* A word that is also read without the lock. */
typedef _Atomic uint64_t tg_word;

/* A stored instant is by the table's steady time, plus this, so that none is negative. */
#define TG_ORIGIN (INT64_C(1) << 54)
#define TG_UNTIL_MASK ((UINT64_C(1) << 56) - 1)
#define TG_SHARE_SHIFT 56

#define TG_COUNT_MASK ((UINT64_C(1) << 48) - 1)
#define TG_EXTRA_MASK ((UINT64_C(1) << 62) - 1)
/* In `count`. An entry with a list has only 40 bits for the count itself. */
enum { TG_LIST_START_SHIFT = 40, TG_LIST_SLOTS_SHIFT = 48, TG_CLASS_SHIFT = 56 };
/* In `extra`, if the entry has a list. Below them is the total of its units. */
enum {
  TG_HEAD_SHIFT = 40,
  TG_LENGTH_SHIFT = 50,
  TG_HAS_EMPTY_SHIFT = 60,
  TG_OF_HOLDERS_SHIFT = 61
};

/* In `extra` too: the entry is a note, and its list is bytes. */
#define TG_OF_BLOB (UINT64_C(1) << 62)

typedef struct tg_entry {
  uint64_t id;
  uint64_t rank; /* the share used, in the top byte, then `until`: the least is evicted first */
  uint64_t count;
  uint64_t extra;
} tg_entry;

/* As `pending`: the group's new contents are in the scratch page. */
#define TG_REBUILT UINT16_MAX

/* The first slots are homes for entries. The rest are a heap for their lists, each a ring of
 * records. All zeros is an empty group with no heap. */
typedef struct tg_group {
  tg_word owner; /* the id of the lock's holder, or 0 */
  tg_word stamp; /* the steady time of the last write by the table's own clock */
  /* A write is copied here first. While `pending` is its slot plus one, whoever takes the lock
   * from a dead holder finishes it. */
  tg_entry intent;
  _Atomic uint16_t pending;
  _Atomic uint16_t contended; /* rises when the lock is found taken */
  uint32_t released;          /* only a hint: the slot of the cap that last had a permit back */

  /* A rebuild replaces everything from here on. */
  uint16_t heap;      /* slots */
  uint16_t heap_used; /* from its start, by lists past and present */
  uint16_t used;      /* homes that were ever filled */
  uint16_t unused_too;
  /* 0 for a home that was never filled, else a byte of the entry's id. */
  uint8_t tags[TG_GROUP_SLOTS];
  tg_entry entries[TG_GROUP_SLOTS];
} tg_group;

/* The entries of one limit. `word` has a tag of 24 bits above the count of slots that they take. */
#define TG_CLASS_TAG_SHIFT 40
typedef struct tg_class {
  tg_word word;
  /* Every entry that a supplied clock dropped for being as new was so by this instant. It matters
   * only if that clock runs backwards. */
  tg_word forgotten;
} tg_class;

/* The directory is a binary tree under each of `roots` nodes, stored a level at a time. A node's
 * word is 0 until its parent is split. Then it has a page's number above five bits for the homes,
 * in eights, less one. An id belongs to the deepest node on its path that has a word. */
enum {
  TG_MOST_ROOTS = 11,
  TG_LEVELS = 28,
  TG_SHALLOW_LEVELS = 5, /* those that are in the header */
  TG_PAGE_SHIFT = 5,
  TG_SCRATCH_PAGE = 0,
  TG_CLASSES = 256
};

typedef struct tg_node {
  uint32_t depth, index;
} tg_node;

typedef struct tg_header {
  uint32_t roots;
  uint32_t most_pages;
  _Atomic uint32_t depth; /* of the deepest level */
  _Atomic uint32_t pages; /* that memory or the file has room for */
  _Atomic int64_t skew;   /* Unix time less the table's steady time */
  tg_word epoch;          /* how often a cap has been reset */
  tg_word notes[4];       /* see local/blocks.h */

  /* The lock on these and on the scratch page. It is taken with a group's lock held. */
  tg_word rebuilder;
  uint32_t top; /* pages in use */
  /* The rebuild that was last begun: its page and node, and the page of a split's other half. */
  uint32_t page, sibling;
  tg_node node;
  uint32_t unused;
  tg_word evictions;
  tg_word words[3]; /* for the journal and the block cache of a Redis store */

  uint32_t level_pages[32]; /* the first of each level that is not shallow */
  tg_class classes[TG_CLASSES];
  _Atomic uint32_t shallow[TG_MOST_ROOTS << TG_SHALLOW_LEVELS];
} tg_header;

_Static_assert(sizeof(tg_entry) == 32 && sizeof(tg_group) == 8512 && sizeof(tg_header) == 5760,
               "the stored layout changed");

#endif
