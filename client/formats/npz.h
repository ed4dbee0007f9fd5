// Reads the archives of numpy.savez and scipy.sparse.save_npz, compressed or not.
#pragma once

#include "absl/status/statusor.h"
#include "client/formats/choice.h"
#include "client/formats/file.h"
#include "client/formats/sparse.h"

namespace weft::client {

absl::StatusOr<Array> ReadNpz(const File& file, const ArrayChoice& choice);
// Takes any of SciPy's formats. Without a `dtype` the values keep their type.
absl::StatusOr<CsrMatrix> ReadSparseNpz(const File& file, v1::DType dtype);

}  // namespace weft::client
