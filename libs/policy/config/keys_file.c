/* Reads a rule's file of keys. */
#include "policy/config/rules.h"

#include <csv.h>
#include <errno.h>
#include <openssl/crypto.h>
#include <openssl/sha.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "policy/config/reader.h"

#define HEX "0123456789abcdefABCDEF"
enum {
  MOST_ROWS = 1000000,
  MOST_BYTES = 512 << 20,
  MOST_CELLS = 64,
  MOST_LABEL = 200,
  DIGITS = 2 * SHA256_DIGEST_LENGTH
};
enum { HASH, PLAN, LABEL, COLUMNS };

typedef struct listed_key {
  unsigned char hash[SHA256_DIGEST_LENGTH];
  uint32_t plan, line;
  uint32_t label; /* where it starts in `labels` */
} listed_key;

struct config_keys {
  size_t count, capacity;
  listed_key *items; /* in order of hash */
  char *labels;
  size_t labels_size;
};

typedef struct reading {
  reader in;
  const config_rule *rule;
  struct config_keys *keys;
  FILE *labels;
  bool has_failed;
  size_t line;
  size_t columns[COLUMNS];
  size_t cell_count;
  char cells[MOST_CELLS][MOST_LABEL + 1];
} reading;

static int compare_keys(const void *a, const void *b) {
  return memcmp(a, b, SHA256_DIGEST_LENGTH);
}

const config_tier *keys_find(const config_rule *rule, const char *key, size_t length,
                             const char **label) {
  unsigned char hash[SHA256_DIGEST_LENGTH];
  const struct config_keys *keys = rule->keys;
  const listed_key *found =
      keys->count && SHA256((const unsigned char *)key, length, hash)
          ? bsearch(hash, keys->items, keys->count, sizeof *found, compare_keys)
          : NULL;
  *label = found && keys->labels[found->label] ? keys->labels + found->label : NULL;
  return found ? &rule->plans[found->plan] : NULL;
}

void keys_free(struct config_keys *keys) {
  if (!keys)
    return;
  free(keys->items);
  free(keys->labels);
  free(keys);
}

/* sha256sum writes a dash after it. */
static bool is_hash(const char *cell) {
  return strspn(cell, HEX) == DIGITS && !cell[DIGITS + strspn(cell + DIGITS, " *-")];
}

static const config_tier *find_plan(const config_rule *rule, const char *name) {
  for (size_t i = 0; i < rule->plan_count; i++)
    if (strcasecmp(rule->plans[i].name, name) == 0)
      return &rule->plans[i];
  return NULL;
}

static const char *cell_of(const reading *self, int column) {
  return self->columns[column] < self->cell_count ? self->cells[self->columns[column]] : "";
}

/* A row that names no key and no plan is blank, a comment, or above the first key, a title or the
 * headings. */
static bool has_key(const reading *self) {
  bool is_blank = true;
  for (size_t i = 0; i < self->cell_count && **self->cells != '#'; i++) {
    is_blank &= !*self->cells[i];
    if (is_hash(self->cells[i]) || find_plan(self->rule, self->cells[i]))
      return true;
  }
  return self->keys->count && !is_blank;
}

static void read_headings(reading *self) {
  static const char *const words[COLUMNS][4] = {
      {"sha", "hash", "key"}, {"plan", "tier"}, {"label", "customer", "name"}};
  size_t found[COLUMNS] = {SIZE_MAX, SIZE_MAX, SIZE_MAX};
  for (int column = 0; column < COLUMNS; column++)
    for (const char *const *word = words[column]; *word; word++)
      for (size_t i = 0; found[column] == SIZE_MAX && i < self->cell_count; i++)
        if (strcasestr(self->cells[i], *word) && i != found[HASH] && i != found[PLAN])
          found[column] = i;
  if (found[HASH] != SIZE_MAX && found[PLAN] != SIZE_MAX)
    memcpy(self->columns, found, sizeof found);
}

/* No message quotes a cell that may be a key itself. */
static bool add_key(reading *self) {
  struct config_keys *keys = self->keys;
  const char *hash = cell_of(self, HASH), *name = cell_of(self, PLAN);
  const config_tier *plan = find_plan(self->rule, name);
  if (!is_hash(hash))
    return reader_fail(
        &self->in, self->line,
        "column %zu must be the key's SHA-256, as 64 hex digits from: printf %%s KEY | sha256sum",
        self->columns[HASH] + 1);
  if (!plan)
    return reader_fail(
        &self->in, self->line, "the rule \"%s\" has no plan \"%.12s%s\", which is in column %zu",
        self->rule->name, name, strlen(name) > 12 ? "..." : "", self->columns[PLAN] + 1);
  if (keys->count == MOST_ROWS)
    return reader_fail(&self->in, self->line, "more than %d keys", MOST_ROWS);
  if (keys->count == keys->capacity) {
    listed_key *grown =
        realloc(keys->items, (keys->capacity = 2 * keys->count + 64) * sizeof *grown);
    if (!grown)
      return reader_fail(&self->in, 0, "out of memory");
    keys->items = grown;
  }
  listed_key *key = &keys->items[keys->count++];
  *key = (listed_key){.plan = (uint32_t)(plan - self->rule->plans),
                      .line = (uint32_t)self->line,
                      .label = (uint32_t)ftell(self->labels)};
  for (size_t i = 0; i < DIGITS; i++)
    key->hash[i / 2] =
        (unsigned char)(key->hash[i / 2] << 4 | OPENSSL_hexchar2int((unsigned char)hash[i]));
  fwrite(cell_of(self, LABEL), 1, strlen(cell_of(self, LABEL)) + 1, self->labels);
  return true;
}

