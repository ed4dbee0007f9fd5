// A YAML or JSON document, with lines. Within the loader a fault is thrown as a Refusal, which
// job_file.cc turns into a status.
#pragma once

#include <cstdint>
#include <deque>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "base/text.h"
#include "weft/v1/error.pb.h"

namespace weft::client {

struct Refusal {
  absl::Status ToStatus() const;

  absl::StatusCode code = absl::StatusCode::kInvalidArgument;
  std::string file;
  uint32_t line = 0;
  std::string problem;
  std::string advice;
  std::string task;
  std::string data;
  std::string subject;  // Goes before the problem: `task "blur" (r = 2)`.
};

// Scalars stay text until their use gives them a type, so `y`, `no` and `1e3` mean what is needed.
struct Node {
  enum Kind : uint8_t { kNull, kScalar, kList, kMap };
  struct Entry {
    const Node* key;
    const Node* value;
  };

  [[noreturn]] void Refuse(std::string problem, std::string advice = "") const;
  [[noreturn]] void Refuse(const absl::Status& cause) const;
  template <typename T>
  T Unwrap(absl::StatusOr<T> value) const {
    if (!value.ok()) Refuse(value.status());
    return *std::move(value);
  }

  // Each refuses a node of another kind; `what` says what was expected. Null is an empty list or
  // map, and Several() takes a lone value for a list of one.
  const std::string& Text(std::string_view what) const;
  const std::string& Name() const;  // A C++ identifier.
  bool Flag() const;
  std::span<const Node* const> List(std::string_view what) const;
  std::vector<const Node*> Several() const;
  std::span<const Entry> Map(std::string_view what) const;

  const Node* Find(std::string_view key) const;
  const Node& Need(std::string_view key, std::string_view advice) const;
  // `keys` and `more_keys` have spaces between them.
  void AllowOnly(std::string_view keys, std::string_view more_keys = "") const;

  v1::Location location() const;

  Kind kind = kNull;
  bool plain = false;  // A scalar with no quotes, block mark or tag.
  uint32_t line = 0;
  uint32_t text_line = 0;  // A block scalar's text starts on the line after its mark.
  const std::string* file = nullptr;
  std::string text;
  std::vector<const Node*> items;
  std::vector<Entry> entries;
};

class Document {
 public:
  Document(std::string_view source, std::string_view file);
  Document(const Document&) = delete;

  const Node& root() const { return *root_; }

 private:
  std::string file_;
  std::deque<Node> nodes_;
  const Node* root_;
};

std::vector<std::string_view> Words(std::string_view text);

}  // namespace weft::client
