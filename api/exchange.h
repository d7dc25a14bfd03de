/* The callbacks through which libmicrohttpd delivers a request and takes its response. server.c
 * installs them. Their context is the `struct api`, and each connection's is its `struct client`.
 * Loop thread. */
#pragma once

#include <microhttpd.h>

/* Called with the request line's path and query, before they are decoded. */
void *exchange_on_target(void *api, const char *target, struct MHD_Connection *connection);

/* Called after the headers, for each piece of the body, after the body, and after a resume. */
enum MHD_Result exchange_on_request(void *api, struct MHD_Connection *connection, const char *path,
                                    const char *method, const char *version, const char *data,
                                    size_t *size, void **state);

/* Called once the response has been sent, or the connection has closed. */
void exchange_on_end(void *api, struct MHD_Connection *connection, void **state,
                     enum MHD_RequestTerminationCode why);
