/* IDX, the format of MNIST: two zero bytes, a type, a rank, then a 32-bit size for each dimension.
 * Sizes and elements are big-endian. */
#include <endian.h>

#include "data/arrays/array_pair.h"

static const struct {
    unsigned char code;
    enum dtype dtype;
} types[] = {
    {0x08, DTYPE_U8},  {0x09, DTYPE_I8},  {0x0b, DTYPE_I16},
    {0x0c, DTYPE_I32}, {0x0d, DTYPE_F32}, {0x0e, DTYPE_F64},
};

static bool read_header(struct array_file *file, struct array_header *header, struct error *error) {
    unsigned char magic[4];
    size_t count;
    if (!array_file_read_some(file, magic, sizeof magic, &count, error))
        return false;
    if (count < sizeof magic || magic[0] != 0 || magic[1] != 0)
        return array_fail_magic(file, "idx", magic, count, error);

    size_t type = 0, rank = magic[3];
    while (type < COUNT_OF(types) && types[type].code != magic[2])
        type++;
    if (type == COUNT_OF(types))
        return fail(error, ERROR_BAD_DATA, "%s is not an idx file: 0x%02x is no element type",
                    array_file_name(file), magic[2]);
    if (rank > RANK_MAX)
        return fail(error, ERROR_BAD_DATA, "%s has %zu dimensions; the limit is %d",
                    array_file_name(file), rank, RANK_MAX);

    uint32_t dims[RANK_MAX];
    if (!array_file_read(file, dims, rank * sizeof *dims, error))
        return false;
    *header = (struct array_header){types[type].dtype, {rank}, .big_endian = true};
    for (size_t i = 0; i < rank; i++)
        header->shape.dims[i] = be32toh(dims[i]);
    return true;
}

static bool idx_open(struct dataset *dataset, struct error *error) {
    return array_pair_open(dataset, read_header, error);
}

/* IDX files have no usual ending, so this format takes what no other claims. */
const struct format idx_format = {
    .name = "idx",
    .keys = array_pair_keys,
    .settings_size = sizeof(struct array_pair_settings),
    .state_size = sizeof(struct array_pair),
    .open = idx_open,
    .check_classes = array_pair_check_classes,
    .load = array_pair_load,
};
