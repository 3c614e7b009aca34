/* The store of shell commands that name none: a file, so that it outlasts logins and reboots. */
#ifndef CLI_DEFAULT_STORE_H
#define CLI_DEFAULT_STORE_H

#include <limits.h>
#include <stdbool.h>

#define CLI_DEFAULT_URL_SIZE (3 * PATH_MAX + 32)

/* Writes its URL and makes its directory. Returns false after printing an error. */
bool cli_default_store(char url[CLI_DEFAULT_URL_SIZE]);

#endif
