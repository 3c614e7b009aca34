/* What every store must do. Usage: conformance URL */
#include <stdio.h>

#include "library/conformance/suite.h"
#include "support/stage.h"

int main(int argc, char **argv) {
  if (argc != 2) {
    fputs("usage: conformance STORE_URL\n", stderr);
    return 2;
  }
  stage_url = argv[1];
  return run_vectors() + run_examples() + run_limits() + run_admissions() + run_overrides() +
             run_faults() + run_properties() + run_differential() !=
         0;
}
