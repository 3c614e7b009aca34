/* Turns the bytes from a server into replies, with hiredis, in bounded time and memory. */
#ifndef TG_REDIS_TRANSPORT_READER_H
#define TG_REDIS_TRANSPORT_READER_H

#include <tidegate.h>

typedef struct tg_reader tg_reader;

tg_reader *tg_reader_open(void);
void tg_reader_close(tg_reader *reader);

/* False here or from tg_reader_next means that the stream cannot be read any further. */
bool tg_reader_feed(tg_reader *reader, const char *bytes, size_t length);

/* Sets `reply`, which lasts until the next call, or sets it to NULL if more bytes are needed. */
bool tg_reader_next(tg_reader *reader, const tidegate_reply **reply);

/* Whether all that was fed has been given out as replies. */
bool tg_reader_is_empty(const tg_reader *reader);

#endif
