#include "client/formats/safetensors.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"

namespace weft::client {
namespace {

constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // The format has this limit.

bool IsCounts(const nlohmann::json& list) {
  return list.is_array() && std::ranges::all_of(list, [](const nlohmann::json& item) {
           return item.is_number_unsigned() && item.get<int64_t>() >= 0;
         });
}

}  // namespace

absl::StatusOr<Array> ReadSafetensors(const File& file, const ArrayChoice& choice) {
  const absl::Status damaged =
      FileError(file.name, 0, "this .safetensors file is damaged or truncated");
  WEFT_ASSIGN_OR_RETURN(std::ifstream in, OpenFile(file));
  std::error_code error;
  const uint64_t size = std::filesystem::file_size(file.path(), error);
  uint64_t header_bytes = 0;
  if (error || !in.read(reinterpret_cast<char*>(&header_bytes), sizeof header_bytes) ||
      header_bytes > std::min(kMaxHeaderBytes, size - sizeof header_bytes))
    return damaged;
  std::string text(header_bytes, '\0');
  in.read(text.data(), text.size());
  nlohmann::json header = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!header.is_object()) return damaged;
  header.erase("__metadata__");
  std::vector<std::string> names;
  for (const auto& [name, tensor] : header.items()) names.push_back(name);
  WEFT_ASSIGN_OR_RETURN(const size_t chosen, choice.Among(names, file.name));

  nlohmann::json& tensor = header[names[chosen]];
  if (!tensor.is_object() || !tensor["dtype"].is_string() || !IsCounts(tensor["shape"]) ||
      !IsCounts(tensor["data_offsets"]) || tensor["data_offsets"].size() != 2)
    return damaged;
  const std::string type = tensor["dtype"];
  v1::DType dtype = {};
  if (!v1::DType_Parse(type, &dtype) || dtype < v1::BOOL || dtype > v1::C128)
    return FileError(file.name, 0,
                     absl::StrCat("Weft has no type for the elements of ", Quoted(names[chosen]),
                                  ", ", Quoted(type)),
                     "save it as F16, BF16 or F32");
  Array array = {MakeLayout(dtype, tensor["shape"])};
  if (array.layout.shape_size() > kMaxRank)
    return FileError(file.name, 0,
                     absl::StrCat("it has ", array.layout.shape_size(), " dimensions"),
                     absl::StrCat("reshape it to at most ", kMaxRank));
  const uint64_t begin = tensor["data_offsets"][0];
  const uint64_t end = tensor["data_offsets"][1];
  if (begin > end || end > size - sizeof header_bytes - header_bytes ||
      TotalBytes(array.layout) != end - begin)
    return damaged;
  if (end - begin > MaxDataFileBytes())
    return FileError(file.name, 0,
                     LayoutName(array.layout) + " is more than this machine's memory");
  array.bytes.resize(end - begin);
  if (!in.seekg(begin, std::ios::cur).read(array.bytes.data(), array.bytes.size())) return damaged;
  if (dtype == v1::BOOL) {
    for (char& byte : array.bytes) byte = byte != 0;
  }
  return array;
}

}  // namespace weft::client
