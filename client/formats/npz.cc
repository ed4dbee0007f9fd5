#include "client/formats/npz.h"

#include <zip.h>

#include <algorithm>
#include <complex>
#include <memory>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "base/status_macros.h"
#include "client/formats/element.h"
#include "client/formats/npy.h"

namespace weft::client {
namespace {

// Deflate can't do better, so a larger claim is false.
constexpr uint64_t kMostCompression = 1100;

class Archive {
 public:
  static absl::StatusOr<Archive> Open(const File& file) {
    Archive archive(file);
    if (archive.zip_ == nullptr) return archive.Damaged();
    for (int64_t index = 0; index < zip_get_num_entries(archive.zip_.get(), 0); ++index) {
      const char* entry = zip_get_name(archive.zip_.get(), index, 0);
      std::string_view name = entry == nullptr ? "" : entry;
      if (!absl::ConsumeSuffix(&name, ".npy")) {
        return FileError(
            file.name, 0,
            absl::StrCat("this is ",
                         name.contains("data.pkl") ? "a PyTorch checkpoint"
                         : name.ends_with(".xml") || name.contains("_rels") || name == "mimetype"
                             ? "a spreadsheet"
                             : "a zip archive",
                         ", which Weft doesn't read"),
            "save it as .npz, .safetensors or CSV");
      }
      archive.names_.emplace_back(name);
    }
    return archive;
  }

  const std::vector<std::string>& names() const { return names_; }
  bool Has(std::string_view name) const { return std::ranges::contains(names_, name); }
  bool IsSparse() const { return Has("format") && Has("shape") && Has("data"); }
  absl::Status Damaged() const {
    return FileError(file_, 0, "its .npz archive is damaged or truncated");
  }

  absl::StatusOr<Array> Read(const std::string& name) const {
    WEFT_ASSIGN_OR_RETURN(const Entry entry, OpenEntry(name));
    absl::StatusOr<Array> array = ReadNpy(
        absl::StrCat(file_, " (", Quoted(name), ")"), entry.size, [&](char* to, size_t count) {
          return std::max<int64_t>(zip_fread(entry.in.get(), to, count), 0);
        });
    // Reading past the end checks the checksum.
    if (char extra = 0; array.ok() && zip_fread(entry.in.get(), &extra, 1) != 0) return Damaged();
    return array;
  }

  // The value is a string of three letters, of one byte or four each.
  absl::StatusOr<std::string> SparseFormat() const {
    WEFT_ASSIGN_OR_RETURN(const Entry entry, OpenEntry("format"));
    std::string bytes(1024, '\0');
    zip_fread(entry.in.get(), bytes.data(), bytes.size());
    std::erase(bytes, '\0');
    return bytes.substr(bytes.rfind('\n') + 1);
  }

 private:
  struct Entry {
    std::unique_ptr<zip_file_t, decltype(&zip_fclose)> in;
    uint64_t size = 0;
  };

  explicit Archive(const File& file)
      : file_(file.name), zip_(zip_open(file.path().c_str(), ZIP_RDONLY, nullptr), zip_discard) {}

  absl::StatusOr<Entry> OpenEntry(const std::string& name) const {
    const size_t index = std::ranges::find(names_, name) - names_.begin();
    zip_stat_t stat;
    if (zip_stat_index(zip_.get(), index, 0, &stat) != 0 ||
        stat.size / kMostCompression > stat.comp_size)
      return Damaged();
    Entry entry = {{zip_fopen_index(zip_.get(), index, 0), zip_fclose}, stat.size};
    if (entry.in == nullptr) return Damaged();
    return entry;
  }

