/* Follows the functions of torch/_utils.py that a pickle names to make its tensors. Any thread. */
#include "torch/rebuild.h"

#include <string.h>

#include "base/memory.h"
#include "base/text.h"

#define QUANTIZED_REBUILDER "torch._utils._rebuild_qtensor"

enum {
    WRAPPERS_MAX = 4
};

static const struct element_type element_types[] = {
    {"float32", "FloatStorage", 4, DTYPE_F32},
    {"float64", "DoubleStorage", 8, DTYPE_F64},
    {"float16", "HalfStorage", 2, DTYPE_F16},
    {"bfloat16", "BFloat16Storage", 2, DTYPE_BF16},
    {"int64", "LongStorage", 8, DTYPE_I64},
    {"int32", "IntStorage", 4, DTYPE_I32},
    {"int16", "ShortStorage", 2, DTYPE_I16},
    {"int8", "CharStorage", 1, DTYPE_I8},
    {"uint8", "ByteStorage", 1, DTYPE_U8},
    {"uint8", "storage.UntypedStorage", 1, DTYPE_U8},
    {"bool", "BoolStorage", 1, DTYPE_BOOL},
    {"uint16", NULL, 2, DTYPE_U16},
    {"uint32", NULL, 4, DTYPE_U32},
    {"uint64", NULL, 8, DTYPE_U64},
    {"complex32", NULL, 4, DTYPE_COUNT},
    {"complex64", "ComplexFloatStorage", 8, DTYPE_COUNT},
    {"complex128", "ComplexDoubleStorage", 16, DTYPE_COUNT},
    {"float8_e4m3fn", NULL, 1, DTYPE_COUNT},
    {"float8_e4m3fnuz", NULL, 1, DTYPE_COUNT},
    {"float8_e5m2", NULL, 1, DTYPE_COUNT},
    {"float8_e5m2fnuz", NULL, 1, DTYPE_COUNT},
    {"float8_e8m0fnu", NULL, 1, DTYPE_COUNT},
    {"qint8", "QInt8Storage", 1, DTYPE_COUNT},
    {"qint32", "QInt32Storage", 4, DTYPE_COUNT},
    {"quint8", "QUInt8Storage", 1, DTYPE_COUNT},
    {"quint4x2", "QUInt4x2Storage", 1, DTYPE_COUNT},
    {"quint2x4", "QUInt2x4Storage", 1, DTYPE_COUNT},
};

struct rebuilder {
    const char *name;
    enum {
        MAKES_VIEW,       /* (storage, offset, shape, strides, requires_grad, hooks, flags) */
        MAKES_TYPED_VIEW, /* the same, with a dtype before the flags */
        WRAPS_TENSOR,     /* (tensor, ...) */
        WRAPS_CALL,       /* (rebuilder, class, its arguments, ...) */
        MAKES_SPECIAL,
    } role;
    const char *special;
};

static const struct rebuilder rebuilders[] = {
    {"torch._utils._rebuild_tensor_v2", MAKES_VIEW},
    {"torch._utils._rebuild_tensor", MAKES_VIEW},
    {"torch._utils._rebuild_tensor_v3", MAKES_TYPED_VIEW},
    {"torch._utils._rebuild_parameter", WRAPS_TENSOR},
    {"torch._utils._rebuild_parameter_with_state", WRAPS_TENSOR},
    {"torch.nn.parameter.Parameter", WRAPS_TENSOR},
    {"torch._tensor._rebuild_from_type", WRAPS_CALL},
    {"torch._tensor._rebuild_from_type_v2", WRAPS_CALL},
    {QUANTIZED_REBUILDER, MAKES_SPECIAL, "a quantized tensor"},
    {"torch._utils._rebuild_sparse_tensor", MAKES_SPECIAL, "a sparse tensor"},
    {"torch._utils._rebuild_sparse_csr_tensor", MAKES_SPECIAL, "a sparse tensor"},
    {"torch._utils._rebuild_nested_tensor", MAKES_SPECIAL, "a nested tensor"},
    {"torch._utils._rebuild_meta_tensor_no_storage", MAKES_SPECIAL,
     "a tensor on the meta device, which has no values"},
    {"torch._utils._rebuild_wrapper_subclass", MAKES_SPECIAL,
     "a tensor of a wrapping class, such as a DTensor"},
    {"torch._utils._rebuild_device_tensor_from_numpy", MAKES_SPECIAL,
     "a tensor of a device such as XLA"},
    {"torch._utils._rebuild_device_tensor_from_cpu_tensor", MAKES_SPECIAL,
     "a tensor of a device such as XLA"},
};

static const char *const plain_globals[] = {
    "collections.OrderedDict", "torch.Size",   "torch.device",   "torch.Tensor",
    "__builtin__.set",         "builtins.set", "_codecs.encode",
};

