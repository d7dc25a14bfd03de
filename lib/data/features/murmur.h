/* Appleby's MurmurHash3, the 32-bit form with seed 0. It is the hash that ONNX Runtime can apply to
 * strings, so an exported model finds the same buckets. */
#pragma once

#include <stddef.h>
#include <stdint.h>

static inline uint32_t murmur3_rotate(uint32_t x, unsigned bits) {
    return x << bits | x >> (32 - bits);
}

static inline uint32_t murmur3(const char *text, size_t length) {
    uint32_t hash = 0;
    for (size_t at = 0; at < length; at += 4) {
        uint32_t block = 0;
        for (size_t i = 0; i < 4 && at + i < length; i++)
            block |= (uint32_t)(unsigned char)text[at + i] << 8 * i;
        hash ^= murmur3_rotate(block * 0xcc9e2d51, 15) * 0x1b873593;
        if (at + 4 <= length)
            hash = murmur3_rotate(hash, 13) * 5 + 0xe6546b64;
    }
    hash ^= (uint32_t)length;
    hash = (hash ^ hash >> 16) * 0x85ebca6b;
    hash = (hash ^ hash >> 13) * 0xc2b2ae35;
    return hash ^ hash >> 16;
}
