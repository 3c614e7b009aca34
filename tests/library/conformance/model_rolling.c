#include <string.h>

#include "library/conformance/model.h"

int64_t model_front(const model_state *state, int64_t now) {
  int64_t newest = state->record_count ? state->records[state->record_count - 1].instant : now;
  return newest > now ? newest : now;
}

int64_t model_units_at(const model_check *check, int64_t instant) {
  int64_t units = 0;
  for (size_t i = 0; i < check->state->record_count; i++)
    if (check->state->records[i].instant + check->limit.window > instant)
      units += check->state->records[i].units;
  return units;
}

static int64_t slice_of(const model_check *check, int64_t instant) {
  return instant / ((check->limit.window + 99) / 100);
}

void model_roll(const model_check *check, int64_t instant, int64_t units) {
  model_state *state = check->state;
  int64_t room = TIDEGATE_MAX_COUNT - model_units_at(check, instant);
  model_record taken = {instant, units < room ? units : room};
  size_t left = 0;
  for (size_t i = 0; i < state->record_count; i++)
    if (state->records[i].units && state->records[i].instant + check->limit.window > instant)
      state->records[left++] = state->records[i];
  int64_t newest = left ? state->records[left - 1].instant : -1;
  if (newest == instant || (left >= 100 && slice_of(check, newest) == slice_of(check, instant)))
    taken.units += state->records[--left].units;
  state->records[left] = taken;
  state->record_count = left + 1;
}

void model_unroll(const model_check *check, int64_t now, int64_t charged_at, int64_t units) {
  model_state *state = check->state;
  model_record *record = state->records, *end = record + state->record_count;
  while (record < end && record->instant < charged_at)
    record++;
  if (record == end || slice_of(check, record->instant) != slice_of(check, charged_at) ||
      charged_at + check->limit.window <= model_front(state, now))
    return;
  record->units -= units < record->units ? units : record->units;
  if (record->units || record + 1 == end)
    return;
  memmove(record, record + 1, (size_t)(end - record - 1) * sizeof *record);
  state->record_count--;
}
