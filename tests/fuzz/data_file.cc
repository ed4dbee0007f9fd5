#include "client/formats/data_file.h"

#include "absl/log/absl_check.h"
#include "client/formats/csv.h"
#include "client/formats/safetensors.h"
#include "tests/fuzz/fuzzer.h"

namespace weft::fuzz {

void Try(std::string_view input) {
  const client::File file = {FileWith(input)};
  for (const absl::StatusOr<client::Array>& array :
       {client::ReadArrayFile(file, {}), client::ReadSafetensors(file, {}),
        client::ParseCsv(input, "t.csv", {})}) {
    if (array.ok()) ABSL_CHECK(client::TotalBytes(array->layout) == array->bytes.size());
  }
  client::ReadMatrixFile(file, {}).IgnoreError();
}

}  // namespace weft::fuzz
