/* Decoding base64. Any thread. */
#include "base/base64.h"

#include <stdint.h>
#include <string.h>

#include "base/text.h"

/* The value of a digit in the standard or the URL-safe alphabet. It is negative for other bytes. */
static int base64_digit(char c) {
    if (c >= 'A' && c <= 'Z')
        return c - 'A';
    if (c >= 'a' && c <= 'z')
        return c - 'a' + 26;
    if (c >= '0' && c <= '9')
        return c - '0' + 52;
    return c == '+' || c == '-' ? 62 : c == '/' || c == '_' ? 63 : -1;
}

bool base64_decode(unsigned char *out, size_t *size, const char *text) {
    const char *mark = text_after(text, "data:") ? strstr(text, ";base64,") : NULL;
    uint32_t bits = 0;
    unsigned held = 0;
    *size = 0;
    for (text = mark ? mark + strlen(";base64,") : text; *text && *text != '='; text++) {
        int digit = base64_digit(*text);
        if (digit < 0 && !strchr(" \t\r\n", *text))
            return false;
        if (digit < 0)
            continue;
        bits = (bits & 0xff) << 6 | (uint32_t)digit;
        held += 6;
        if (held >= 8) {
            held -= 8;
            out[(*size)++] = (unsigned char)(bits >> held);
        }
    }
    return text[strspn(text, "= \t\r\n")] == '\0';
}
