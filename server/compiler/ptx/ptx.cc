#include "server/compiler/ptx/ptx.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"

namespace weft {
namespace {

using Kind = Ptx::Definition::Kind;

bool IsWordCharacter(char c) {
  return absl::ascii_isalnum(c) || c == '_' || c == '$' || c == '%' || c == '.';
}

// Takes a word or one other character from `text`; empty for space, a comment or a string.
std::string_view TakeWord(std::string_view& text) {
  const auto skip_past = [&](size_t from, std::string_view end) {
    text.remove_prefix(std::min(text.find(end, from), text.size() - end.size()) + end.size());
    return std::string_view();
  };
  if (text.starts_with("//")) return skip_past(2, "\n");
  if (text.starts_with("/*")) return skip_past(2, "*/");
  if (text.starts_with('"')) return skip_past(1, "\"");
  const size_t length = std::ranges::find_if_not(text, IsWordCharacter) - text.begin();
  const std::string_view word = text.substr(0, std::max<size_t>(length, 1));
  text.remove_prefix(word.size());
  return absl::StripAsciiWhitespace(word);
}

}  // namespace

std::vector<std::string_view> PtxWords(std::string_view text) {
  std::vector<std::string_view> words;
  while (!text.empty()) {
    if (const std::string_view word = TakeWord(text); !word.empty()) words.push_back(word);
  }
  return words;
}

bool IsPtxIdentifier(std::string_view word) {
  return absl::ascii_isalpha(word[0]) || word[0] == '_' || word[0] == '$';
}

uint64_t PtxVariableBytes(std::span<const std::string_view> words) {
  uint64_t bits = 1;
  for (size_t at = 1; at < words.size() && words[at] != "="; ++at) {
    const std::string_view word = words[at];
    const bool is_type = word.size() > 2 && word[0] == '.';
    uint64_t factor = 0;
    if ((is_type || words[at - 1] == "[") &&
        absl::SimpleAtoi(word.substr(is_type ? 2 : 0), &factor)) {
      bits *= factor;
    }
  }
  return bits / 8;
}

bool RevealsLaunch(std::string_view word) {
  return word.starts_with("%ctaid") || word.starts_with("%nctaid") || word.starts_with("%envreg") ||
         word.starts_with("%gridid") || word.starts_with("griddepcontrol") ||
         word.starts_with("cudaLaunch") || word.starts_with("__cudaCDP") ||
         (word.contains("cluster") && (word.starts_with('%') || word.contains('.')));
}

// A block has 65,536 registers, in four equal files, and a thread takes them 8 at a time.
uint32_t MaxThreadsOf(std::string_view entry, std::string_view ptxas_log) {
  constexpr uint32_t kMaxBlockThreads = 1024;
  constexpr std::string_view kUsed = "Used ";
  const size_t at = ptxas_log.find(kUsed, ptxas_log.find(absl::StrCat("'", entry, "'")));
  if (at == std::string_view::npos) return 0;
  const std::string_view rest = ptxas_log.substr(at + kUsed.size());
  uint32_t registers = 0;
  if (!absl::SimpleAtoi(rest.substr(0, rest.find(' ')), &registers)) return 0;
  const uint32_t warps_a_file = 16384 / (32 * std::max(8U, (registers + 7) / 8 * 8));
  return std::min(kMaxBlockThreads, 4 * 32 * warps_a_file);
}

bool IsCompilersVariable(std::string_view name) {
  return name.starts_with("$str") || name.starts_with("__unnamed_") ||
         name.starts_with("__cudart_") || name.starts_with("__const_$") ||
         name.starts_with(".nv.") || name.starts_with("__nv_");
}

Ptx::Ptx(std::string_view text) {
  std::vector<std::string_view> words;
  int depth = 0;
  while (!text.empty()) {
    const std::string_view word = TakeWord(text);
    if (word.empty()) continue;
    words.push_back(word);
    depth = std::max(0, depth + (word == "{") - (word == "}"));
    if (depth == 0 && (word == ";" || word == "}")) Define(std::exchange(words, {}));
  }
}

void Ptx::Define(std::vector<std::string_view> words) {
  constexpr std::pair<std::string_view, Kind> kKeywords[] = {{".entry", Kind::kKernel},
                                                             {".func", Kind::kFunction},
                                                             {".global", Kind::kGlobalVariable},
                                                             {".const", Kind::kConstantVariable}};
  const auto keyword =
      std::ranges::find_first_of(words, kKeywords, {}, {}, [](auto pair) { return pair.first; });
  if (keyword == words.end()) return;
  const Kind kind = std::ranges::find(kKeywords, *keyword, [](auto p) { return p.first; })->second;
  words.erase(words.begin(), keyword);
  const bool is_code = kind == Kind::kKernel || kind == Kind::kFunction;
  if (is_code && words.back() != "}") return;
  const auto after_result = words[1] == "(" ? std::ranges::find(words, ")") : words.begin();
  const auto name = std::find_if(after_result, words.end(), IsPtxIdentifier);
  if (name == words.end()) return;
  Definition& definition = definitions_[*name];
  definition = {.kind = kind, .bytes = is_code ? 0 : PtxVariableBytes(words)};
  if (is_code) definition.words = std::move(words);
}

std::vector<const Ptx::Definition*> Ptx::Reachable(std::string_view entry) const {
  std::vector<const Definition*> reached;
  absl::flat_hash_set<std::string_view> seen;
  const auto reach = [&](std::string_view name) {
    const auto found = definitions_.find(name);
    if (found != definitions_.end() && !IsCompilersVariable(name) && seen.insert(name).second) {
      reached.push_back(&found->second);
    }
  };
  reach(entry);
  for (size_t at = 0; at < reached.size(); ++at) std::ranges::for_each(reached[at]->words, reach);
  return reached;
}

bool Ptx::Uses(std::string_view entry, Kind kind) const {
  return std::ranges::contains(Reachable(entry), kind, &Definition::kind);
}

bool Ptx::IsBlindToLaunch(std::string_view entry) const {
  for (const Definition* definition : Reachable(entry)) {
    const std::vector<std::string_view>& words = definition->words;
    bool has_row_registers = false;
    for (size_t at = 2; at < words.size(); ++at) {
      if (RevealsLaunch(words[at]) && words[at - 2] != "weft_own") return false;
      // The optimiser doesn't know that these are set before they are read.
      has_row_registers |= words[at] == "weft_block_x" && words[at - 2] == ".reg";
      if (!has_row_registers &&
          (words[at].starts_with("weft_block_") || words[at].starts_with("weft_grid_"))) {
        return false;
      }
    }
  }
  return definitions_.contains(entry);
}

bool Ptx::Has(std::string_view entry, std::string_view directive) const {
  const auto found = definitions_.find(entry);
  return found != definitions_.end() && std::ranges::contains(found->second.words, directive);
}

}  // namespace weft
