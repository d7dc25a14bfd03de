/* The state folder: its lock, its tokens and the daemon's address. */
#pragma once

#include "base/file.h"

enum access {
    ACCESS_NONE,
    ACCESS_READ,
    ACCESS_FULL,
};

enum {
    TOKEN_MAX = 256
};

struct access_tokens {
    char granting[ACCESS_FULL + 1][TOKEN_MAX + 1]; /* padded with zeros */
};

struct state_dir {
    char *path; /* absolute, without links */
    int lock_fd;
    struct access_tokens tokens; /* the loop's */
};

/* Makes the folder and its tokens where they are missing, and keeps other daemons out. Blocks. */
struct state_dir *state_dir_open(const char *path, struct error *error);
void state_dir_close(struct state_dir *state);

/* Reads the token files, and makes those that are missing. Blocks. */
bool state_dir_read_tokens(const struct state_dir *state, struct access_tokens *tokens,
                           struct error *error);

/* Writes the file that tells clients that the daemon is ready, and where. Blocks. */
bool state_dir_announce(const struct state_dir *state, const char *url, struct error *error);

/* What `token` grants. The time that this takes does not depend on the real tokens. */
enum access state_dir_access(const struct state_dir *state, const char *token);

/* Opens a new file there that has no name, for reading and writing. Blocks. */
bool state_dir_scratch(const struct state_dir *state, int *fd, struct error *error);

/* An unused path in `folder`, of the kind that folder_sweep removes. */
struct path temporary_path(const char *folder);

/* Makes the names in a folder durable. Blocks. */
bool folder_sync(const char *path, struct error *error);

/* Fills `text` with `length` unguessable letters and digits, five bits in each, and a zero. */
void random_name(char *text, size_t length);
