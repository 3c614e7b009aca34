/* The input damages a zone's file. Its first byte picks the zone, each three after that are an
 * offset from the end and a byte to put there, and one left over cuts the file short. */
#include "checks.h"
#include "core/calendar.h"

static size_t read_zone(uint8_t choice, unsigned char *bytes, size_t size) {
  static const char *const names[] = {"America/Nuuk", "Australia/Lord_Howe", "Asia/Kathmandu",
                                      "Africa/Casablanca", "Etc/UTC"};
  char path[64];
  snprintf(path, sizeof path, "/usr/share/zoneinfo/%s",
           names[choice % (sizeof names / sizeof *names)]);
  FILE *file = fopen(path, "rb");
  if (!file)
    abort();
  size = fread(bytes, 1, size, file);
  fclose(file);
  return size;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  unsigned char sound[8192];
  size_t length = read_zone(size ? *data : 0, sound, sizeof sound);
  if (!length)
    abort();
  for (size_t at = 1; at + 3 <= size; at += 3)
    sound[length - 1 - (size_t)(data[at] | data[at + 1] << 8) % length] = data[at + 2];
  if (size % 3 == 2)
    length -= data[size - 1] * length / 256;
  unsigned char *bytes = malloc(length);
  if (!bytes)
    abort();
  memcpy(bytes, sound, length);
  tg_zone zone;
  bool is_zone = tg_zone_read(bytes, length, &zone);
  REQUIRE(is_zone || size > 1);
  for (int64_t day = 0; is_zone && day < 84000; day += 997) {
    tg_calendar calendar = {&zone, day % 24 * TG_DAY / 24, day % 2, 1};
    tg_period period = tg_calendar_period(&calendar, day * TG_DAY);
    REQUIRE(period.start <= day * TG_DAY && day * TG_DAY < period.end &&
            period.end - period.start < 35 * TG_DAY);
  }
  free(bytes);
  return 0;
}