  std::string file_;
  std::unique_ptr<zip_t, decltype(&zip_discard)> zip_;
  std::vector<std::string> names_;
};

template <typename T>
Number Load(const Array& array, size_t at) {
  T value;
  std::memcpy(&value, &array.bytes[at * sizeof value], sizeof value);
  if constexpr (std::is_arithmetic_v<T>) {
    return {.real = static_cast<long double>(value), .is_integer = std::is_integral_v<T>};
  } else {
    return {value.real(), value.imag()};
  }
}

// Returns null for a type that SciPy's sparse matrices never have.
auto LoaderOf(v1::DType dtype) -> Number (*)(const Array&, size_t) {
  constexpr Number (*kLoaders[])(const Array&, size_t) = {nullptr,
                                                          Load<uint8_t>,
                                                          Load<int8_t>,
                                                          Load<int16_t>,
                                                          Load<int32_t>,
                                                          Load<int64_t>,
                                                          Load<uint8_t>,
                                                          Load<uint16_t>,
                                                          Load<uint32_t>,
                                                          Load<uint64_t>,
                                                          nullptr,
                                                          nullptr,
                                                          Load<float>,
                                                          Load<double>,
                                                          Load<std::complex<float>>,
                                                          Load<std::complex<double>>,
                                                          nullptr};
  static_assert(std::size(kLoaders) == v1::DType_ARRAYSIZE);
  return kLoaders[dtype];
}

class SparseReader {
 public:
  SparseReader(const Archive& archive, std::string_view file) : archive_(archive), file_(file) {}

  absl::StatusOr<CsrMatrix> Read(v1::DType dtype) {
    WEFT_ASSIGN_OR_RETURN(const std::string format, archive_.SparseFormat());
    WEFT_ASSIGN_OR_RETURN(const Indices shape, ReadIndices("shape"));
    WEFT_ASSIGN_OR_RETURN(data_, archive_.Read("data"));
    if (shape.size() != 2)
      return FileError(file_, 0,
                       absl::StrCat("a sparse matrix has 2 dimensions, not ", shape.size()));
    rows_ = shape[0];
    columns_ = shape[1];
    load_ = LoaderOf(data_.layout.dtype());
    if (load_ == nullptr || std::min(rows_, columns_) < 0) return Unsound();
    count_ = data_.bytes.size() / ElementBytes(data_.layout);
    if (const absl::Status status = CheckSparseSize(rows_, columns_, count_); !status.ok())
      return FileError(file_, 0, status.message());
    entries_.reserve(count_);
    WEFT_RETURN_IF_ERROR(format == "coo"   ? ReadCoordinates()
                         : format == "dia" ? ReadDiagonals()
                                           : ReadCompressed(format));
    if (is_outside_) return Unsound();
    if (data_.layout.dtype() == v1::BOOL) DropRepeats();
    return Compress(rows_, columns_, std::move(entries_),
                    dtype == v1::DTYPE_UNSPECIFIED ? data_.layout.dtype() : dtype, file_);
  }

 private:
  using Indices = std::vector<int64_t>;

  absl::Status Unsound() const {
    return FileError(file_, 0, "its arrays don't make a sparse matrix",
                     "write it again with scipy.sparse.save_npz");
  }

  absl::StatusOr<Indices> ReadIndices(const std::string& name) const {
    if (!archive_.Has(name)) return Unsound();
    WEFT_ASSIGN_OR_RETURN(const Array array, archive_.Read(name));
    if (array.layout.dtype() == v1::I64) return array.As<int64_t>();
    if (array.layout.dtype() != v1::I32) return Unsound();
    const std::vector<int32_t> narrow = array.As<int32_t>();
    return Indices(narrow.begin(), narrow.end());
  }

  void Add(__int128 row, __int128 column, size_t at) {
    is_outside_ |= row < 0 || row >= rows_ || column < 0 || column >= columns_;
    entries_.push_back(
        {static_cast<int32_t>(row), static_cast<int32_t>(column), 0, load_(data_, at)});
  }

  // A sum of truths is true.
  void DropRepeats() {
    const auto key = [](const SparseEntry& entry) {
      return std::tuple(entry.row, entry.column, entry.value.real);
    };
    std::ranges::sort(entries_, {}, key);
    entries_.erase(std::ranges::unique(entries_, {}, key).begin(), entries_.end());
  }

