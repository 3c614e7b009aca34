/* Walks a YAML document, with errors that name the line. A function that gives false or NULL has
 * written the error. */
#ifndef TIDEGATE_POLICY_CONFIG_READER_H
#define TIDEGATE_POLICY_CONFIG_READER_H

#include "policy/matching.h"

#include <yaml.h>

#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define WORD LETTERS "0123456789_-"
#define HTTP_TOKEN WORD "!#$%&'*+.^`|~"

typedef struct reader {
  const char *name, *text;
  size_t length;
  config *settings; /* owns what reader_allocate gives */
  config_error *error;
  size_t allocated, overrides;
  size_t more_depth; /* that the document may have, beyond the usual */
  size_t merges;     /* that are being followed */
  yaml_document_t document;
} reader;

/* It stops somewhere past `most` bytes, and adds a NUL. NULL with errno set. */
char *reader_read_file(const char *path, size_t most, size_t *length);

/* On success, release the document with yaml_document_delete. */
bool reader_load(reader *in);

/* Line 0 stands for the whole file. Gives false. */
__attribute__((format(printf, 3, 4))) bool reader_fail(reader *in, size_t line, const char *format,
                                                       ...);
size_t reader_line(const yaml_node_t *node);

/* Zeroed memory that lasts as long as the configuration. */
void *reader_allocate(reader *in, size_t count, size_t size);
char *reader_copy(reader *in, const char *text);
void reader_free_blocks(config *settings);

/* Whether a field is absent or has nothing after its colon. */
bool reader_is_blank(const yaml_node_t *node);

/* A copy of a single value that is not blank. `what` names the field. */
char *reader_text(reader *in, const yaml_node_t *node, const char *what);

/* A single value counts as a list of one, and a blank as a list of none. */
size_t reader_count(const yaml_node_t *list);
const yaml_node_t *reader_item(reader *in, const yaml_node_t *list, size_t index);
bool reader_texts(reader *in, const yaml_node_t *list, const char *what, config_list *texts);

/* That there are from one to `most`. */
bool reader_check_count(reader *in, const yaml_node_t *node, const char *what, size_t count,
                        size_t most);

bool reader_made_of(const char *text, const char *characters);

size_t reader_pair_count(const yaml_node_t *mapping);
const yaml_node_t *reader_key(reader *in, const yaml_node_t *mapping, size_t index);
const yaml_node_t *reader_value(reader *in, const yaml_node_t *mapping, size_t index);

/* Finds the value of each of `names`, a list that ends in NULL. Other fields, and repeats, are
 * errors. Those that are left out are taken from any mappings after "<<". `values` must start
 * zeroed. */
bool reader_fields(reader *in, const yaml_node_t *mapping, const char *what,
                   const char *const *names, const yaml_node_t **values);

#endif
