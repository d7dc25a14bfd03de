/* GET /v1/openapi.json: the file of that name, which is built into the program. Loop thread. */
#include "api/routes.h"

#include "api/embedded.h"

static void write_document(FILE *out, void *context) {
    (void)context;
    fwrite(openapi_files->bytes, 1, openapi_files->size_bytes, out);
}

void openapi_get(struct request *request) {
    (void)reply_write(&request->reply, "application/json", write_document, NULL);
}
