#include "policy/config/reader.h"

#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

/* libyaml's time grows with the square of depth and of anchors, and aliases multiply content. */
#define MAX_DEPTH 16
#define MAX_ANCHORS 1024
#define MAX_FIELDS 32
#define MAX_ALLOCATED (64 << 20)

struct config_block {
  struct config_block *next;
  max_align_t bytes[];
};

__attribute__((format(printf, 4, 0))) static void
fail(const char *name, size_t line, config_error *error, const char *format, va_list arguments) {
  if (!error)
    return;
  char *message = error->message;
  int used = line ? sprintf(message, "%.400s:%zu: ", name, line)
                  : sprintf(message, *name ? "%.400s: " : "%s", name);
  vsnprintf(message + used, sizeof error->message - (size_t)used, format, arguments);
}

bool reader_fail(reader *in, size_t line, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  fail(in->name, line, in->error, format, arguments);
  va_end(arguments);
  return false;
}

bool config_fail(const config *settings, size_t line, config_error *error, const char *format,
                 ...) {
  va_list arguments;
  va_start(arguments, format);
  fail(settings->name, line, error, format, arguments);
  va_end(arguments);
  return false;
}

char *reader_read_file(const char *path, size_t most, size_t *length) {
  char *text = NULL, piece[1 << 16];
  FILE *file = fopen(path, "rb"), *copy = file ? open_memstream(&text, length) : NULL;
  bool is_read = copy;
  for (size_t size, total = 0;
       is_read && total <= most && (size = fread(piece, 1, sizeof piece, file)); total += size)
    is_read = fwrite(piece, 1, size, copy) == size;
  is_read = is_read && !ferror(file);
  int failure = errno;
  is_read = copy && fclose(copy) == 0 && is_read;
  if (file)
    fclose(file);
  if (!is_read)
    free(text);
  errno = failure;
  return is_read ? text : NULL;
}

bool reader_check_count(reader *in, const yaml_node_t *node, const char *what, size_t count,
                        size_t most) {
  if (count == 0)
    return reader_fail(in, reader_line(node), "%s has no value", what);
  return count <= most ||
         reader_fail(in, reader_line(node), "%s has more than %zu entries", what, most);
}

bool reader_made_of(const char *text, const char *characters) {
  return *text && !text[strspn(text, characters)];
}

size_t reader_line(const yaml_node_t *node) {
  return node->start_mark.line + 1;
}

/* Text pasted from a web page may hold these, and they look like spaces. 0 if there is none. */
static size_t find_no_break_space(const char *text, size_t length) {
  bool in_comment = false;
  for (size_t i = 0, line = 1; i + 1 < length; line += text[i++] == '\n') {
    in_comment = text[i] == '#' || (in_comment && text[i] != '\n');
    if (!in_comment && memcmp(text + i, "\xc2\xa0", 2) == 0)
      return line;
  }
  return 0;
}

static bool fail_syntax(reader *in, const yaml_parser_t *parser) {
  if (parser->error == YAML_MEMORY_ERROR)
    return reader_fail(in, 0, "out of memory");
  if (parser->error == YAML_READER_ERROR) {
    size_t line = 1;
    for (size_t i = 0; i < parser->problem_offset; i++)
      line += in->text[i] == '\n';
    return reader_fail(in, line, "%s: save the file as UTF-8 text", parser->problem);
  }
  size_t line = parser->problem_mark.line + 1;
  if (parser->buffer.pointer < parser->buffer.last && *parser->buffer.pointer == '\t')
    return reader_fail(in, line, "found a tab: YAML is indented with spaces");
  size_t odd_line = find_no_break_space(in->text, in->length);
  if (odd_line > 0 && odd_line <= line)
    return reader_fail(in, odd_line, "found a no-break space: YAML needs ordinary ones");
  if (parser->context)
    return reader_fail(in, line, "not valid YAML: %s, %s from line %zu", parser->problem,
                       parser->context, parser->context_mark.line + 1);
  return reader_fail(in, line, "not valid YAML: %s", parser->problem);
}

