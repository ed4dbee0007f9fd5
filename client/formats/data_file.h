// Reads a user's file of data, whichever format it has.
#pragma once

#include "absl/status/statusor.h"
#include "client/formats/choice.h"
#include "client/formats/file.h"
#include "client/formats/sparse.h"

namespace weft::client {

// The numbers of a text file become `dtype`, unless that is unspecified. Other files' arrays keep
// their types. A CSV file with one row or one column gives one dimension.
absl::StatusOr<Array> ReadArrayFile(const File& file, v1::DType dtype,
                                    const ArrayChoice& choice = {});

absl::StatusOr<CsrMatrix> ReadMatrixFile(const File& file, v1::DType dtype);

}  // namespace weft::client
