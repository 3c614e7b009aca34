/* Reads replies in the Redis protocol, RESP2, and looks for any that were not asked for. The
 * hiredis package would turn the GIL back on in a free-threaded Python. */
#include "native.h"

#include <poll.h>
#include <string.h>
#include <sys/stat.h>

/* The largest real reply is the map of a cluster whose every slot is a range of its own. */
enum { MOST_ELEMENTS = 1 << 15, MOST_BYTES = 8 << 20, MOST_DEPTH = 8 };

typedef enum progress { WHOLE, PARTIAL, FAILED } progress;

static progress refuse(const char *reason) {
  PyErr_SetString(PyExc_ValueError, reason);
  return FAILED;
}

static bool read_number(const char *text, const char *end, int64_t *number) {
  int sign = text < end && *text == '-' ? -1 : 1;
  text += sign < 0;
  *number = 0;
  for (const char *at = text; at < end; at++)
    if (*at < '0' || *at > '9' || __builtin_mul_overflow(*number, 10, number) ||
        __builtin_add_overflow(*number, sign * (*at - '0'), number))
      return false;
  return text < end;
}

static progress made(PyObject *value) {
  return value ? WHOLE : FAILED;
}

static progress read_value(const char **at, const char *end, int depth, PyObject **value);

static progress read_array(const char **at, const char *end, int depth, Py_ssize_t count,
                           PyObject **value) {
  if (count > MOST_ELEMENTS || depth == MOST_DEPTH)
    return refuse("an array is too long, or too deep");
  if (value && !(*value = PyList_New(count)))
    return FAILED;
  for (Py_ssize_t i = 0; i < count; i++) {
    PyObject *element = NULL;
    progress read = read_value(at, end, depth + 1, value ? &element : NULL);
    if (element)
      PyList_SetItem(*value, i, element);
    if (read != WHOLE)
      return read;
  }
  return WHOLE;
}

/* Moves `at` past one value. With no `value` it makes nothing, and only finds whether it is whole.
 * What it has made is the caller's, even if it fails. */
static progress read_value(const char **at, const char *end, int depth, PyObject **value) {
  if (*at == end)
    return PARTIAL;
  char type = **at;
  if (!type || !strchr("+-:$*", type))
    return refuse("it is not in the Redis protocol");
  const char *line = *at + 1, *line_end = memchr(line, '\r', (size_t)(end - line));
  if (!line_end || line_end + 1 == end)
    return PARTIAL;
  *at = line_end + 2;
  int64_t number = 0;
  bool is_text = type == '+' || type == '-';
  if (line_end[1] != '\n' || (!is_text && !read_number(line, line_end, &number)) ||
      (type != ':' && (number < -1 || number > MOST_BYTES)))
    return refuse("a line or a length is malformed");
  if (type == '*' && number >= 0)
    return read_array(at, end, depth, (Py_ssize_t)number, value);
  if (type == '$' && number >= 0) {
    if (end - *at < number + 2)
      return PARTIAL;
    line = *at;
    line_end = line + number;
    *at = line_end + 2;
  }
  if (!value)
    return WHOLE;
  return made(*value = type == ':'   ? PyLong_FromLongLong(number)
                       : number < 0  ? Py_NewRef(Py_None)
                       : type == '-' ? PyUnicode_DecodeUTF8(line, line_end - line, "replace")
                                     : PyBytes_FromStringAndSize(line, line_end - line));
}

PyObject *read_replies(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
  char *bytes;
  Py_ssize_t length;
  if (count != 2)
    return PyErr_Format(PyExc_TypeError, "give the bytes and a list");
  if (PyBytes_AsStringAndSize(args[0], &bytes, &length) < 0)
    return NULL;
  const char *at = bytes, *end = bytes + length;
  progress read;
  for (const char *next = at; (read = read_value(&next, end, 0, NULL)) == WHOLE;) {
    PyObject *reply = NULL;
    bool is_added = read_value(&at, end, 0, &reply) == WHOLE && PyList_Append(args[1], reply) == 0;
    Py_XDECREF(reply);
    if (!is_added)
      return NULL;
  }
  if (read == PARTIAL && end - at > MOST_BYTES)
    read = refuse("it is too long");
  return read == FAILED ? NULL : PyBytes_FromStringAndSize(at, end - at);
}

/* In Python, this would build a stat_result and an exception before every call. */
PyObject *is_quiet(PyObject *Py_UNUSED(module), PyObject *const *args,
                   Py_ssize_t Py_UNUSED(count)) {
  struct pollfd watched = {.fd = (int)PyLong_AsLong(args[0]), .events = POLLIN};
  struct stat status;
  return PyBool_FromLong(fstat(watched.fd, &status) == 0 &&
                         status.st_ino == PyLong_AsUnsignedLongLongMask(args[1]) &&
                         poll(&watched, 1, 0) == 0);
}