static void take_cell(void *text, size_t length, void *context) {
  reading *self = context;
  span cell = span_trim(text, (char *)text + length);
  if (self->cell_count < MOST_CELLS)
    snprintf(self->cells[self->cell_count++], sizeof *self->cells, "%.*s", (int)cell.length,
             cell.start);
}

static void take_row(int end, void *context) {
  (void)end;
  reading *self = context;
  if (!has_key(self) && !self->keys->count)
    read_headings(self);
  else if (has_key(self) && !self->has_failed)
    self->has_failed = !add_key(self);
  self->cell_count = 0;
}

/* Whichever follows the first hash, or comes before it at the end of a row. */
static char find_separator(const char *text) {
  for (const char *at = text; *(at += strcspn(at, HEX)); at += strspn(at, HEX)) {
    if (strspn(at, HEX) != DIGITS)
      continue;
    const char *after = at + DIGITS + strspn(at + DIGITS, "\" *-");
    if (*after && strchr(",;\t|", *after))
      return *after;
    while (at > text && strchr("\" ", at[-1]))
      at--;
    return *(at > text && strchr(";\t|", at[-1]) ? at - 1 : ",");
  }
  return ',';
}

static int is_space(unsigned char byte) {
  return byte == ' ';
}

static bool read_rows(reading *self, const char *text, size_t length) {
  if (strlen(text) != length)
    return reader_fail(&self->in, 0, "it is not plain text: save it as CSV in UTF-8");
  struct csv_parser parser;
  csv_init(&parser, CSV_APPEND_NULL);
  csv_set_delim(&parser, (unsigned char)find_separator(text));
  csv_set_space_func(&parser, is_space);
  csv_set_blk_size(&parser, 1 << 16);
  /* A quote that is never closed takes the rows after it for one label, so none may span lines. */
  for (const char *at = text + (strncmp(text, "\xef\xbb\xbf", 3) ? 0 : 3);
       *at && !self->has_failed;) {
    size_t size = strcspn(at, "\r\n");
    self->line++;
    csv_set_opts(&parser, CSV_APPEND_NULL);
    bool is_parsed = csv_parse(&parser, at, size, take_cell, take_row, self) == size;
    csv_set_opts(&parser, CSV_APPEND_NULL | CSV_STRICT | CSV_STRICT_FINI);
    if (!is_parsed || csv_fini(&parser, take_cell, take_row, self))
      self->has_failed = !reader_fail(&self->in, self->line, "a quote is not closed on its line");
    at += size + (at[size] == '\r');
    at += *at == '\n';
  }
  csv_free(&parser);
  return !self->has_failed;
}

static bool sort_keys(reading *self) {
  struct config_keys *keys = self->keys;
  if (keys->count)
    qsort(keys->items, keys->count, sizeof *keys->items, compare_keys);
  for (const listed_key *key = keys->items; keys->count && ++key < keys->items + keys->count;)
    if (!compare_keys(key - 1, key) && key[-1].plan != key->plan)
      return reader_fail(&self->in, key->line, "line %u gives this key another plan", key[-1].line);
  return true;
}

static bool read_keys(const config *settings, config_rule *rule, config_error *error) {
  size_t length;
  char *text = reader_read_file(rule->keys_path, MOST_BYTES, &length);
  if (!text)
    return config_fail(settings, rule->keys_line, error, "%.300s: %s", rule->keys_path,
                       strerror(errno));
  reading self = {.in = {.name = rule->keys_path, .error = error},
                  .rule = rule,
                  .columns = {HASH, PLAN, LABEL}};
  self.keys = rule->keys = calloc(1, sizeof *rule->keys);
  self.labels = self.keys ? open_memstream(&self.keys->labels, &self.keys->labels_size) : NULL;
  bool is_read = !self.labels ? reader_fail(&self.in, 0, "out of memory")
                 : length > MOST_BYTES
                     ? reader_fail(&self.in, 0, "larger than %d MiB", MOST_BYTES >> 20)
                     : read_rows(&self, text, length) && sort_keys(&self);
  free(text);
  bool has_labels = self.labels && !ferror(self.labels);
  has_labels = self.labels && fclose(self.labels) == 0 && has_labels;
  return is_read && (has_labels || reader_fail(&self.in, 0, "out of memory"));
}

bool config_read_keys(config *settings, config_error *error) {
  for (size_t i = 0; i < settings->rule_count; i++)
    if (settings->rules[i].keys_path && !read_keys(settings, &settings->rules[i], error))
      return false;
  return true;
}

size_t config_key_count(const config_rule *rule) {
  return rule && rule->keys ? rule->keys->count : 0;
}

bool config_may_replace(const config *settings, const config *old, config_error *error) {
  for (const config_rule *rule = settings->rules; rule < settings->rules + settings->rule_count;
       rule++)
    if (rule->keys && !rule->keys->count && config_key_count(config_find_rule(old, rule->name)))
      return config_fail(settings, rule->keys_line, error,
                         "%.300s has no keys, so every customer would get the anonymous limit. If "
                         "that is meant, restart instead of reloading",
                         rule->keys_path);
  return true;
}
