// Checks which of a user's names may enter generated source, and formats names for errors.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"

namespace weft::check {

constexpr size_t kMaxNameBytes = 256;

// Checks the name of a `thing`, such as "data" or "event". Any short, non-empty text will do.
absl::Status CheckName(std::string_view thing, std::string_view name);

// Returns whether `name` is a C++ identifier and no keyword.
bool IsIdentifier(std::string_view name);

// Returns whether `name` could name a function, variable or type, as "ns::scale<float, 4>" does,
// and could be no other code.
bool IsCppName(std::string_view name);

// The distinct identifiers in `code` that could be variables: not in comments or literals, and not
// after `.`, `->` or `::`.
std::vector<std::string_view> MentionedNames(std::string_view code);

struct NameUse {
  bool is_declared = false;  // It follows a type somewhere, as in `float x`.
  bool is_called = false;
};
NameUse UseOfName(std::string_view code, std::string_view name);

// Returns the name in double quotes, escaped, and cut if it is long.
std::string Quote(std::string_view name);

// Finds the known name that an unknown one may be a misspelling of.
class Suggestion {
 public:
  explicit Suggestion(std::string_view unknown) : unknown_(unknown) {}

  Suggestion& Consider(std::string_view known);
  template <typename Range>
  Suggestion& Among(const Range& known) {
    for (const auto& item : known) {
      if constexpr (requires { item.first; }) {
        Consider(item.first);
      } else {
        Consider(item);
      }
    }
    return *this;
  }

  // `did you mean "x"?`, or else the other advice.
  std::string Or(std::string_view advice) const;

 private:
  std::string_view unknown_;
  std::string_view best_;
  size_t best_distance_ = 0;
};

}  // namespace weft::check
