/* What Tenon needs of a system beyond POSIX. linux.c has all of it, so a port to another system replaces that file.
   Functions that fail set errno. */
#ifndef TN_CORE_SYSTEM_H
#define TN_CORE_SYSTEM_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/types.h>

/* How many processors the process can keep busy: those that it may run on, within the CPU quota of its container or
   service. It is at least 1. */
int64_t tn_usable_processors(void);

/* A hint for memory that has just been mapped. */
void tn_prefer_huge_pages(void *start, size_t bytes);

/* Gives back the memory of mapped pages that have not been written to. They are read again when they are next used. */
void tn_drop_pages(void *start, size_t bytes);

/* Maps part of a file so that writes stay private, and sets no memory aside for them. Gives MAP_FAILED on failure. */
void *tn_map_privately(int descriptor, off_t offset, size_t bytes);

/* Creates a file to write that has no name until tn_name_file gives it one. Gives -1 where that cannot be done. */
int tn_create_nameless_file(const char *folder, mode_t mode);
bool tn_name_file(int descriptor, const char *path);

/* Creates a file with room for `bytes`, to write and read, that can never get a name. Gives -1 where that cannot be
   done. It is under TMPDIR, or else /var/tmp, since /tmp is often memory. */
int tn_create_private_file(off_t bytes);

/* Gives a file the access list of the one at `model`, or none if that has none or `may_copy` is false. Gives false if
   the model has a list and the file now does not. */
bool tn_copy_access_list(int descriptor, const char *model, bool may_copy);

/* A stream that writes to a descriptor, which must outlast it. At the limit on file size it fails with EFBIG, where a
   plain one raises a signal that kills. */
FILE *tn_open_output(int *descriptor);

#endif
