/* Fetching and printing samples. Every line of a prompt or an answer is indented, so that none can
 * pass for one of trainctl's own. */
#include "samples.h"

#include <stdlib.h>
#include <string.h>

#include "base/json.h"

static const json_t *samples_of_spec(const json_t *job) {
    return json_object_get(json_object_get(json_object_get(job, "spec"), "trainer"), "samples");
}

json_t *sample_feed_fetch(struct sample_feed *feed, struct invocation *call) {
    json_t *found = json_array();
    for (bool more = samples_of_spec(call->job) != NULL; more;) {
        struct http_request request = {.url = job_url(call, "/events")};
        url_add_parameter(&request.url, "after", *feed->after.text ? feed->after.text : NULL);
        json_t *page;
        struct error ignored; /* the next request for the job will fail too */
        if (!client_send(&call->client, &request, &page, &ignored))
            return found;
        const json_t *events = json_object_get(page, "data");
        for (size_t i = 0; i < json_array_size(events); i++) {
            json_t *event = json_array_get(events, i);
            if (!json_object_get(event, "samples"))
                continue;
            if (feed->skips_backlog)
                json_array_clear(found);
            json_array_append(found, event);
        }
        feed->after = phrase_member(page, "next");
        more = member_is_true(page, "has_more");
        json_decref(page);
    }
    feed->skips_backlog = false;
    return found;
}

/* `content` is text, or a list of token ids. */
static void show_turn(const char *role, const json_t *content) {
    if (json_is_string(content)) {
        say_lines(phrase_format("  %-10s ", role).text, json_string_value(content));
    } else if (content) {
        char *ids = json_print(content, false);
        say("  %-10s %s", role, ids);
        free(ids);
    }
}

void sample_list_show(const json_t *event, const json_t *job) {
    const json_t *asked = samples_of_spec(job), *samples = json_object_get(event, "samples");
    for (size_t i = 0; i < json_array_size(samples); i++) {
        const json_t *sample = json_array_get(samples, i),
                     *messages = json_array_get(json_object_get(asked, "conversations"), i);
        show_turn("prompt", json_array_get(json_object_get(asked, "prompts"), i));
        for (size_t at = 0; at < json_array_size(messages); at++) {
            const json_t *message = json_array_get(messages, at);
            show_turn(member_text(message, "role"), json_object_get(message, "content"));
        }
        show_turn("model", json_object_get(sample, "text"));
        show_turn("model", json_object_get(sample, "tokens"));
        if (strcmp(member_text(sample, "finish_reason"), "length") == 0)
            say("  (cut off after %s tokens)", phrase_member(sample, "token_count").text);
        putchar('\n');
    }
}
