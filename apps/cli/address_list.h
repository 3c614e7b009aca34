/* Reads a list of addresses and ranges as they are published, one on each line. */
#ifndef CLI_ADDRESS_LIST_H
#define CLI_ADDRESS_LIST_H

#include "admin/admin.h"

/* `path` may be "-". Sets the request's `addresses`, which the caller frees even after a failure.
 * Returns false after printing an error. */
bool cli_read_address_list(const char *path, admin_request *request);

#endif
