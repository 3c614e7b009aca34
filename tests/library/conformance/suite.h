#ifndef CONFORMANCE_SUITE_H
#define CONFORMANCE_SUITE_H

/* Each runs a group of tests on `stage_url`, and returns how many failed. */
int run_vectors(void);
int run_examples(void);
int run_limits(void);
int run_admissions(void);
int run_overrides(void);
int run_faults(void);
int run_properties(void);
int run_differential(void);

#endif
