/* Matrix products, by cuBLASLt. Its heuristic picks the algorithm from the shapes, the library's
 * version and the model of GPU, and nothing is timed, so a run always gets the same one. Float32 is
 * never rounded to TF32, and bfloat16 goes to the tensor cores and is summed in float32.
 *
 * cuBLAS has its matrices by columns, so it is asked for the transpose: c' = b' a'. */
#include <cstdio>

#include "module.cuh"

namespace {

template <class Value>
void set(device *device, cublasLtMatrixLayout_t layout, cublasLtMatrixLayoutAttribute_t name,
         Value value) {
    check(device, cublasLtMatrixLayoutSetAttribute(layout, name, &value, sizeof value));
}

template <class Value>
void set(device *device, cublasLtMatmulDesc_t operation, cublasLtMatmulDescAttributes_t name,
         Value value) {
    check(device, cublasLtMatmulDescSetAttribute(operation, name, &value, sizeof value));
}

template <class Value>
void set(device *device, cublasLtMatmulPreference_t preference,
         cublasLtMatmulPreferenceAttributes_t name, Value value) {
    check(device, cublasLtMatmulPreferenceSetAttribute(preference, name, &value, sizeof value));
}

/* Describes `batch` matrices of [rows, columns], before any transposition. */
void lay_out(device *device, cublasLtMatrixLayout_t layout, const device_matrix &matrix,
             uint32_t rows, uint32_t columns, bool transposed, uint32_t batch) {
    if (transposed)
        std::swap(rows, columns);
    const cudaDataType type = matrix.values.bfloat16 ? CUDA_R_16BF : CUDA_R_32F;
    check(device, cublasLtMatrixLayoutInit(layout, type, columns, rows, matrix.stride));
    if (batch == 1)
        return;
    set(device, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<int32_t>(batch));
    set(device, layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, int64_t{rows} * matrix.stride);
}

/* No algorithm gains by more than 16 bytes, and beyond that it could differ between two runs. */
uint32_t alignment_of(const device_matrix &matrix) {
    const uintptr_t bits = reinterpret_cast<uintptr_t>(matrix.values.data) | 16 |
                           matrix.stride * device_element_bytes(matrix.values.bfloat16);
    return static_cast<uint32_t>(bits & -bits);
}

/* A product that is split along k must sum its parts in a pass of their own, in float32. */
void prefer(device *device, cublasLtMatmulPreference_t preference, const device_product &product) {
    check(device, cublasLtMatmulPreferenceInit(preference));
    set(device, preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{WORKSPACE_BYTES});
    set(device, preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
        uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    set(device, preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment_of(product.b));
    set(device, preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment_of(product.a));
    set(device, preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment_of(product.c));
    set(device, preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment_of(product.c));
}

void lack_algorithm(device *device, const device_product &p) {
    char text[128];
    snprintf(text, sizeof text, "cuBLAS has no algorithm for %u products of [%u, %u] by [%u, %u]",
             p.batch, p.m, p.k, p.k, p.n);
    device->failure = text;
    device->kind = DEVICE_LACKS_ALGORITHM;
}

} // namespace

void library_matmul(device *device, device_product product) {
    cublasLtMatmulDescOpaque_t operation;
    check(device, cublasLtMatmulDescInit(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F));
    set(device, &operation, CUBLASLT_MATMUL_DESC_TRANSA,
        product.transpose_b ? CUBLAS_OP_T : CUBLAS_OP_N);
    set(device, &operation, CUBLASLT_MATMUL_DESC_TRANSB,
        product.transpose_a ? CUBLAS_OP_T : CUBLAS_OP_N);
    cublasLtMatrixLayoutOpaque_t a, b, c;
    lay_out(device, &a, product.a, product.m, product.k, product.transpose_a, product.batch);
    lay_out(device, &b, product.b, product.k, product.n, product.transpose_b, product.batch);
    lay_out(device, &c, product.c, product.m, product.n, false, product.batch);
    cublasLtMatmulPreferenceOpaque_t preference;
    prefer(device, &preference, product);

    if (!device->failure.empty())
        return;

    cublasLtMatmulHeuristicResult_t choice;
    int choices = 0;
    const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
        device->cublas, &operation, &b, &a, &c, &c, &preference, 1, &choice, &choices);
    if (status != CUBLAS_STATUS_NOT_SUPPORTED && !check(device, status))
        return;
    if (choices == 0) {
        lack_algorithm(device, product);
        return;
    }
    const float kept = product.c.values.adds ? 1 : 0;
    void *result = product.c.values.data;
    check(device,
          cublasLtMatmul(device->cublas, &operation, &product.factor, product.b.values.data, &b,
                         product.a.values.data, &a, &kept, result, &c, result, &c, &choice.algo,
                         workspace_of(device), WORKSPACE_BYTES, stream_of(device)));
}
