#include "client/formats/data_file.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "base/npy_header.h"
#include "base/status_macros.h"
#include "client/formats/csv.h"
#include "client/formats/matrix_market.h"
#include "client/formats/npy.h"
#include "client/formats/npz.h"
#include "client/formats/safetensors.h"

namespace weft::client {
namespace {

enum class Format : uint8_t { kUnknown, kNpy, kNpz, kSafetensors, kMatrixMarket, kCsv };

struct Foreign {
  std::string_view name;
  std::string_view magic;
  std::string_view suffix;
};

constexpr Foreign kForeign[] = {
    {"an HDF5 file", "\x89HDF", ".h5"},
    {"a MATLAB file", "MATLAB", ".mat"},
    {"a Parquet file", "PAR1", ".parquet"},
    {"an Arrow file", "ARROW1", ".arrow"},
    {"a NetCDF file", "CDF\x01", ".nc"},
    {"a pickle", "\x80\x04\x95", ".pkl"},
    {"a PyTorch checkpoint", "\x80\x02\x8a", ".pt"},
    {"an Excel workbook", "\xD0\xCF\x11\xE0", ".xls"},
    {"a GGUF file", "GGUF", ".gguf"},
    {"a bzip2 file", "BZh9", ".bz2"},
    {"an xz file",
     "\xFD"
     "7zXZ",
     ".xz"},
    {"a Zstandard file", "\x28\xB5\x2F\xFD", ".zst"},
    {"a PNG image", "\x89PNG", ".png"},
    {"a JPEG image", "\xFF\xD8\xFF\xE0", ".jpg"},
    {"a TIFF image", "II*", ".tif"},
    {"a FITS file", "SIMPLE  =", ".fits"},
    {"a JSON file", "[[", ".json"},
};

absl::StatusOr<Format> FormatOf(const File& file) {
  std::string start(16, '\0');
  // A pipe can be read only once.
  if (std::error_code ignored; !std::filesystem::is_fifo(file.path(), ignored)) {
    WEFT_ASSIGN_OR_RETURN(std::ifstream in, OpenFile(file));
    in.read(start.data(), start.size());
  }
  if (start.starts_with(kNpyMagic)) return Format::kNpy;
  if (start.starts_with("PK\3\4") || start.starts_with("PK\5\6")) return Format::kNpz;
  const std::string whole = absl::AsciiStrToLower(file.name);
  const std::string_view name = absl::StripSuffix(whole, ".gz");
  if (whole.ends_with(".safetensors")) return Format::kSafetensors;
  if (absl::StartsWithIgnoreCase(start, "%%MatrixMarket")) return Format::kMatrixMarket;
  for (const Foreign& foreign : kForeign) {
    if (!start.starts_with(foreign.magic) && !name.ends_with(foreign.suffix)) continue;
    return FileError(file.name, 0,
                     absl::StrCat("this is ", foreign.name, ", which Weft doesn't read"),
                     "save it as .npy, .npz, .safetensors, CSV or Matrix Market");
  }
  if (name.ends_with(".mtx")) return Format::kMatrixMarket;
  if (name.ends_with(".csv") || name.ends_with(".tsv")) return Format::kCsv;
  return whole.ends_with(".npz") ? Format::kNpz : Format::kUnknown;
}

}  // namespace

absl::StatusOr<Array> ReadArrayFile(const File& file, v1::DType dtype, const ArrayChoice& choice) {
  WEFT_ASSIGN_OR_RETURN(const Format format, FormatOf(file));
  if (format == Format::kNpz) return ReadNpz(file, choice);
  if (format == Format::kSafetensors) return ReadSafetensors(file, choice);
  if (!choice.key.empty())
    return FileError(file.name, 0, "it has only one array, with no key", "leave the key out");
  if (format == Format::kNpy || format == Format::kUnknown) return ReadNpy(file);
  if (dtype == v1::STRUCT)
    return FileError(file.name, 0, "it holds numbers, not structs", "give a type such as f32");
  WEFT_ASSIGN_OR_RETURN(const std::string text, ReadDataText(file));
  if (format == Format::kMatrixMarket) return ParseDenseMatrixMarket(text, file.name, dtype);
  WEFT_ASSIGN_OR_RETURN(Array table, ParseCsv(text, file.name, dtype));
  auto& shape = *table.layout.mutable_shape();
  if (const auto one = std::ranges::find(shape, 1); one != shape.end()) shape.erase(one);
  return table;
}

absl::StatusOr<CsrMatrix> ReadMatrixFile(const File& file, v1::DType dtype) {
  WEFT_ASSIGN_OR_RETURN(const Format format, FormatOf(file));
  if (format == Format::kNpz) return ReadSparseNpz(file, dtype);
  if (format != Format::kMatrixMarket && format != Format::kUnknown)
    return FileError(file.name, 0, "this isn't a Matrix Market file, or SciPy's sparse .npz",
                     "leave out format: csr");
  WEFT_ASSIGN_OR_RETURN(const std::string text, ReadDataText(file));
  return ParseMatrixMarket(text, file.name, dtype);
}

}  // namespace weft::client
