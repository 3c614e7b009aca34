/* Messages on their way to one server over one connection, and their replies on the way back. */
#ifndef TG_REDIS_TRANSPORT_FLIGHT_H
#define TG_REDIS_TRANSPORT_FLIGHT_H

#include "redis/transport/pool.h"

/* A message, and who wants its replies. */
typedef struct tg_parcel {
  tidegate_exchange *exchange;
  const tidegate_message *message;
  struct tg_parcel *next;
} tg_parcel;

typedef struct tg_flight {
  tg_parcel *parcels; /* those not yet answered in full. NULL once the flight is over */
  size_t replies;     /* that the first has had */
  tg_connection *connection;
  int64_t deadline;
  bool sent;
} tg_flight;

/* Sets off with `flight->parcels`, all for one server. */
void tg_flight_start(tg_flight *flight, tg_pool *pool, int64_t now);

/* Waits until some flight can go on, or `until`, and takes each as far as it will go. Updates
 * `now`, and returns false if all are over. */
bool tg_flights_advance(tg_flight *flights, size_t count, tg_pool *pool, int64_t until,
                        int64_t *now);

#endif
