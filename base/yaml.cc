#include "base/yaml.h"

#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/parser.h>

#include <algorithm>
#include <sstream>

#include "absl/algorithm/container.h"
#include "absl/container/flat_hash_map.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/text.h"
#include "base/yaml_packed.h"

namespace weft::yaml {
namespace {

constexpr size_t kMaxNameBytes = 256;
constexpr size_t kTextOfANode = 16;  // A longer scalar counts as several nodes.
constexpr std::string_view kCommaAdvice =
    "inside { } and [ ] a comma ends a value: put a value that has commas in quotes";

std::string Describe(const Node& node) {
  switch (node.kind) {
    case Node::kNull:
      return "nothing";
    case Node::kScalar:
      return Quoted(node.text);
    case Node::kList:
    case Node::kPackedList:
      return "a list";
    default:
      return "a map";
  }
}

[[noreturn]] void Unexpected(const Node& node, std::string_view what) {
  node.Refuse(absl::StrCat("expected ", what, ", but found ", Describe(node)),
              node.text.contains("\u00A0") ? "it has a no-break space; type a plain one" : "");
}

// The lists that were taken out of the text, to be put back as packed nodes.
struct Packing {
  std::span<const std::string_view> path;
  std::vector<std::string_view> lists;
  std::vector<size_t> offsets;           // Of the item that stands in for each.
  std::vector<std::string_view> packed;  // Those that turned out to be lists at the path.
};

// An alias shares its anchor's node, and counts towards the limits as if it were written out.
class Builder final : public YAML::EventHandler {
 public:
  Builder(std::string_view text, const std::string& file, Keys keys, std::deque<Node>& nodes,
          Packing& packing)
      : text_(text), file_(file), keys_(keys), nodes_(nodes), packing_(packing) {}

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
    if (Pack(mark)) return;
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
    if (aliased_ > kMaxAliasedNodes) throw ParseError{ParseError::kTooManyAliases, here.line};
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
    if (keys_ == Keys::kResolved) ResolveKeys(*open_.back().tree.node);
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
    const Node* key = nullptr;  // A map's last key, until its value comes.
  };

  Node& Make(Node::Kind kind, const YAML::Mark& mark) {
    const uint32_t line = mark.line + 1;
    return nodes_.emplace_back(Node{.kind = kind, .line = line, .text_line = line, .file = &file_});
  }

  // If the scalar at `mark` stands in for a long list, makes the open list that one.
  bool Pack(const YAML::Mark& mark) {
    const auto at = std::ranges::lower_bound(packing_.offsets, static_cast<size_t>(mark.pos));
    if (at == packing_.offsets.end() || *at != static_cast<size_t>(mark.pos)) return false;
    const std::span<const std::string_view> path = packing_.path;
    if (open_.size() <= path.size() || open_.back().tree.node->kind != Node::kList) return false;
    const auto has_key = [](const Unfinished& map, std::string_view key) {
      return map.key != nullptr && (key.empty() || map.key->text == key);
    };
    const auto maps = std::span(open_).last(path.size() + 1).first(path.size());
    if (!std::ranges::equal(maps, path, has_key)) return false;
    const std::string_view list = packing_.lists[at - packing_.offsets.begin()];
    Tree& tree = open_.back().tree;
    tree.node->kind = Node::kPackedList;
    tree.node->text = list;
    tree.size += std::ranges::count(list, ',') + 1;
    packing_.packed.push_back(list);
    return true;
  }

  void CheckDepth(const Node& at, int below) const {
    if (open_.size() + below > kMaxDepth) throw ParseError{ParseError::kTooDeep, at.line};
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
      if (root_ != nullptr) throw ParseError{ParseError::kSecondDocument, tree.node->line};
      root_ = tree.node;
      return;
    }
    Unfinished& parent = open_.back();
    parent.tree.size += tree.size;
    parent.tree.depth = std::max(parent.tree.depth, tree.depth + 1);
    if (parent.tree.node->kind == Node::kList) {
      parent.tree.node->items.push_back(tree.node);
    } else if (parent.key == nullptr) {
      if (keys_ == Keys::kResolved) tree.node->Text("a key");
      parent.key = tree.node;
    } else {
      parent.tree.node->entries.push_back({std::exchange(parent.key, nullptr), tree.node});
    }
  }

