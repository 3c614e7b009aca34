/* The failed logins in OpenSSH's lines of a system log. */
#ifndef REPLAY_READ_SSHD_H
#define REPLAY_READ_SSHD_H

#include "replay/read/record.h"

/* Starts zeroed. One attempt may have two lines, so it knows what recent connections have had. */
typedef struct replay_sshd {
  bool is_met;
  struct replay_sshd_connection {
    long port;
    bool awaits_password; /* its user is invalid, and that has been counted */
  } failed[1024];         /* by port */
} replay_sshd;

/* False if the line is not sshd's. Otherwise the record is empty unless it tells of a failure. */
bool replay_sshd_read(replay_sshd *self, replay_bytes line, replay_record *record);

#endif
