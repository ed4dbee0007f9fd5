#include "client/formats/choice.h"

#include <algorithm>
#include <span>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "client/formats/file.h"

namespace weft::client {

absl::StatusOr<size_t> ArrayChoice::Among(const std::vector<std::string>& names,
                                          const std::string& file) const {
  constexpr size_t kMostListed = 12;
  if (key.empty() && names.size() == 1) return 0;
  const auto found = std::ranges::find(names, key.empty() ? preferred : key);
  if (found != names.end()) return found - names.begin();
  if (names.empty()) return FileError(file, 0, "it has no arrays");
  const auto quote = [](std::string* text, const std::string& name) { *text += Quoted(name); };
  return FileError(
      file, 0,
      key.empty() ? absl::StrCat("it has ", names.size(), " arrays")
                  : "it has no array " + Quoted(key),
      absl::StrCat(
          "give a key: one of ",
          absl::StrJoin(std::span(names).first(std::min(names.size(), kMostListed)), ", ", quote),
          names.size() > kMostListed ? ", ..." : ""));
}

}  // namespace weft::client
