/* A file is read a block at a time on a pool, while its connection is suspended, so a slow disk
 * holds up nobody else. libmicrohttpd asks for a block only when the last one is out, so a client
 * that stalls causes no work. */
#include "api/download.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "api/range.h"
#include "api/routes.h"
#include "base/memory.h"
#include "base/text.h"
#include "daemon/host/log.h"

/* A download holds two blocks. Large ones are faster, and small ones bound the memory of many. */
enum {
    LARGE_BLOCK_BYTES = 512 << 10,
    SMALL_BLOCK_BYTES = 32 << 10,
    LARGE_BLOCK_DOWNLOADS = 16,
};

struct download {
    int fd;
    uint64_t file_bytes;
    struct range part;     /* the part of the file that is to be sent */
    struct range buffered; /* what `block` holds, counted from the start of that part */
    bool failed;
    size_t block_bytes;
    char block[];
};

/* If-Range also takes a date. That matches no tag, so the whole file is sent, which is safe. */
static const char *wanted_range(const struct request *request) {
    const char *tag = request_header(request, MHD_HTTP_HEADER_IF_RANGE);
    if (request->head || !*request->reply.etag || (tag && strcmp(tag, request->reply.etag) != 0))
        return NULL;
    return request_header(request, MHD_HTTP_HEADER_RANGE);
}

void download_begin(struct request *request) {
    struct reply *reply = &request->reply;
    uint64_t size = reply->size_bytes;
    struct range part = {0, size};
    enum range_kind kind = range_parse(wanted_range(request), size, &part);
    bool many = request->api->clients->files > LARGE_BLOCK_DOWNLOADS;
    size_t block_bytes =
        size_min(many ? SMALL_BLOCK_BYTES : LARGE_BLOCK_BYTES, size_max(part.length, 1));

    request->download = memory_new(1, sizeof *request->download + block_bytes);
    *request->download = (struct download){
        .fd = reply->fd, .file_bytes = size, .part = part, .block_bytes = block_bytes};
    reply->fd = -1;
    if (kind == RANGE_PART) {
        reply->status = MHD_HTTP_PARTIAL_CONTENT;
    } else if (kind == RANGE_UNSATISFIABLE) {
        reply_refuse(reply, REFUSE_RANGE, "the range is outside the file's %" PRIu64 " bytes",
                     size);
        reply_header(reply, MHD_HTTP_HEADER_CONTENT_RANGE, "bytes */%" PRIu64, size);
    }
}

static void read_block(struct request *request) {
    struct download *download = request->download;
    struct error error;
    download->failed =
        !file_read_at(download->fd, "the file", download->block, download->buffered.length,
                      download->part.start + download->buffered.start, &error);
    if (download->failed)
        log_error("a download from %s is cut short: %s", request->route->pattern, error.message);
}

static void start_reading(struct request *request) {
    request_transfer(request, read_block);
}

static ssize_t on_writable(void *context, uint64_t position, char *out, size_t size) {
    struct request *request = context;
    struct download *download = request->download;
    if (request->parked)
        return 0;
    if (download->failed)
        return MHD_CONTENT_READER_END_WITH_ERROR;
    uint64_t offset = position - download->buffered.start;
    if (offset < download->buffered.length) {
        size = size_min(size, download->buffered.length - offset);
        memcpy(out, download->block + offset, size);
        return (ssize_t)size;
    }
    if (request->api->stopping)
        return MHD_CONTENT_READER_END_WITH_ERROR;
    download->buffered =
        (struct range){position, size_min(download->block_bytes, download->part.length - position)};
    (void)request_begin(request, start_reading);
    return 0;
}

struct MHD_Response *download_response(struct request *request) {
    const struct download *download = request->download;
    const struct range *part = &download->part;
    struct MHD_Response *response = MHD_create_response_from_callback(
        part->length, download->block_bytes, on_writable, request, NULL);
    if (!response || !*request->reply.etag)
        return response;
    MHD_add_response_header(response, MHD_HTTP_HEADER_ACCEPT_RANGES, "bytes");
    MHD_add_response_header(response, MHD_HTTP_HEADER_ETAG, request->reply.etag);
    if (request->reply.status == MHD_HTTP_PARTIAL_CONTENT) {
        char span[80];
        text_format(span, sizeof span, "bytes %" PRIu64 "-%" PRIu64 "/%" PRIu64, part->start,
                    part->start + part->length - 1, download->file_bytes);
        MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_RANGE, span);
    }
    return response;
}

void download_free(struct download *download) {
    if (download)
        close(download->fd);
    free(download);
}
