#include "client/jobfile/document.h"

#include <yaml-cpp/depthguard.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/parser.h>

#include <algorithm>
#include <optional>
#include <sstream>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "client/formats/file.h"
#include "client/transport/error.h"

namespace weft::client {
namespace {

constexpr int kMaxDepth = 200;
constexpr size_t kMaxNameBytes = 256;
constexpr uint64_t kMaxAliasedNodes = 4'000'000;
constexpr size_t kTextOfANode = 16;  // Longer text counts as several.
constexpr std::string_view kCommaAdvice =
    "inside { } and [ ] a comma ends a value: put a value that has commas in quotes";

std::string Describe(const Node& node) {
  switch (node.kind) {
    case Node::kNull:
      return "nothing";
    case Node::kScalar:
      return Quoted(node.text);
    case Node::kList:
      return "a list";
    default:
      return "a map";
  }
}

[[noreturn]] void Unexpected(const Node& node, std::string_view what) {
  node.Refuse(absl::StrCat("expected ", what, ", but found ", Describe(node)),
              node.text.contains("\u00A0") ? "it has a no-break space; type a plain one" : "");
}

// The parser often stumbles a line after the cause, and some causes can't be seen.
std::string SyntaxAdvice(std::string_view text, uint32_t error_line) {
  uint32_t number = 0;
  for (const std::string_view line : absl::StrSplit(text, '\n')) {
    if (++number > error_line) break;
    if (line.starts_with("```")) return absl::StrCat("remove the Markdown fence on line ", number);
    if (number + 1 < error_line) continue;
    if (line.contains("\u00A0")) {
      return absl::StrCat("line ", number, " has a no-break space; type a plain one");
    }
    if (line.substr(0, line.find_first_not_of(" \t")).contains('\t')) {
      return absl::StrCat("line ", number, " is indented with a tab; use spaces");
    }
  }
  return "check the indentation and the brackets, and put in quotes any value that has \": \", or "
         "that has a comma or a bracket inside { } or [ ]";
}

// An alias shares its anchor's node, and counts towards the limits as if it were written out.
class Builder final : public YAML::EventHandler {
 public:
  Builder(std::string_view text, const std::string& file, std::deque<Node>& nodes)
      : text_(text), file_(file), nodes_(nodes) {}

  const Node* root() const { return root_; }

  void OnDocumentStart(const YAML::Mark&) override {}
  void OnDocumentEnd() override {}

  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    Node& node = Make(Node::kNull, mark);
    // The mark of a missing value is that of whatever follows it.
    if (!open_.empty() && open_.back().key != nullptr) node.line = open_.back().key->line;
    Attach({&node}, anchor);
  }

  void OnScalar(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                const std::string& value) override {
    Node& node = Make(Node::kScalar, mark);
    node.text = value;
    node.plain = tag == "?";
    size_t at = mark.pos;
    while (at < text_.size() && (text_[at] == '&' || text_[at] == '!')) {
      at = text_.find_first_not_of(" \t", text_.find_first_of(" \t\n", at));
    }
    if (at < text_.size() && absl::StrContains("|>\n", text_[at])) ++node.text_line;
    Attach({&node, 1 + value.size() / kTextOfANode}, anchor);
  }

  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    const Node& here = Make(Node::kNull, mark);
    const auto found = anchors_.find(anchor);
    if (found == anchors_.end()) here.Refuse("this alias is inside the value that it names");
    aliased_ += found->second.size;
    if (aliased_ > kMaxAliasedNodes) {
      here.Refuse(absl::StrCat("aliases expand to more than ", kMaxAliasedNodes, " values"),
                  "say what repeats with for, repeat or fill");
    }
    CheckDepth(here, found->second.depth);
    Attach(found->second, YAML::NullAnchor);
  }

  void OnSequenceStart(const YAML::Mark& mark, const std::string&, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value) override {
    Open(Make(Node::kList, mark), anchor);
  }
  void OnSequenceEnd() override { Close(); }

  void OnMapStart(const YAML::Mark& mark, const std::string&, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value) override {
    Open(Make(Node::kMap, mark), anchor);
  }
  void OnMapEnd() override {
    SettleKeys(*open_.back().tree.node);
    Close();
  }

 private:
  struct Tree {
    Node* node;
    uint64_t size = 1;
    int depth = 0;
  };
  struct Unfinished {
    Tree tree;
    YAML::anchor_t anchor;
    const Node* key = nullptr;  // Waits for its value.
  };

  Node& Make(Node::Kind kind, const YAML::Mark& mark) {
    const uint32_t line = mark.line + 1;
    return nodes_.emplace_back(Node{.kind = kind, .line = line, .text_line = line, .file = &file_});
  }

