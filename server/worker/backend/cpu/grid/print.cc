#include "server/worker/backend/cpu/grid/print.h"

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"

namespace weft::cpu {
namespace {

class Values {
 public:
  explicit Values(const char* bytes) : bytes_(bytes) {}

  template <typename T>
  T Take() {
    T value;
    offset_ = (offset_ + sizeof value - 1) / sizeof value * sizeof value;
    std::memcpy(&value, bytes_ + offset_, sizeof value);
    offset_ += sizeof value;
    ++count_;
    return value;
  }
  int count() const { return count_; }

 private:
  const char* bytes_;
  size_t offset_ = 0;
  int count_ = 0;
};

// `conversion` is one such as "%-8.3lf".
void PrintOne(std::string_view conversion, Values& values) {
  std::string format;
  for (const char c : conversion) {
    if (c == '*') {
      absl::StrAppend(&format, values.Take<int>());
    } else {
      format += c;
    }
  }
  const char kind = format.back();
  if (std::string_view("aAeEfFgG").contains(kind)) {
    // A GPU has no long double.
    std::printf(absl::StrReplaceAll(format, {{"L", ""}}).c_str(), values.Take<double>());
  } else if (kind == 's' || kind == 'p') {
    std::printf(format.c_str(), values.Take<const void*>());
  } else if (!std::string_view("cdiouxX").contains(kind)) {
    std::fputs(kind == '%' ? "%" : format.c_str(), stdout);
  } else if (format.find_first_of("lzjt") != std::string::npos) {
    std::printf(format.c_str(), values.Take<int64_t>());
  } else {
    std::printf(format.c_str(), values.Take<int>());
  }
}

}  // namespace

int Print(const char* format, const char* values) {
  if (format == nullptr) return -1;
  Values rest(values);
  // The lock keeps one call's text together.
  flockfile(stdout);
  for (std::string_view text = format; !text.empty();) {
    size_t length = std::min(text.find('%'), text.size());
    if (length != 0) {
      std::fwrite(text.data(), 1, length, stdout);
    } else {
      length = std::min(text.find_first_not_of("#+- .*0123456789hlLzjt", 1), text.size() - 1) + 1;
      PrintOne(text.substr(0, length), rest);
    }
    text.remove_prefix(length);
  }
  funlockfile(stdout);
  return rest.count();
}

}  // namespace weft::cpu
