/* Python's values as the library's keys, counts and times. Each error names the argument. */
#include "native.h"

#include <math.h>
#include <string.h>

bool wrong_type(const char *name, const char *expected, PyObject *value) {
  PyObject *type_name = PyType_GetName(Py_TYPE(value));
  if (type_name)
    PyErr_Format(PyExc_TypeError, "%s must be %s, not %U", name, expected, type_name);
  Py_XDECREF(type_name);
  return false;
}

/* Takes over the reference to `key`, which may be NULL. */
static PyObject *read_made_key(PyObject *key, tidegate_item *item) {
  PyObject *holder = key ? read_key(key, item) : NULL;
  Py_XDECREF(key);
  return holder;
}

/* An object with no __str__ of its own may show its address, which is no key. A lazy proxy gives
 * as its __class__ that of what it stands for. */
static PyObject *text_of(PyObject *key) {
  PyObject *type = PyObject_GetAttrString(key, "__class__");
  if (!type)
    return NULL;
  PyTypeObject *kind = PyType_Check(type) ? (PyTypeObject *)type : Py_TYPE(key);
  PyObject *text = NULL;
  if (kind != &PyBool_Type && PyType_GetSlot(kind, Py_nb_index))
    text = PyNumber_ToBase(key, 10);
  else if (kind != &PyByteArray_Type &&
           PyType_GetSlot(kind, Py_tp_str) != PyType_GetSlot(&PyBaseObject_Type, Py_tp_str))
    text = PyObject_Str(key);
  else
    wrong_type("key", "a str, bytes, an int, or an object with a __str__ of its own", key);
  Py_DECREF(type);
  return text;
}

PyObject *read_key(PyObject *key, tidegate_item *item) {
  Py_ssize_t length;
  if (PyUnicode_CheckExact(key) || PyUnicode_Check(key)) {
    item->key = PyUnicode_AsUTF8AndSize(key, &length);
    if (!item->key) {
      /* JSON and file names can hold lone surrogates. Such a key is still a key of its own. */
      PyErr_Clear();
      return read_made_key(PyUnicode_AsEncodedString(key, "utf-8", "surrogatepass"), item);
    }
  } else if (PyBytes_Check(key)) {
    item->key = PyBytes_AsString(key);
    length = PyBytes_Size(key);
  } else {
    return read_made_key(text_of(key), item);
  }
  item->key_length = (size_t)length;
  Py_INCREF(key);
  return key;
}

bool read_integer(PyObject *value, const char *name, int64_t *integer) {
  if (!PyLong_CheckExact(value) && (PyBool_Check(value) || !PyIndex_Check(value)))
    return wrong_type(name, "an int", value);
  int overflow;
  *integer = PyLong_AsLongLongAndOverflow(value, &overflow);
  if (overflow)
    *integer = overflow * INT64_MAX;
  return *integer != -1 || !PyErr_Occurred();
}

bool read_cost(PyObject *value, int64_t *cost) {
  if (!read_integer(value, "cost", cost))
    return false;
  if (*cost < 0)
    PyErr_Format(PyExc_ValueError, "cost must be 0 or more, not %R", value);
  return *cost >= 0;
}

static bool read_seconds(PyObject *value, const char *name, double *seconds) {
  static const char expected[] = "a number of seconds or a timedelta";
  if (PyBool_Check(value))
    return wrong_type(name, expected, value);
  PyObject *number;
  if (PyNumber_Check(value))
    number = Py_NewRef(value);
  else if (PyObject_HasAttrString(value, "total_seconds"))
    number = PyObject_CallMethod(value, "total_seconds", NULL);
  else
    return wrong_type(name, expected, value);
  if (!number)
    return false;
  *seconds = PyFloat_AsDouble(number);
  Py_DECREF(number);
  if (!PyErr_Occurred())
    return true;
  int sign = 0;
  if (PyErr_ExceptionMatches(PyExc_TypeError) || PyErr_ExceptionMatches(PyExc_OverflowError)) {
    PyErr_Clear();
    if (!PyLong_Check(value))
      return wrong_type(name, expected, value);
    PyLong_AsLongLongAndOverflow(value, &sign); /* an int beyond any float */
    *seconds = sign * HUGE_VAL;
  }
  return sign != 0;
}

bool read_time(PyObject *value, const char *name, int64_t *time) {
  double seconds = 0;
  if (!read_seconds(value, name, &seconds))
    return false;
  if (isnan(seconds) || seconds < 0) {
    PyErr_Format(PyExc_ValueError, "%s must be 0 or more seconds, not %R", name, value);
    return false;
  }
  if (seconds >= (double)(INT64_MAX / TIDEGATE_SECOND) - 1) {
    *time = TIDEGATE_FOREVER;
    return true;
  }
  /* Scaling the whole of a late instant would round it a second time. */
  double whole;
  double fraction = modf(seconds, &whole);
  *time = (int64_t)whole * TIDEGATE_SECOND + llround(fraction * TIDEGATE_SECOND);
  return true;
}

bool read_timeout(PyObject *value, const char *name, int64_t *timeout) {
  *timeout = TIDEGATE_FOREVER;
  return value == Py_None || read_time(value, name, timeout);
}

PyObject *check_timeout(PyObject *Py_UNUSED(module), PyObject *value) {
  int64_t timeout;
  return read_timeout(value, "timeout", &timeout) ? seconds_from(timeout) : NULL;
}

const char *read_text(PyObject *value, const char *name) {
  if (!PyUnicode_Check(value)) {
    wrong_type(name, "a str", value);
    return NULL;
  }
  Py_ssize_t length;
  const char *text = PyUnicode_AsUTF8AndSize(value, &length);
  if (text && strlen(text) != (size_t)length) {
    PyErr_Format(PyExc_ValueError, "%s must not hold a NUL character", name);
    return NULL;
  }
  return text;
}

PyObject *seconds_from(int64_t time) {
  return PyFloat_FromDouble(time == TIDEGATE_NEVER ? INFINITY : (double)time / TIDEGATE_SECOND);
}