  absl::Status ReadCoordinates() {
    const bool is_joined = archive_.Has("coords");
    WEFT_ASSIGN_OR_RETURN(Indices both, ReadIndices(is_joined ? "coords" : "row"));
    WEFT_ASSIGN_OR_RETURN(const Indices columns, is_joined ? Indices() : ReadIndices("col"));
    both.insert(both.end(), columns.begin(), columns.end());
    if (std::ssize(both) != 2 * count_ || (!is_joined && std::ssize(columns) != count_))
      return Unsound();
    for (int64_t at = 0; at < count_; ++at) Add(both[at], both[count_ + at], at);
    return absl::OkStatus();
  }

  absl::Status ReadDiagonals() {
    WEFT_ASSIGN_OR_RETURN(const Indices offsets, ReadIndices("offsets"));
    if (data_.layout.shape_size() != 2 || data_.layout.shape(0) != std::ssize(offsets))
      return Unsound();
    for (int64_t at = 0; at < count_; ++at) {
      const int64_t column = at % data_.layout.shape(1);
      const __int128 row = __int128{column} - offsets[at / data_.layout.shape(1)];
      const Number value = load_(data_, at);
      if (row >= 0 && row < rows_ && column < columns_ && (value.real != 0 || value.imaginary != 0))
        Add(row, column, at);
    }
    return absl::OkStatus();
  }

  absl::Status ReadCompressed(const std::string& format) {
    const bool has_blocks = format == "bsr";
    if ((format != "csr" && format != "csc" && !has_blocks) ||
        data_.layout.shape_size() != (has_blocks ? 3 : 1))
      return Unsound();
    WEFT_ASSIGN_OR_RETURN(const Indices starts, ReadIndices("indptr"));
    WEFT_ASSIGN_OR_RETURN(const Indices others, ReadIndices("indices"));
    const int64_t height = has_blocks ? data_.layout.shape(1) : 1;
    const int64_t width = has_blocks ? data_.layout.shape(2) : 1;
    if (height < 1 || std::ssize(starts) != (format == "csc" ? columns_ : rows_ / height) + 1 ||
        starts[0] != 0 || !std::ranges::is_sorted(starts) ||
        starts.back() > std::min(std::ssize(others), data_.layout.shape(0)))
      return Unsound();
    for (int64_t major = 0; major + 1 < std::ssize(starts); ++major) {
      for (int64_t at = starts[major] * height * width; at < starts[major + 1] * height * width;
           ++at) {
        const __int128 minor = others[at / (height * width)];
        if (format == "csc") {
          Add(minor, major, at);
        } else {
          Add(major * height + at / width % height, minor * width + at % width, at);
        }
      }
    }
    return absl::OkStatus();
  }

  const Archive& archive_;
  const std::string_view file_;
  Array data_;
  Number (*load_)(const Array&, size_t) = nullptr;
  int64_t rows_ = 0;
  int64_t columns_ = 0;
  int64_t count_ = 0;
  bool is_outside_ = false;
  std::vector<SparseEntry> entries_;
};

}  // namespace

absl::StatusOr<Array> ReadNpz(const File& file, const ArrayChoice& choice) {
  WEFT_ASSIGN_OR_RETURN(const Archive archive, Archive::Open(file));
  if (archive.IsSparse() && choice.key.empty())
    return FileError(file.name, 0, "this is a sparse matrix",
                     "declare it in a job file, with format: csr");
  WEFT_ASSIGN_OR_RETURN(const size_t chosen, choice.Among(archive.names(), file.name));
  return archive.Read(archive.names()[chosen]);
}

absl::StatusOr<CsrMatrix> ReadSparseNpz(const File& file, v1::DType dtype) {
  WEFT_ASSIGN_OR_RETURN(const Archive archive, Archive::Open(file));
  if (!archive.IsSparse())
    return FileError(file.name, 0, "it has no sparse matrix",
                     "write one with scipy.sparse.save_npz, or leave out format: csr");
  return SparseReader(archive, file.name).Read(dtype);
}

}  // namespace weft::client
