/* IP addresses and ranges. */
#ifndef TG_BASE_ADDRESS_H
#define TG_BASE_ADDRESS_H

#include <tidegate.h>

/* An IPv4 address is held as IPv4-mapped. */
typedef struct tg_address {
  unsigned char bytes[16];
} tg_address;

#define TG_MAPPED_BITS 96

typedef struct tg_range {
  tg_address first;
  int bits; /* of the 128 */
} tg_range;

#define TG_NO_RANGE "\"%.80s\" is not an IP address, or a range such as 10.0.0.0/8"

/* Takes a bare address too. */
bool tg_range_parse(const char *text, tg_range *range);
void tg_range_format(tg_range range, char text[TIDEGATE_ADDRESS_SIZE]);
tg_range tg_range_of(tg_address address, int bits);

/* Takes an address as logs and headers spell it, perhaps with a port, brackets or a zone. */
bool tg_address_parse(const char *text, size_t length, tg_address *address);

/* An IPv6 address is cut to `ipv6_prefix` bits, which the text shows unless that is 128. */
void tg_address_format(tg_address address, int ipv6_prefix, char text[TIDEGATE_ADDRESS_SIZE]);

bool tg_address_is_ipv4(const tg_address *address);
bool tg_address_is_loopback(const tg_address *address);
/* Not routed on the internet, so a proxy's or a neighbour's. */
bool tg_address_is_private(const tg_address *address);
bool tg_networks_contain(const tidegate_networks *networks, const tg_address *address);

/* The prefix that a setting of 0 to 128 stands for, or -1. */
static inline int tg_ipv6_prefix(int setting) {
  return setting == 0 ? 64 : setting > 0 && setting <= 128 ? setting : -1;
}

#endif
