/* The start of a shared store's file. This is a stored format: see docs/formats.md. Linux only. */
#ifndef TG_LOCAL_FILE_HEADER_H
#define TG_LOCAL_FILE_HEADER_H

#include "os/proc.h"
#include "store/store.h"

#define TG_FILE_VERSION 2

typedef struct tg_file_header {
  char magic[8];
  uint32_t version;
  uint32_t ready;  /* 0 until this version's table is all there */
  uint64_t groups; /* of the table of version 1, or 0 if the file never had one */
  tg_secret secret;
  int64_t anchor;                /* the table's steady time less the machine's steady clock */
  char boot_id[TG_BOOT_ID_SIZE]; /* the boot for which `anchor` holds */
  uint32_t reserved;
  /* From version 2: the steady time by which the old table should be all as new. 0 once it is. */
  int64_t carried_until;
  uint64_t unused[4];
} tg_file_header;

_Static_assert(sizeof(tg_file_header) == 128, "the stored layout changed");

typedef struct tg_store_file {
  const tidegate_store *store;
  tidegate_error *error;
  int number;
  tg_boot boot;
  tg_file_header header; /* all zeros for an empty file */
  size_t length;         /* of the file */
  size_t allocated;
  size_t size, most_size; /* that the header gives the file, if it is ready */
} tg_store_file;

static inline size_t tg_file_table_offset(const tg_file_header *header) {
  return header->groups ? tg_version1_size(header->groups) : sizeof *header;
}

static inline bool tg_file_is_current(const tg_store_file *file) {
  return file->header.ready && file->header.version == TG_FILE_VERSION;
}

static inline bool tg_file_is_of_this_boot(const tg_store_file *file) {
  return memcmp(file->header.boot_id, file->boot.id, sizeof file->boot.id) == 0;
}

/* Fails with ERR_FORMAT unless the file is empty or sound. */
tidegate_status tg_file_read_header(tg_store_file *file);

/* Makes the file current, whether it is new or of version 1. Call with it locked, and read. */
tidegate_status tg_file_make_current(tg_store_file *file);

#endif