static bool check_shape(reader *in, yaml_parser_t *parser) {
  size_t depth = 0, anchors = 0, documents = 0;
  for (;;) {
    yaml_event_t event;
    if (!yaml_parser_parse(parser, &event))
      return fail_syntax(in, parser);
    yaml_event_type_t type = event.type;
    size_t line = event.start_mark.line + 1;
    bool opens = type == YAML_SEQUENCE_START_EVENT || type == YAML_MAPPING_START_EVENT;
    bool content = opens || (type == YAML_SCALAR_EVENT && event.data.scalar.length > 0);
    anchors += (type == YAML_SCALAR_EVENT && event.data.scalar.anchor) ||
               (type == YAML_SEQUENCE_START_EVENT && event.data.sequence_start.anchor) ||
               (type == YAML_MAPPING_START_EVENT && event.data.mapping_start.anchor);
    yaml_event_delete(&event);
    depth += opens;
    depth -= type == YAML_SEQUENCE_END_EVENT || type == YAML_MAPPING_END_EVENT;
    documents += type == YAML_DOCUMENT_START_EVENT;
    if (depth > MAX_DEPTH + in->more_depth)
      return reader_fail(in, line, "nested more than %zu deep", MAX_DEPTH + in->more_depth);
    if (anchors > MAX_ANCHORS)
      return reader_fail(in, line, "more than %d anchors", MAX_ANCHORS);
    if (documents > 1 && content)
      return reader_fail(in, line, "a second YAML document: remove the \"---\" above it");
    if (type == YAML_STREAM_END_EVENT)
      return true;
  }
}

static bool load_document(reader *in, yaml_parser_t *parser) {
  return yaml_parser_load(parser, &in->document) || fail_syntax(in, parser);
}

static bool run_parser(reader *in, bool (*pass)(reader *, yaml_parser_t *)) {
  yaml_parser_t parser;
  if (!yaml_parser_initialize(&parser))
    return reader_fail(in, 0, "out of memory");
  yaml_parser_set_input_string(&parser, (const unsigned char *)in->text, in->length);
  bool ok = pass(in, &parser);
  yaml_parser_delete(&parser);
  return ok;
}

bool reader_load(reader *in) {
  return run_parser(in, check_shape) && run_parser(in, load_document);
}

void *reader_allocate(reader *in, size_t count, size_t size) {
  size_t bytes = sizeof(struct config_block) + count * size;
  in->allocated += bytes;
  if (in->allocated > MAX_ALLOCATED) {
    reader_fail(in, 0, "the settings expand to more than %d MiB", MAX_ALLOCATED >> 20);
    return NULL;
  }
  struct config_block *block = calloc(1, bytes);
  if (!block) {
    reader_fail(in, 0, "out of memory");
    return NULL;
  }
  block->next = in->settings->blocks;
  in->settings->blocks = block;
  return block->bytes;
}

char *reader_copy(reader *in, const char *text) {
  size_t size = strlen(text) + 1;
  char *copy = reader_allocate(in, size, 1);
  return copy ? memcpy(copy, text, size) : NULL;
}

void reader_free_blocks(config *settings) {
  while (settings->blocks) {
    struct config_block *block = settings->blocks;
    settings->blocks = block->next;
    free(block);
  }
}

bool reader_is_blank(const yaml_node_t *node) {
  if (!node)
    return true;
  if (node->type != YAML_SCALAR_NODE || node->data.scalar.style != YAML_PLAIN_SCALAR_STYLE)
    return false;
  const char *text = (const char *)node->data.scalar.value;
  return !*text || strcmp(text, "~") == 0 || strcmp(text, "null") == 0;
}

char *reader_text(reader *in, const yaml_node_t *node, const char *what) {
  if (node->type != YAML_SCALAR_NODE) {
    reader_fail(in, reader_line(node), "%s must be a single value, not a %s", what,
                node->type == YAML_SEQUENCE_NODE ? "list" : "mapping");
    return NULL;
  }
  const char *text = (const char *)node->data.scalar.value;
  size_t length = node->data.scalar.length;
  if (strlen(text) != length) {
    reader_fail(in, reader_line(node), "%s holds a NUL character", what);
    return NULL;
  }
  /* A value written after "|" or ">" ends in a newline that nobody meant. */
  while (length > 0 && text[length - 1] == '\n')
    length--;
  if (length == 0 || reader_is_blank(node)) {
    reader_fail(in, reader_line(node), "%s has no value", what);
    return NULL;
  }
  char *copy = reader_copy(in, text);
  if (copy)
    copy[length] = '\0';
  return copy;
}