/* By the name of a dtype or of a class of storages. */
static const struct element_type *find_type(const char *global) {
    const char *name = global ? text_after(global, "torch.") : NULL;
    for (size_t i = 0; name && i < COUNT_OF(element_types); i++) {
        const struct element_type *type = &element_types[i];
        if (strcmp(name, type->name) == 0 || (type->storage && strcmp(name, type->storage) == 0))
            return type;
    }
    return NULL;
}

static const struct rebuilder *find_rebuilder(const char *global) {
    for (size_t i = 0; global && i < COUNT_OF(rebuilders); i++)
        if (strcmp(global, rebuilders[i].name) == 0)
            return &rebuilders[i];
    return NULL;
}

bool rebuild_knows(const char *global) {
    for (size_t i = 0; i < COUNT_OF(plain_globals); i++)
        if (strcmp(global, plain_globals[i]) == 0)
            return true;
    return find_type(global) || find_rebuilder(global);
}

/* The id is ("storage", class, key, device, count). The device does not change the bytes. */
bool rebuild_storage(struct storage *storage, const struct pickle_value *value) {
    const struct pickle_value *id = value_is(value, VALUE_PERSISTENT) ? value->arguments : NULL;
    storage->type = find_type(value_global(value_at(id, 1)));
    storage->key = value_text(value_at(id, 2));
    return storage->type && storage->key && value_size(value_at(id, 4), &storage->count);
}

/* A tuple, or a torch.Size, which is an object made from one. */
static const struct pickle_value *tuple_of(const struct pickle_value *value) {
    const char *callable = value_callable(value);
    if (callable && strcmp(callable, "torch.Size") == 0)
        value = value_at(value->arguments, 0);
    return value_is(value, VALUE_LIST) ? value : NULL;
}

static bool read_geometry(struct view *view, const struct pickle_value *arguments) {
    const struct pickle_value *dims = tuple_of(value_at(arguments, 2));
    const struct pickle_value *strides = tuple_of(value_at(arguments, 3));
    if (!dims || !strides || dims->count != strides->count)
        return false;
    view->rank = dims->count;
    view->shape.rank = view->rank <= RANK_MAX ? view->rank : 0;
    for (size_t i = 0; i < view->shape.rank; i++)
        if (!value_size(value_at(dims, i), &view->shape.dims[i]) ||
            !value_size(value_at(strides, i), &view->strides[i]))
            return false;
    return value_size(value_at(arguments, 1), &view->offset);
}

static struct rebuilt special(const char *what) {
    return (struct rebuilt){REBUILT_SPECIAL, .special = what};
}

static struct rebuilt rebuild_view(const struct pickle_value *arguments, bool has_dtype) {
    struct rebuilt tensor = {REBUILT_DENSE};
    const struct pickle_value *storage = value_at(arguments, 0);
    if (!rebuild_storage(&tensor.storage, storage) || !read_geometry(&tensor.view, arguments))
        return (struct rebuilt){REBUILT_MALFORMED};
    if (value_is(value_at(storage->arguments, 5), VALUE_LIST))
        return special("a tensor in a view of a storage, as PyTorch made them before 0.4");
    const struct pickle_value *flags = value_at(arguments, has_dtype ? 7 : 6);
    if (flags && flags->count > 0)
        return special("a tensor whose negation or conjugation is still pending");
    tensor.view.type =
        has_dtype ? find_type(value_global(value_at(arguments, 6))) : tensor.storage.type;
    return tensor.view.type ? tensor : special("a tensor of an unknown dtype");
}

/* A quantized layer keeps its weight and its bias in a tuple, which stands for the weight. */
static const struct pickle_value *unpack_quantized(const struct pickle_value *value) {
    const char *first = value_callable(value_at(value, 0));
    return first && strcmp(first, QUANTIZED_REBUILDER) == 0 ? value_at(value, 0) : value;
}

struct rebuilt rebuild_tensor(const struct pickle_value *value) {
    value = unpack_quantized(value);
    const struct rebuilder *rebuilder = find_rebuilder(value_callable(value));
    const struct pickle_value *arguments = value ? value->arguments : NULL;
    for (size_t i = 0; rebuilder && i <= WRAPPERS_MAX; i++) {
        const struct pickle_value *first = value_at(arguments, 0);
        switch (rebuilder->role) {
        case WRAPS_TENSOR:
            rebuilder = find_rebuilder(value_callable(first));
            arguments = first ? first->arguments : NULL;
            break;
        case WRAPS_CALL:
            rebuilder = find_rebuilder(value_global(first));
            arguments = value_at(arguments, 2);
            break;
        case MAKES_SPECIAL:
            return special(rebuilder->special);
        default:
            return rebuild_view(arguments, rebuilder->role == MAKES_TYPED_VIEW);
        }
    }
    return (struct rebuilt){REBUILT_NO_TENSOR};
}
