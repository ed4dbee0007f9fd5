#include "server/worker/backend/cuda/calls/biased_product.h"

#include <bit>
#include <utility>

#include "server/worker/backend/cuda/calls/cublas.h"

namespace weft::cuda {
namespace {

enum class Attribute : int {
  kPointerMode = 2,
  kTransposeA = 3,
  kTransposeB = 4,
  kEpilogue = 7,
  kBias = 8
};
enum class Preference : int {
  kWorkspaceBytes = 1,
  kReductionSchemes = 3,
  kAlignmentA = 5,
  kAlignmentB,
  kAlignmentC,
  kAlignmentD
};
constexpr uint32_t kBiasEpilogue = 4;

struct Choice {
  uint64_t algorithm[8];
  size_t workspace_bytes;
  int status;
  float waves;
  int reserved[4];
};

struct CublasLt {
  using At = void*;
  using In = const void*;

  Library library{"cuBLASLt", "libcublasLt.so.13"};
  Function<At*, Compute, cudaDataType> create_product{library, "cublasLtMatmulDescCreate"};
  Function<At> destroy_product{library, "cublasLtMatmulDescDestroy"};
  Function<At, Attribute, In, size_t> set{library, "cublasLtMatmulDescSetAttribute"};
  Function<At*, cudaDataType, uint64_t, uint64_t, int64_t> create_layout{
      library, "cublasLtMatrixLayoutCreate"};
  Function<At> destroy_layout{library, "cublasLtMatrixLayoutDestroy"};
  Function<At*> create_preferences{library, "cublasLtMatmulPreferenceCreate"};
  Function<At> destroy_preferences{library, "cublasLtMatmulPreferenceDestroy"};
  Function<At, Preference, In, size_t> prefer{library, "cublasLtMatmulPreferenceSetAttribute"};
  Function<At, At, At, At, At, At, At, int, Choice*, int*> choose{library,
                                                                  "cublasLtMatmulAlgoGetHeuristic"};
  Function<At, At, In, In, At, In, At, In, In, At, At, At, In, At, size_t, CUstream> multiply{
      library, "cublasLtMatmul"};
};

uint32_t AlignmentOf(const void* address) {
  constexpr uintptr_t kMost = 256;
  return 1U << std::countr_zero(reinterpret_cast<uintptr_t>(address) | kMost);
}

}  // namespace

absl::StatusOr<bool> TryToRecord(void* handle, CUstream stream, const BiasedProduct& p) {
  constexpr uint32_t kBiasAlignment = 16;
  const CallSpec& spec = p.spec;
  if (IsComplex(spec.dtype) || AlignmentOf(p.bias) < kBiasAlignment) return false;
  WEFT_ASSIGN_OR_RETURN(const CublasLt* api, Load<CublasLt>());
  WEFT_ASSIGN_OR_RETURN(const Descriptor product,
                        Create(api->create_product, api->destroy_product, ComputeFor(spec.dtype),
                               DataTypeOf(FactorType(spec.dtype))));
  const auto set = [&](Attribute attribute, const auto& value) {
    return api->set(product.get(), attribute, static_cast<const void*>(&value), sizeof value);
  };
  // It computes the transpose of c, so the two factors change places.
  WEFT_RETURN_IF_ERROR(set(Attribute::kTransposeA, TransposedIf(spec.trans_b)));
  WEFT_RETURN_IF_ERROR(set(Attribute::kTransposeB, TransposedIf(spec.trans_a)));
  WEFT_RETURN_IF_ERROR(set(Attribute::kPointerMode,
                           p.factors_on_device ? PointerMode::kDevice : PointerMode::kHost));
  WEFT_RETURN_IF_ERROR(set(Attribute::kEpilogue, kBiasEpilogue));
  WEFT_RETURN_IF_ERROR(set(Attribute::kBias, p.bias));
  const auto layout = [&](uint64_t rows, uint64_t columns, bool transposed, int64_t row_stride) {
    if (transposed) std::swap(rows, columns);
    return Create(api->create_layout, api->destroy_layout, DataTypeOf(spec.dtype), columns, rows,
                  row_stride);
  };
  WEFT_ASSIGN_OR_RETURN(const Descriptor a, layout(p.rows, spec.k, spec.trans_a, p.row_strides[0]));
  WEFT_ASSIGN_OR_RETURN(const Descriptor b, layout(spec.k, spec.n, spec.trans_b, p.row_strides[1]));
  WEFT_ASSIGN_OR_RETURN(const Descriptor c, layout(p.rows, spec.n, false, p.row_strides[2]));

  WEFT_ASSIGN_OR_RETURN(const Descriptor wishes,
                        Create(api->create_preferences, api->destroy_preferences));
  const auto prefer = [&](Preference preference, const auto& value) {
    return api->prefer(wishes.get(), preference, &value, sizeof value);
  };
  // Partial sums may be split only in the type that they are computed in.
  constexpr uint32_t kInComputeType = 2;
  WEFT_RETURN_IF_ERROR(prefer(Preference::kReductionSchemes, kInComputeType));
  WEFT_RETURN_IF_ERROR(prefer(Preference::kWorkspaceBytes, p.workspace_bytes));
  WEFT_RETURN_IF_ERROR(prefer(Preference::kAlignmentA, AlignmentOf(p.b)));
  WEFT_RETURN_IF_ERROR(prefer(Preference::kAlignmentB, AlignmentOf(p.a)));
  WEFT_RETURN_IF_ERROR(prefer(Preference::kAlignmentC, AlignmentOf(p.c)));
  WEFT_RETURN_IF_ERROR(prefer(Preference::kAlignmentD, AlignmentOf(p.c)));
  Choice choice = {};
  int found = 0;
  if (!api->choose(handle, product.get(), b.get(), a.get(), c.get(), c.get(), wishes.get(), 1,
                   &choice, &found)
           .ok() ||
      found == 0)
    return false;
  WEFT_RETURN_IF_ERROR(api->multiply(handle, product.get(), p.factors[0], p.b, b.get(), p.a,
                                     a.get(), p.factors[1], p.c, c.get(), p.c, c.get(),
                                     choice.algorithm, p.workspace, p.workspace_bytes, stream));
  return true;
}

}  // namespace weft::cuda