size_t reader_count(const yaml_node_t *list) {
  if (reader_is_blank(list))
    return 0;
  if (list->type != YAML_SEQUENCE_NODE)
    return 1;
  return (size_t)(list->data.sequence.items.top - list->data.sequence.items.start);
}

const yaml_node_t *reader_item(reader *in, const yaml_node_t *list, size_t index) {
  if (list->type != YAML_SEQUENCE_NODE)
    return list;
  return yaml_document_get_node(&in->document, list->data.sequence.items.start[index]);
}

bool reader_texts(reader *in, const yaml_node_t *list, const char *what, config_list *texts) {
  texts->count = reader_count(list);
  texts->items = reader_allocate(in, texts->count, sizeof(char *));
  for (size_t i = 0; texts->items && i < texts->count; i++) {
    texts->items[i] = reader_text(in, reader_item(in, list, i), what);
    if (!texts->items[i])
      return false;
  }
  return texts->items != NULL;
}

size_t reader_pair_count(const yaml_node_t *mapping) {
  return (size_t)(mapping->data.mapping.pairs.top - mapping->data.mapping.pairs.start);
}

const yaml_node_t *reader_key(reader *in, const yaml_node_t *mapping, size_t index) {
  return yaml_document_get_node(&in->document, mapping->data.mapping.pairs.start[index].key);
}

const yaml_node_t *reader_value(reader *in, const yaml_node_t *mapping, size_t index) {
  return yaml_document_get_node(&in->document, mapping->data.mapping.pairs.start[index].value);
}

static bool merge_fields(reader *in, const yaml_node_t *list, const char *what,
                         const char *const *names, const yaml_node_t **values) {
  if (++in->merges > MAX_DEPTH)
    return reader_fail(in, reader_line(list), "\"<<\" is nested more than %d deep", MAX_DEPTH);
  for (size_t i = 0; i < reader_count(list); i++) {
    const yaml_node_t *found[MAX_FIELDS] = {0};
    if (!reader_fields(in, reader_item(in, list, i), what, names, found))
      return false;
    for (size_t slot = 0; names[slot]; slot++)
      values[slot] = values[slot] ? values[slot] : found[slot];
  }
  in->merges--;
  return true;
}

bool reader_fields(reader *in, const yaml_node_t *mapping, const char *what,
                   const char *const *names, const yaml_node_t **values) {
  char known[256] = "";
  for (size_t i = 0, used = 0; names[i]; i++)
    used += (size_t)snprintf(known + used, sizeof known - used, "%s%s", i ? ", " : "", names[i]);
  if (mapping->type != YAML_MAPPING_NODE)
    return reader_fail(in, reader_line(mapping), "%s must hold \"field: value\" pairs, among %s",
                       what, known);
  const yaml_node_t *merged = NULL;
  for (size_t i = 0; i < reader_pair_count(mapping); i++) {
    const yaml_node_t *key = reader_key(in, mapping, i);
    const char *name = reader_text(in, key, "a field's name");
    if (!name)
      return false;
    if (!merged && strcmp(name, "<<") == 0) {
      merged = reader_value(in, mapping, i);
      continue;
    }
    size_t slot = 0;
    while (names[slot] && strcmp(names[slot], name) != 0)
      slot++;
    /* What follows a colon is a value that lacks its space, and may be a secret. */
    int shown = (int)strcspn(name, ":");
    if (!names[slot])
      return reader_fail(in, reader_line(key), "unknown field \"%.*s\" in %s: %s%s",
                         shown < 80 ? shown : 80, name, what,
                         name[shown] ? "put a space after the colon" : "the fields are ",
                         name[shown] ? "" : known);
    if (values[slot])
      return reader_fail(in, reader_line(key), "\"%s\" is given twice in %s", name, what);
    values[slot] = reader_value(in, mapping, i);
  }
  return !merged || merge_fields(in, merged, what, names, values);
}
