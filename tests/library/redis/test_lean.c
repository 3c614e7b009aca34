/* A library that was built without the transport. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <tidegate.h>

static void only_a_carried_store_opens(void **unused) {
  (void)unused;
  tidegate_error error;
  assert_null(tidegate_store_open("redis://127.0.0.1", &error));
  assert_int_equal(error.status, TIDEGATE_ERR_UNSUPPORTED);
  tidegate_store_options options = {.size = sizeof options, .carried = true};
  tidegate_store *store = tidegate_store_open_with("redis://127.0.0.1", &options, &error);
  assert_true(tidegate_store_is_remote(store));
  tidegate_store_close(store);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(only_a_carried_store_opens)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
