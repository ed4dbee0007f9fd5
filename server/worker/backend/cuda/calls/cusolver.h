// The functions of cuSOLVER that Weft calls. It is column-major.
#pragma once

#include "server/worker/backend/cuda/calls/library.h"

namespace weft::cuda {

struct Cusolver {
  using At = void*;
  static constexpr std::string_view kPrefix = "cusolverDn";

  Library library{"cuSOLVER", "libcusolver.so.12"};
  Function<At*> create{library, "cusolverDnCreate"};
  Function<At, CUstream> set_stream{library, "cusolverDnSetStream"};
  // Each that ends in `elements` gives the size of its routine's workspace.
  Functions<At, Fill, int, At, int, int*> potrf_elements{library, kPrefix, "potrf_bufferSize"};
  Functions<At, Fill, int, At, int, At, int, int*> potrf{library, kPrefix, "potrf"};
  Functions<At, int, int, At, int, int*> getrf_elements{library, kPrefix, "getrf_bufferSize"};
  Functions<At, int, int, At, int, At, int*, int*> getrf{library, kPrefix, "getrf"};
  Functions<At, Operation, int, int, At, int, int*, At, int, int*> getrs{library, kPrefix, "getrs"};
  Functions<At, int, int, At, int, int*> geqrf_elements{library, kPrefix, "geqrf_bufferSize"};
  Functions<At, int, int, At, int, At, At, int, int*> geqrf{library, kPrefix, "geqrf"};
  Functions<At, int, int, int, At, int, At, int*> orgqr_elements{
      library, kPrefix, "orgqr_bufferSize", "ungqr_bufferSize"};
  Functions<At, int, int, int, At, int, At, At, int, int*> orgqr{library, kPrefix, "orgqr",
                                                                 "ungqr"};
  Functions<At, Side, Operation, int, int, int, At, int, At, At, int, int*> ormqr_elements{
      library, kPrefix, "ormqr_bufferSize", "unmqr_bufferSize"};
  Functions<At, Side, Operation, int, int, int, At, int, At, At, int, At, int, int*> ormqr{
      library, kPrefix, "ormqr", "unmqr"};
  Functions<At, int, int, int*> gesvd_elements{library, kPrefix, "gesvd_bufferSize"};
  Functions<At, char, char, int, int, At, int, At, At, int, At, int, At, int, At, int*> gesvd{
      library, kPrefix, "gesvd"};
  Function<At*> create_jacobi_options{library, "cusolverDnCreateGesvdjInfo"};
  // In the rest, the int after the handle is 1 to ask for vectors.
  Functions<At, int, int, int, int, At, int, At, At, int, At, int, int*, At> gesvdj_elements{
      library, kPrefix, "gesvdj_bufferSize"};
  Functions<At, int, int, int, int, At, int, At, At, int, At, int, At, int, int*, At> gesvdj{
      library, kPrefix, "gesvdj"};
  Functions<At, int, Fill, int, At, int, At, int*> syevd_elements{
      library, kPrefix, "syevd_bufferSize", "heevd_bufferSize"};
  Functions<At, int, Fill, int, At, int, At, At, int, int*> syevd{library, kPrefix, "syevd",
                                                                  "heevd"};
};

}  // namespace weft::cuda
