/* What the C peers share: they answer each line "time N" with the seconds that N calls took. */
#ifndef BENCH_COMMANDS_H
#define BENCH_COMMANDS_H

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/clock.h"

/* `save` gets the path of a line "save PATH", and may be NULL. */
static inline int serve(void (*repeat)(long calls), void (*save)(const char *path)) {
  char line[4096];
  while (fgets(line, sizeof line, stdin)) {
    line[strcspn(line, "\n")] = '\0';
    const char *argument = line + strcspn(line, "\t") + 1;
    double start = tn_seconds();
    if (strncmp(line, "time\t", 5) == 0) repeat(strtol(argument, NULL, 10));
    else if (save && strncmp(line, "save\t", 5) == 0) save(argument);
    else return EXIT_FAILURE;
    printf("%.9f\n", tn_seconds() - start);
    fflush(stdout);
  }
  return EXIT_SUCCESS;
}

#endif
