/* Each thread's last failure. Recording one allocates nothing, so it works when memory has run out. */
#ifndef TN_API_FAILURE_H
#define TN_API_FAILURE_H

#include "bind/vm.h"
#include "include/tenon.h"

/* Records the message, and gives the status. */
tenon_status tn_failure(tenon_status status, const char *message);

/* The same for a status of the core's, unless it is TN_OK. */
tenon_status tn_report(tn_status status, const tn_error *error);

/* Calls `function` with `data` as a light userdata, records any error, and leaves the stack as it was. */
tenon_status tn_protect(lua_State *L, lua_CFunction function, void *data);

/* Copies an option struct that may come from an older or a newer header. Fields that it lacks become zero. */
tenon_status tn_read_options(void *options, size_t size, const void *given, const char *type_name);

/* Returns from the calling function if a pointer that it needs is NULL. */
#define TN_NEED(pointer) \
  do { \
    if (!(pointer)) return tenon_fail("%s: `%s` is NULL", __func__, #pointer), TENON_ERROR; \
  } while (0)

#define TENON_TRY(call) \
  do { \
    tenon_status tried = (call); \
    if (tried != TENON_OK) return tried; \
  } while (0)

#endif