  void CheckDepth(const Node& at, int below) const {
    if (open_.size() + below > kMaxDepth) {
      at.Refuse(absl::StrCat("lists and maps nest more than ", kMaxDepth, " deep"));
    }
  }

  void Open(Node& node, YAML::anchor_t anchor) {
    CheckDepth(node, 1);
    open_.push_back({{&node, 1, 1}, anchor});
  }

  void Close() {
    const Unfinished done = open_.back();
    open_.pop_back();
    Attach(done.tree, done.anchor);
  }

  void Attach(Tree tree, YAML::anchor_t anchor) {
    if (anchor != YAML::NullAnchor) anchors_[anchor] = tree;
    if (open_.empty()) {
      if (tree.node->kind == Node::kNull) return;
      if (root_ != nullptr)
        tree.node->Refuse("a second document starts here", "keep one job a file");
      root_ = tree.node;
      return;
    }
    Unfinished& parent = open_.back();
    parent.tree.size += tree.size;
    parent.tree.depth = std::max(parent.tree.depth, tree.depth + 1);
    if (parent.tree.node->kind == Node::kList) {
      parent.tree.node->items.push_back(tree.node);
    } else if (parent.key == nullptr) {
      tree.node->Text("a key");
      parent.key = tree.node;
    } else {
      parent.tree.node->entries.push_back({std::exchange(parent.key, nullptr), tree.node});
    }
  }

  // Refuses duplicates, and takes in the entries that a "<<" key brings.
  static void SettleKeys(Node& map) {
    absl::flat_hash_map<std::string_view, const Node*> keys;
    for (const auto& [key, value] : map.entries) {
      const auto [first, fresh] = keys.emplace(key->text, key);
      if (fresh) continue;
      key->Refuse(absl::StrCat("the key ", Quoted(key->text), " is given twice"),
                  value->kind == Node::kNull
                      ? std::string(kCommaAdvice)
                      : absl::StrCat("it is first given on line ", first->second->line));
    }
    const Node* merged = map.Find("<<");
    if (merged == nullptr) return;
    std::erase_if(map.entries, [](const Node::Entry& entry) { return entry.key->text == "<<"; });
    for (const Node* source : merged->Several()) {
      for (const Node::Entry& entry : source->Map("a map to merge")) {
        if (keys.emplace(entry.key->text, entry.key).second) map.entries.push_back(entry);
      }
    }
  }

  std::string_view text_;
  const std::string& file_;
  std::deque<Node>& nodes_;
  std::vector<Unfinished> open_;
  absl::flat_hash_map<YAML::anchor_t, Tree> anchors_;
  uint64_t aliased_ = 0;
  const Node* root_ = nullptr;
};

// JSON escapes a character past U+FFFF as two surrogates, which the parser refuses.
std::string JoinSurrogates(std::string_view text) {
  const auto half_at = [text](size_t at, uint32_t first) -> std::optional<uint32_t> {
    uint32_t unit = 0;
    if (at + 6 > text.size() || text.substr(at, 2) != "\\u" ||
        !absl::SimpleHexAtoi(text.substr(at + 2, 4), &unit) || unit - first >= 0x400) {
      return std::nullopt;
    }
    return unit - first;
  };
  std::string joined;
  size_t copied = 0;
  for (size_t at = text.find('\\'); at != text.npos; at = text.find('\\', at + 2)) {
    const std::optional<uint32_t> high = half_at(at, 0xD800);
    const std::optional<uint32_t> low = half_at(at + 6, 0xDC00);
    if (!high || !low) continue;
    absl::StrAppend(&joined, text.substr(copied, at - copied), "\\U",
                    absl::Hex(0x10000 + (*high << 10) + *low, absl::kZeroPad8));
    copied = at + 12;
  }
  joined.append(text.substr(copied));
  return joined;
}

// The parser gives no event from inside brackets until it has scanned to their end, at hundreds of
// bytes a token. So where very many seem to be open, it is first shown only the text up to there.
void CheckBrackets(std::string_view text, const std::string& file) {
  constexpr int kSuspicious = 10'000;
  size_t end = 0;
  for (int open = 0; open < kSuspicious; ++end) {
    if (end == text.size()) return;
    open += text[end] == '[' || text[end] == '{';
    open -= open > 0 && (text[end] == ']' || text[end] == '}');
  }
  std::istringstream in{std::string(text.substr(0, end))};
  std::deque<Node> nodes;
  Builder builder(text, file, nodes);
  try {
    YAML::Parser(in).HandleNextDocument(builder);
  } catch (const YAML::Exception&) {
    return;  // The brackets are in a string or a comment, and the text is cut short.
  }
}

}  // namespace

