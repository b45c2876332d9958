// Runs part of a case in a forked process.

#pragma once

#include <sys/wait.h>
#include <unistd.h>

#include "fixture.h"

// The process runs `child`, destroys all that is kept, and must exit with success and in time.
static inline void in_child(void (*child)(void)) {
  pid_t process = fork();
  CHECK_GE(process, 0);
  if (process == 0) {
    alarm(PATIENCE_MS / 1000);
    child();
    exit(0);
  }
  int status;
  CHECK_EQ(waitpid(process, &status, 0), process);
  CHECK_EQ(status, 0);
}
