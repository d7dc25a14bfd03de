/* The parts of a workbook, with a zero after each. They are zipped here, since an archive's
 * checksums would turn away every change. */
#include <stdio.h>

#include "archive/zip_writer.h"
#include "base/memory.h"
#include "support.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct archive_entry parts[] = {
        {"xl/worksheets/sheet1.xml"}, {"xl/sharedStrings.xml"},       {"xl/styles.xml"},
        {"xl/workbook.xml"},          {"xl/_rels/workbook.xml.rels"}, {"_rels/.rels"},
    };
    size_t count = 0;
    for (size_t at = 0; at < size && count < COUNT_OF(parts); count++) {
        parts[count].bytes = (struct chunk){data + at, strnlen((const char *)data + at, size - at)};
        at += parts[count].bytes.size + 1;
    }
    FILE *file = fdopen(fuzz_file("", 0), "w+");
    struct error error;
    if (count && archive_write_stream(file, "input", parts, count, &error)) {
        assert(fseek(file, 0, SEEK_END) == 0);
        const size_t zipped_size = (size_t)ftell(file);
        char *zipped = memory_new(zipped_size, 1);
        assert(fseek(file, 0, SEEK_SET) == 0 && fread(zipped, zipped_size, 1, file) == 1);
        fuzz_table("xlsx", zipped, zipped_size);
        free(zipped);
    }
    assert(fclose(file) == 0);
    return 0;
}
