/* A server's host and port, as text and from a redirect. */
#include <stdio.h>

#include "redis/topology/topology.h"

enum { LAST_PORT = 65535 };

int tg_number_parse(const char *text, size_t length, int most) {
  int64_t number = 0;
  for (size_t i = 0; i < length; i++) {
    number = number * 10 + (text[i] - '0');
    if (text[i] < '0' || text[i] > '9' || number > most)
      return -1;
  }
  return length > 0 ? (int)number : -1;
}

bool tg_location_set(tg_location *address, const char *host, size_t length, int64_t port) {
  if (length >= 2 && host[0] == '[' && host[length - 1] == ']') {
    host++;
    length -= 2;
  }
  if (length == 0 || length >= TG_HOST_SIZE || port < 1 || port > LAST_PORT)
    return false;
  memcpy(address->host, host, length);
  address->host[length] = '\0';
  address->port = (int)port;
  return strspn(address->host, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
                               "0123456789.-_:%") == length;
}

bool tg_location_parse(tg_location *address, const char *text, size_t length, int default_port) {
  size_t port = length;
  while (port > 0 && text[port - 1] != ':' && text[port - 1] != ']')
    port--;
  if (port == 0 || text[port - 1] == ']')
    return tg_location_set(address, text, length, default_port);
  return tg_location_set(address, text, port - 1,
                         tg_number_parse(text + port, length - port, LAST_PORT));
}

bool tg_location_is(const tg_location *address, const char *host, int port) {
  return address->port == port && strcmp(address->host, host) == 0;
}

const char *tg_location_format(const tg_location *address, char text[TG_LOCATION_TEXT_SIZE]) {
  if (address->port == 0)
    return memcpy(text, address->host, strlen(address->host) + 1);
  snprintf(text, TG_LOCATION_TEXT_SIZE, strchr(address->host, ':') ? "[%s]:%d" : "%s:%d",
           address->host, address->port);
  return text;
}

/* A node that is set not to give out hosts means the one by which it was reached. */
bool tg_location_redirect(tg_location *address, const tidegate_reply *reply) {
  size_t start = reply->length;
  while (start > 0 && reply->text[start - 1] != ' ')
    start--;
  const char *text = reply->text + start;
  size_t length = reply->length - start;
  tg_location sender = *address;
  if (length > 0 && text[0] == ':' && !memchr(text + 1, ':', length - 1))
    return tg_location_set(address, sender.host, strlen(sender.host),
                           tg_number_parse(text + 1, length - 1, UINT16_MAX));
  return tg_location_parse(address, text, length, 0);
}