  // Refuses duplicates, and takes in the entries that a "<<" key brings.
  static void ResolveKeys(Node& map) {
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
  const Keys keys_;
  std::deque<Node>& nodes_;
  Packing& packing_;
  std::vector<Unfinished> open_;
  absl::flat_hash_map<YAML::anchor_t, Tree> anchors_;
  uint64_t aliased_ = 0;
  const Node* root_ = nullptr;
};

// The parser gives no event from inside brackets until it has scanned to their end, at hundreds of
// bytes a token. So where very many seem to be open, it is first shown only the text up to there.
void CheckBrackets(std::string_view text, const std::string& file, Keys keys) {
  constexpr int kSuspicious = 10'000;
  size_t end = 0;
  for (int open = 0; open < kSuspicious; ++end) {
    if (end == text.size()) return;
    open += text[end] == '[' || text[end] == '{';
    open -= open > 0 && (text[end] == ']' || text[end] == '}');
  }
  std::istringstream in{std::string(text.substr(0, end))};
  std::deque<Node> nodes;
  Packing none;
  Builder builder(text, file, keys, nodes, none);
  try {
    YAML::Parser(in).HandleNextDocument(builder);
  } catch (const YAML::Exception&) {
    return;  // The brackets are in a string or a comment, and the text is cut short.
  }
}

const Node* Parse(std::string_view whole, const std::string& file, Keys keys,
                  std::deque<Node>& nodes, Packing& packing) {
  const std::string text = WithoutLists(whole, packing.lists, packing.offsets);
  CheckBrackets(text, file, keys);
  std::istringstream in(text);
  Builder builder(text, file, keys, nodes, packing);
  try {
    // The parser never gets past a stray comma, so the number of documents is bounded here.
    YAML::Parser parser(in);
    for (int documents = 0; parser.HandleNextDocument(builder); ++documents) {
      if (documents == 8)
        throw ParseError{ParseError::kStrayText, nodes.back().line, "unexpected text"};
    }
  } catch (const YAML::Exception& error) {
    throw ParseError{ParseError::kSyntax, static_cast<uint32_t>(error.mark.line + 1), error.msg};
  }
  if (builder.root() == nullptr) throw ParseError{ParseError::kEmpty};
  return builder.root();
}

// Returns null if some of the lists weren't lists at the path. The text has then been misread.
const Node* ParsePacked(std::string_view text, const std::string& file, Keys keys,
                        std::deque<Node>& nodes, Packing& packing) {
  const Node* root = nullptr;
  try {
    root = Parse(text, file, keys, nodes, packing);
  } catch (...) {
    if (packing.packed.size() == packing.lists.size()) throw;
  }
  return packing.packed.size() == packing.lists.size() ? root : nullptr;
}

}  // namespace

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

const Node& Node::Section(std::string_view key) const {
  static const Node& nothing = *new Node;
  const Node* value = Find(key);
  return value == nullptr ? nothing : *value;
}

void Node::AllowOnly(std::string_view keys, std::string_view more_keys) const {
  const auto among = [](std::string_view words, std::string_view key) {
    return absl::c_linear_search(absl::StrSplit(words, ' ', absl::SkipEmpty()), key);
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

Document::Document(std::string_view text, std::string file, Keys keys,
                   std::span<const std::string_view> packed_path)
    : file_(std::move(file)) {
  Packing packing = {packed_path};
  if (!packed_path.empty()) packing.lists = FindLongLists(text, packed_path.back());
  for (int tries = 1; (root_ = ParsePacked(text, file_, keys, nodes_, packing)) == nullptr;
       ++tries) {
    nodes_.clear();
    // The third try packs nothing, so it is the last.
    if (tries == 2) packing.packed.clear();
    packing = {packed_path, std::move(packing.packed)};
  }
}

std::vector<std::string_view> Words(std::string_view text) {
  return absl::StrSplit(text, ' ', absl::SkipEmpty());
}

}  // namespace weft::yaml
