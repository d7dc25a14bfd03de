/* Sending a file, or a range of it, as the body of a response. exchange.c calls this for a reply
 * that holds a file. Loop thread, except for download_free. */
#pragma once

#include "api/request.h"

/* Moves the file out of the request's reply and into its `download`, and picks the part that the
 * request asks for. If there is no such part, the reply becomes a refusal. */
void download_begin(struct request *request);

/* Returns the response that sends that part, or NULL if memory runs out. */
struct MHD_Response *download_response(struct request *request);

/* Closes the file, which can block. Any thread. */
void download_free(struct download *download);
