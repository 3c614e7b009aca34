#include "replay/read/values.h"

#include <stdio.h>
#include <string.h>

#include "replay/read/presets.h"

#define YEAR_2000 (INT64_C(946684800) * TIDEGATE_SECOND)
#define YEAR_2200 (INT64_C(7258118400) * TIDEGATE_SECOND)

/* Digits past the nineteenth are dropped, and nothing is rounded. */
typedef struct decimal {
  uint64_t digits;
  int exponent;
  bool is_padded; /* its exponent adds zeros that the text did not spell out */
} decimal;

static bool is_digit(char letter) {
  return letter >= '0' && letter <= '9';
}

static bool read_exponent(const char *at, const char *end, decimal *number) {
  bool is_negative = at < end && *at == '-';
  at += at < end && (*at == '-' || *at == '+');
  int exponent = 0;
  const char *first = at;
  for (; at < end && is_digit(*at) && exponent < 32; at++)
    exponent = 10 * exponent + (*at - '0');
  number->exponent += is_negative ? -exponent : exponent;
  number->is_padded = number->exponent > 0;
  return at == end && at > first && exponent < 32;
}

static bool read_decimal(replay_bytes text, decimal *number) {
  const char *at = text.data, *end = at + text.length;
  *number = (decimal){0};
  bool has_digit = false, has_point = false;
  for (at += at < end && *at == '+'; at < end; at++) {
    if (!has_point && (*at == '.' || *at == ',')) {
      has_point = true;
      continue;
    }
    if (!is_digit(*at))
      return has_digit && (*at == 'e' || *at == 'E') && read_exponent(at + 1, end, number);
    bool has_room = number->digits < UINT64_C(1000000000000000000);
    number->digits = has_room ? 10 * number->digits + (uint64_t)(*at - '0') : number->digits;
    number->exponent += !has_room - has_point;
    has_digit = true;
  }
  return has_digit;
}

/* The number times 10 to the power, at most INT64_MAX. */
static int64_t scaled(decimal number, int power) {
  for (power += number.exponent; power < 0 && number.digits; power++)
    number.digits /= 10;
  for (; power > 0 && number.digits && number.digits <= INT64_MAX / 10; power--)
    number.digits *= 10;
  return number.digits > INT64_MAX || (power > 0 && number.digits) ? INT64_MAX
                                                                   : (int64_t)number.digits;
}

/* "1,500" and "1.500" are a thousand and a half to some, and one and a half to others. */
static bool may_have_thousands(replay_bytes text, char mark) {
  bool fits = text.length >= 5 && text.length <= 7 && *text.data != '0';
  for (size_t i = 0; fits && i < text.length; i++)
    fits = i == text.length - 4 ? text.data[i] == mark : is_digit(text.data[i]);
  return fits;
}

/* A file whose separator is ";" has it because its decimal mark is the comma. */
static bool check_comma(const char *name, replay_bytes text, char separator, replay_cause *cause) {
  return separator == ';' || !may_have_thousands(text, ',') ||
         replay_refuse_value(cause, name, text,
                             "is ambiguous: write a decimal point, and no thousands separator");
}

static int likeliest_unit(decimal number) {
  for (int digits = 3; digits <= 9 && scaled(number, 6) >= YEAR_2200; digits += 3) {
    int64_t time = scaled(number, 6 - digits);
    if (time >= YEAR_2000 && time < YEAR_2200)
      return digits;
  }
  return 0;
}

bool replay_read_time(replay_bytes text, int digits, replay_timing *timing, char separator,
                      int64_t *time, replay_cause *cause) {
  decimal number = {0};
  if (!check_comma("the time", text, separator, cause))
    return false;
  if (!timing->format && read_decimal(text, &number))
    *time = scaled(number, 6 - (digits < 0 ? timing->digits = likeliest_unit(number) : digits));
  else if (!replay_read_date(text, timing, time))
    return replay_refuse_value(
        cause, "the time", text,
        timing->format ? "is not as --format has it"
        : text.length > 6 && !memcmp(text.data, "Feb 29", 6)
            ? "needs a leap year: give --year"
            : "is neither Unix time, such as 1738155900.25, nor a date such as "
              "2025-01-29T13:05:00Z or 29/Jan/2025:13:05:00 +0000");
  if (number.is_padded && *time >= 1000000 * TIDEGATE_SECOND)
    return replay_refuse_value(cause, "the time", text,
                               "has lost its last digits: save the column as plain numbers");
  return (*time >= 0 && *time < YEAR_2200) ||
         replay_refuse_value(cause, "the time", text, "is not between the years 1970 and 2200");
}

bool replay_read_cost(replay_bytes text, int64_t *cost, replay_cause *cause) {
  if (may_have_thousands(text, '.') || may_have_thousands(text, ','))
    return replay_refuse_value(cause, "the cost", text,
                               "is ambiguous: write it with no thousands separator or fraction");
  decimal number;
  bool is_number = read_decimal(text, &number);
  for (; number.exponent < 0 && number.digits % 10 == 0; number.exponent++)
    number.digits /= 10;
  if (!is_number || number.exponent < 0)
    return replay_refuse_value(cause, "the cost", text, "is not a whole number of 0 or more");
  *cost = scaled(number, 0);
  return *cost < INT64_MAX || number.digits == INT64_MAX ||
         replay_refuse_value(cause, "the cost", text, "is too large");
}

bool replay_read_length(const char *name, replay_bytes text, int digits, char separator,
                        int64_t *length, replay_cause *cause) {
  decimal number;
  if (read_decimal(text, &number)) {
    *length = scaled(number, 6 - digits);
    return check_comma(name, text, separator, cause);
  }
  char word[64];
  snprintf(word, sizeof word, "%.*s", (int)text.length, text.data);
  *length = TIDEGATE_FOREVER;
  return (strlen(word) == text.length &&
          (replay_find_name("inf forever", word) ||
           tidegate_duration_parse(word, length, NULL) == TIDEGATE_OK)) ||
         replay_refuse_value(cause, name, text, "is not a duration such as 2.5, 250ms or forever");
}