absl::Status Refusal::ToStatus() const {
  v1::Error error =
      ErrorOf(FileError(file, line, subject.empty() ? problem : subject + ": " + problem, advice));
  error.set_code(static_cast<int>(code));
  error.set_task(task);
  error.set_data(data);
  return client::ToStatus(error);
}

void Node::Refuse(std::string problem, std::string advice) const {
  throw Refusal{
      .file = *file, .line = line, .problem = std::move(problem), .advice = std::move(advice)};
}

void Node::Refuse(const absl::Status& cause) const {
  throw Refusal{
      .code = cause.code(), .file = *file, .line = line, .problem = std::string(cause.message())};
}

const std::string& Node::Text(std::string_view what) const {
  if (kind != kScalar) Unexpected(*this, what);
  return text;
}

const std::string& Node::Name() const {
  const auto allowed = [](char c) { return absl::ascii_isalnum(c) || c == '_'; };
  if (Text("a name").empty() || absl::ascii_isdigit(text[0]) ||
      !std::ranges::all_of(text, allowed)) {
    Refuse(Quoted(text) + " can't be a name",
           text.ends_with(')') ? std::string(kCommaAdvice)
                               : "use ASCII letters, digits and _, and don't start with a digit");
  }
  if (text.size() > kMaxNameBytes) {
    Refuse(absl::StrCat(Quoted(text), " has more than ", kMaxNameBytes, " characters"));
  }
  return text;
}

bool Node::Flag() const {
  if (absl::EqualsIgnoreCase(text, "true") || text == "1") return true;
  if (absl::EqualsIgnoreCase(text, "false") || text == "0") return false;
  Unexpected(*this, "true or false");
}

std::span<const Node* const> Node::List(std::string_view what) const {
  if (kind != kList && kind != kNull) Unexpected(*this, what);
  return items;
}

std::vector<const Node*> Node::Several() const {
  return kind == kList || kind == kNull ? items : std::vector{this};
}

std::span<const Node::Entry> Node::Map(std::string_view what) const {
  if (kind != kMap && kind != kNull) Unexpected(*this, what);
  return entries;
}

const Node* Node::Find(std::string_view key) const {
  for (const Entry& entry : entries) {
    if (entry.key->text == key) return entry.value;
  }
  return nullptr;
}

const Node& Node::Need(std::string_view key, std::string_view advice) const {
  const Node* value = Find(key);
  if (value == nullptr) Refuse(Quoted(key) + " is missing", std::string(advice));
  return *value;
}

void Node::AllowOnly(std::string_view keys, std::string_view more_keys) const {
  const auto among = [](std::string_view words, std::string_view key) {
    for (const std::string_view word : absl::StrSplit(words, ' ', absl::SkipEmpty())) {
      if (word == key) return true;
    }
    return false;
  };
  for (const auto& [key, value] : Map("a map")) {
    if (among(keys, key->text) || among(more_keys, key->text)) continue;
    const std::string all = absl::StrCat(keys, " ", more_keys);
    const std::vector<std::string_view> known = Words(all);
    std::string advice = "the keys here are " + absl::StrJoin(known, ", ");
    if (value->kind == kNull) {
      advice = key->text.contains(':') ? "put a space after the colon" : kCommaAdvice;
    }
    key->Refuse("unknown key " + Quoted(key->text), Suggest(key->text, known, advice));
  }
}

v1::Location Node::location() const {
  v1::Location location;
  location.set_file(*file);
  location.set_line(line);
  return location;
}

Document::Document(std::string_view source, std::string_view file) : file_(ValidUtf8(file)) {
  const std::string text = JoinSurrogates(source);
  CheckBrackets(text, file_);
  std::istringstream in(text);
  Builder builder(text, file_, nodes_);
  try {
    // The parser never gets past a stray comma, so the number of documents is bounded here.
    YAML::Parser parser(in);
    for (int documents = 0; parser.HandleNextDocument(builder); ++documents) {
      if (documents == 8) nodes_.back().Refuse("this isn't valid YAML: unexpected text");
    }
  } catch (const YAML::Exception& error) {
    const uint32_t lines = std::ranges::count(text, '\n') + !text.ends_with('\n');
    const uint32_t line = std::min<uint32_t>(error.mark.line + 1, lines);
    throw Refusal{.file = file_,
                  .line = line,
                  .problem = "this isn't valid YAML: " + error.msg,
                  .advice = SyntaxAdvice(text, line)};
  }
  root_ = builder.root();
  if (root_ == nullptr) {
    throw Refusal{.file = file_, .problem = "the file is empty", .advice = "list data and tasks"};
  }
}

std::vector<std::string_view> Words(std::string_view text) {
  return absl::StrSplit(text, ' ', absl::SkipEmpty());
}

}  // namespace weft::client
