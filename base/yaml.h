// Parses a YAML or JSON document into a tree whose nodes know their lines, with limits on depth and
// on aliases. Job files and the daemon's config both use it. Errors are thrown, and each reader
// turns them into a status at its entry point.
#pragma once

#include <cstdint>
#include <deque>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"

namespace weft::yaml {

inline constexpr int kMaxDepth = 200;
inline constexpr uint64_t kMaxAliasedNodes = 4'000'000;

// Says why a text is not one document. The reader words the message, to suit its kind of file.
struct ParseError {
  enum Kind : uint8_t { kSyntax, kStrayText, kEmpty, kSecondDocument, kTooDeep, kTooManyAliases };

  Kind kind;
  uint32_t line = 0;
  std::string detail;  // What the parser found, for kSyntax and kStrayText.
};

// An error in what a document says.
struct Refusal {
  absl::StatusCode code = absl::StatusCode::kInvalidArgument;
  std::string file;
  uint32_t line = 0;
  std::string problem;
  std::string advice;
  // A job file's reader fills in the rest as the error unwinds.
  std::string task;
  std::string data;
  std::string subject;  // Goes before the problem, as in `task "blur" (r = 2)`.
};

// Scalars stay text until their use gives them a type, so `y`, `no` and `1e3` mean what is needed.
struct Node {
  // A packed list is all in `text`, and is read with the functions of yaml_packed.h.
  enum Kind : uint8_t { kNull, kScalar, kList, kMap, kPackedList };
  struct Entry {
    const Node* key;
    const Node* value;
  };

  // These throw a Refusal at this node's line. Unwrap does so only if `value` is an error.
  [[noreturn]] void Refuse(std::string problem, std::string advice = "") const;
  [[noreturn]] void Refuse(const absl::Status& cause) const;
  template <typename T>
  T Unwrap(absl::StatusOr<T> value) const {
    if (!value.ok()) Refuse(value.status());
    return *std::move(value);
  }

  // Each accessor refuses a node of another kind, and `what` says what was expected. A null node
  // counts as an empty list or map, and Several() treats a single value as a list of one.
  const std::string& Text(std::string_view what) const;
  const std::string& Name() const;  // A C++ identifier.
  bool Flag() const;
  std::span<const Node* const> List(std::string_view what) const;
  std::vector<const Node*> Several() const;
  std::span<const Entry> Map(std::string_view what) const;

  // If the map lacks the key, Find returns null, Need refuses, and Section returns a null node.
  const Node* Find(std::string_view key) const;
  const Node& Need(std::string_view key, std::string_view advice) const;
  const Node& Section(std::string_view key) const;
  // Refuses any key that is in neither of these space-separated lists.
  void AllowOnly(std::string_view keys, std::string_view more_keys = "") const;

  Kind kind = kNull;
  bool plain = false;  // A scalar with no quotes, block mark or tag.
  uint32_t line = 0;
  uint32_t text_line = 0;  // A block scalar's text starts on the line after its mark.
  const std::string* file = nullptr;
  std::string text;
  std::vector<const Node*> items;
  std::vector<Entry> entries;
};

enum class Keys : uint8_t {
  kResolved,   // Keys must be distinct scalars, and a "<<" key merges other maps in.
  kAsWritten,  // Maps are left for the reader to check.
};

// Owns the nodes of one document. The constructor throws ParseError or Refusal.
class Document {
 public:
  // A long list may be packed if the keys that lead to it end with `packed_path`, in which an
  // empty key stands for any.
  Document(std::string_view text, std::string file, Keys keys,
           std::span<const std::string_view> packed_path = {});
  Document(const Document&) = delete;

  const Node& root() const { return *root_; }

 private:
  std::string file_;
  std::deque<Node> nodes_;
  const Node* root_;
};

// Splits the text at spaces.
std::vector<std::string_view> Words(std::string_view text);

}  // namespace weft::yaml
