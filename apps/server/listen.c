#include "server/listen.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool parse_path(const char *path, listen_address *address) {
  size_t length = strlen(path);
  if (length == 0 || length >= sizeof address->local.sun_path)
    return false;
  address->local.sun_family = AF_UNIX;
  memcpy(address->local.sun_path, path, length + 1);
  address->length = sizeof address->local;
  return true;
}

bool listen_parse(const char *text, listen_address *address) {
  memset(address, 0, sizeof *address);
  if (strncmp(text, "unix:", 5) == 0 || text[0] == '/')
    return parse_path(text[0] == '/' ? text : text + 5, address);

  const char *colon = strrchr(text, ':'), *digits = colon ? colon + 1 : text;
  unsigned long port = strtoul(digits, NULL, 10);
  if (!*digits || digits[strspn(digits, "0123456789")] || port > 65535)
    return false;
  char host[INET6_ADDRSTRLEN + 2] = "127.0.0.1";
  size_t length = colon ? (size_t)(colon - text) : 0;
  if (length >= sizeof host)
    return false;
  if (colon && strncmp(text, "localhost:", length + 1) != 0) {
    memcpy(host, text, length);
    host[length] = '\0';
  }
  if (host[0] == '[' && host[length - 1] == ']') {
    host[length - 1] = '\0';
    address->v6.sin6_family = AF_INET6;
    address->v6.sin6_port = htons((uint16_t)port);
    address->length = sizeof address->v6;
    return inet_pton(AF_INET6, host + 1, &address->v6.sin6_addr) == 1;
  }
  address->v4.sin_family = AF_INET;
  address->v4.sin_port = htons((uint16_t)port);
  address->length = sizeof address->v4;
  return inet_pton(AF_INET, host, &address->v4.sin_addr) == 1;
}

unsigned listen_format(const listen_address *address, char text[LISTEN_TEXT_SIZE]) {
  int family = address->any.sa_family;
  if (family == AF_UNIX) {
    snprintf(text, LISTEN_TEXT_SIZE, "unix:%s", address->local.sun_path);
    return 0;
  }
  char ip[INET6_ADDRSTRLEN];
  bool is_ipv4 = family == AF_INET;
  unsigned port = ntohs(is_ipv4 ? address->v4.sin_port : address->v6.sin6_port);
  inet_ntop(family, is_ipv4 ? (const void *)&address->v4.sin_addr : &address->v6.sin6_addr, ip,
            sizeof ip);
  snprintf(text, LISTEN_TEXT_SIZE, is_ipv4 ? "%s:%u" : "[%s]:%u", ip, port);
  return port;
}
