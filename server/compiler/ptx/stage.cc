#include "server/compiler/ptx/stage.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "absl/strings/substitute.h"
#include "core/graph/kernel.h"
#include "server/compiler/ptx/ptx.h"

namespace weft {
namespace {

using Words = std::span<const std::string_view>;

// About 2,000 instructions. Longer code would slow the compilation of its kernel group, and runs
// for too long to gain much.
constexpr size_t kMaxWords = 16'000;
constexpr uint32_t kMaxBlockThreads = 1024;
constexpr uint64_t kWordsInRegisters = 8;

bool StartsWithAny(std::string_view word, std::initializer_list<std::string_view> prefixes) {
  return std::ranges::any_of(prefixes,
                             [&](std::string_view start) { return word.starts_with(start); });
}

uint32_t NumberIn(std::string_view word) {
  uint32_t number = 0;
  return absl::SimpleAtoi(word, &number) ? number : 0;
}

Words From(Words words, std::string_view word) {
  return {std::ranges::find(words, word), words.end()};
}
Words UpTo(Words words, std::string_view word) {
  return {words.begin(), std::ranges::find(words, word)};
}

bool IsBlockBarrier(Words rest) {
  return StartsWithAny(rest[0], {"bar.sync", "barrier.sync", "bar.cta.sync", "barrier.cta.sync"}) &&
         rest.size() > 2 && rest[2] == ";";
}

// Whether it waits for other threads, unless those have ended.
bool Synchronises(std::string_view word) {
  return StartsWithAny(word, {"bar.", "barrier."}) || (word[0] != '.' && word.contains(".sync"));
}

// What these start may outlive the thread, or may not be complete when it ends.
bool IsAsynchronous(std::string_view word) {
  return word.contains(".async") || word.contains(".arrive") || word.starts_with("mbarrier");
}

bool HasPredicate(Words words, size_t opcode) {
  return opcode > 1 && (words[opcode - 2] == "@" || words[opcode - 2] == "!");
}

bool IsEnd(std::string_view word) { return word == "ret" || word == "ret.uni" || word == "exit"; }

// A thread that has ended counts as having come to every barrier and shuffle, and one that goes on
// to the next stage doesn't. That makes no difference if there is a barrier that all threads come
// to before any ends, and they all come to whatever synchronises after it too.
bool EndsTogether(Words body) {
  absl::flat_hash_map<std::string_view, size_t> labels;
  for (size_t at = 0; at + 1 < body.size(); ++at) {
    if (body[at + 1] == ":" && !labels.emplace(body[at], at).second) labels[body[at]] = body.size();
  }
  // Summed up, the number of jumps that pass over each word.
  std::vector<int> jumps(body.size() + 1);
  for (size_t at = 0; at + 1 < body.size(); ++at) {
    if (body[at] == "bra" || body[at] == "bra.uni") {
      const auto label = labels.find(body[at + 1]);
      const bool known = label != labels.end() && label->second != body.size();
      ++jumps[known ? std::min(at, label->second) : 0];
      --jumps[known ? std::max(at, label->second) : body.size()];
    } else if (body[at].starts_with("brx")) {
      ++jumps[0];
    } else if (IsEnd(body[at])) {
      ++jumps[at];
    }
  }
  std::partial_sum(jumps.begin(), jumps.end(), jumps.begin());
  for (size_t at = body.size(); at-- > 0;) {
    if (!Synchronises(body[at])) continue;
    if (jumps[at] != 0 || HasPredicate(body, at)) return false;
    if (IsBlockBarrier(body.subspan(at))) return true;
  }
  return true;
}

}  // namespace

class StageExtractor::Rewriter {
 public:
  Rewriter(const StageExtractor& extractor, std::string_view prefix)
      : extractor_(extractor), prefix_(prefix) {}

  bool AddDeclaration(const Statement& statement) {
    const Words words = statement.words;
    if (words[0] == ".extern" && words[1] == ".func") {
      code_.externals.emplace_back(words.front().begin(), words.back().end());
      return IsOfTheRuntime(statement.name);
    }
    code_.may_loop &= std::ranges::none_of(
        words, [](std::string_view word) { return Synchronises(word) || word == "exit"; });
    return Copy(words, /*in_entry=*/false, code_.declarations);
  }

  bool AddEntry(Words words) {
    const Words head = UpTo(words, "{");
    const Words body = words.subspan(head.size());
    code_.may_loop &= EndsTogether(body);
    code_.body = "{\n";
    return ReadParameters(UpTo(head, ")")) && ReadDirectives(From(head, ")")) &&
           Copy(body, /*in_entry=*/true, code_.body);
  }

  // A shuffle waits for every lane that hasn't ended, so a lane that returned before it must not
  // stand waiting at the barrier behind the piece.
  StageCode Finish() && {
    code_.body += code_.may_loop ? "weft_end:\n}\n" : "weft_end: exit;\n}\n";
    return std::move(code_);
  }

 private:
  static bool IsOfTheRuntime(std::string_view name) {
    return name == "vprintf" || name == "__assertfail" || name == "malloc" || name == "free";
  }

  // Each becomes a register with its address.
  bool ReadParameters(Words words) {
    uint64_t offset = 0;
    for (words = From(words, ".param"); !words.empty(); words = From(words.subspan(1), ".param")) {
      const Words parameter = UpTo(words, ",");
      const Words alignment = From(parameter, ".align");
      if (!std::ranges::contains(parameter, ".ptr") && alignment.size() > 1 &&
          NumberIn(alignment[1]) > kArgumentAlignment) {
        return false;
      }
      const std::string_view name = *std::ranges::find_if(parameter, IsPtxIdentifier);
      parameters_[name] = offset;
      absl::StrAppend(&code_.body, ".reg .u64 ", name, "; add.u64 ", name, ", weft_arguments, ",
                      offset, ";\n");
      offset += (PtxVariableBytes(parameter) + kArgumentAlignment - 1) / kArgumentAlignment *
                kArgumentAlignment;
    }
    return true;
  }

  bool ReadDirectives(Words words) {
    for (size_t at = 0; at < words.size(); ++at) {
      if (words[at] == ".maxntid") {
        code_.max_threads = NumberIn(words[++at]);
        for (; at + 2 < words.size() && words[at + 1] == ","; at += 2) {
          code_.max_threads *= NumberIn(words[at + 2]);
        }
      } else if (words[at][0] == '.' && words[at] != ".minnctapersm" && words[at] != ".maxnreg") {
        return false;
      }
    }
    return true;
  }

  // With what lies between the words, such as a pragma's text.
  bool Copy(Words words, bool in_entry, std::string& text) {
    for (size_t at = 0; at < words.size(); ++at) {
      if (at > 0) text.append(words[at - 1].end(), words[at].begin());
      if (words[at] == ".shared") code_.shared_bytes += SharedBytes(words.subspan(at));
      code_.may_loop &= !IsAsynchronous(words[at]);
      if (const std::optional<std::string> move = in_entry ? AsMove(words, at) : std::nullopt) {
        text += *move;
        at += UpTo(words.subspan(at), ";").size();
        continue;
      }
      const std::optional<std::string> word = Rewrite(words.subspan(at), in_entry);
      if (!word) return false;
      text += *word;
    }
    text += '\n';
    return true;
  }

  // For the statement at `at`, if it loads one argument that a register has.
  std::optional<std::string> AsMove(Words words, size_t at) const {
    std::string_view type = words[at];
    if (!absl::ConsumePrefix(&type, "ld.param.") || HasPredicate(words, at)) return std::nullopt;
    const Words load = UpTo(words.subspan(at), ";");  // ld.param.T target , [ name + offset ]
    if ((load.size() != 6 && load.size() != 8) || !parameters_.contains(load[4]))
      return std::nullopt;
    const uint64_t offset = parameters_.at(load[4]) + (load.size() == 8 ? NumberIn(load[6]) : 0);
    if (offset / 8 >= kWordsInRegisters) return std::nullopt;
    const std::string shift = absl::Substitute(
        "{ .reg .b64 weft_bits; shr.b64 weft_bits, weft_word$0, $1; ", offset / 8, offset % 8 * 8);
    const uint32_t bits = NumberIn(type.substr(1));
    if (bits == 64) return absl::Substitute("mov.b64 $0, weft_word$1;", load[1], offset / 8);
    if (bits != 0 && (type[0] == 'u' || type[0] == 's')) {
      return shift + absl::Substitute("cvt.$0.u64 $1, weft_bits; }", type, load[1]);
    }
    if (type != "f32") return std::nullopt;
    return shift +
           absl::Substitute(
               ".reg .b32 weft_half; cvt.u32.u64 weft_half, weft_bits; mov.b32 $0, weft_half; }",
               load[1]);
  }

  // With room to align it.
  static uint32_t SharedBytes(Words rest) {
    const Words declaration = UpTo(rest, ";");
    const Words alignment = From(declaration, ".align");
    return PtxVariableBytes(declaration) + (alignment.size() > 1 ? NumberIn(alignment[1]) : 8);
  }

  // For the first of the words.
  std::optional<std::string> Rewrite(Words rest, bool in_entry) const {
    const std::string_view word = rest[0];
    if (extractor_.by_name_.contains(word) && !IsOfTheRuntime(word))
      return absl::StrCat(prefix_, word);
    if (in_entry) {
      if (IsEnd(word)) return "bra weft_end";
      if (word.starts_with("%ctaid.")) return absl::StrCat("weft_block_", word.substr(7));
      if (word.starts_with("%nctaid.")) return absl::StrCat("weft_grid_", word.substr(8));
      if (word.starts_with("cvta.param") || (word.starts_with("ld.param") && ReadsArgument(rest))) {
        return absl::StrReplaceAll(word, {{".param", ".shared"}});
      }
    }
    if (word.starts_with("ld.")) return absl::StrReplaceAll(word, {{".nc.", "."}});
    if (RevealsLaunch(word) || word == ".loc" || word.contains(".nc.") || word.ends_with(".nc") ||
        StartsWithAny(word, {"ldu.", "tex.", "tld4.", "suld.", "isspacep.param", "cvta.to.param",
                             "setmaxnreg", "alloca", "%total_smem", "%aggr_smem"})) {
      return std::nullopt;
    }
    return std::string(word);
  }

  // Rather than the result of a call.
  bool ReadsArgument(Words load) const {
    const Words address = From(UpTo(load, ";"), "[");
    return address.size() > 1 && (address[1][0] == '%' || parameters_.contains(address[1]));
  }

  const StageExtractor& extractor_;
  std::string_view prefix_;
  absl::flat_hash_map<std::string_view, uint64_t> parameters_;  // Each with its offset.
  StageCode code_ = {.max_threads = kMaxBlockThreads, .may_loop = true};
};

StageExtractor::StageExtractor(std::string_view ptx) : words_(PtxWords(ptx)) {
  Words rest = From(words_, ".address_size");
  rest = rest.subspan(std::min<size_t>(rest.size(), 2));
  int depth = 0;
  size_t start = 0;
  for (size_t at = 0; at < rest.size(); ++at) {
    depth += (rest[at] == "{") - (rest[at] == "}");
    const bool ends_code = rest[at] == "}" && (at + 1 == rest.size() || rest[at + 1] != ";");
    if (depth != 0 || (rest[at] != ";" && !ends_code)) continue;
    const Words words = rest.subspan(start, at + 1 - start);
    start = at + 1;
    const Words function = From(UpTo(words, "{"), ".func");
    const Words named = function.size() > 1 && function[1] == "(" ? From(words, ")") : words;
    const auto name = std::ranges::find_if(named, IsPtxIdentifier);
    if (name == named.end()) continue;
    by_name_[*name].push_back(statements_.size());
    statements_.push_back({*name, words});
  }
}

std::optional<std::vector<uint32_t>> StageExtractor::Needed(std::string_view entry) const {
  std::vector<uint32_t> needed;
  absl::flat_hash_set<std::string_view> seen;
  const auto reach = [&](std::string_view name) {
    const auto found = by_name_.find(name);
    if (found == by_name_.end() || !seen.insert(name).second) return;
    needed.insert(needed.end(), found->second.begin(), found->second.end());
  };
  reach(entry);
  size_t words = 0;
  for (size_t at = 0; at < needed.size(); ++at) {
    words += statements_[needed[at]].words.size();
    if (words > kMaxWords) return std::nullopt;
    std::ranges::for_each(statements_[needed[at]].words, reach);
  }
  std::ranges::sort(needed);
  return needed;
}

std::optional<StageCode> StageExtractor::Stage(std::string_view entry,
                                               std::string_view prefix) const {
  const std::optional<std::vector<uint32_t>> needed = Needed(entry);
  if (!needed || !by_name_.contains(entry) || by_name_.at(entry).size() != 1) return std::nullopt;
  Rewriter rewriter(*this, prefix);
  for (const uint32_t number : *needed) {
    const Statement& statement = statements_[number];
    if (statement.name == entry) {
      if (!rewriter.AddEntry(statement.words)) return std::nullopt;
    } else if (std::ranges::contains(UpTo(statement.words, "("), ".entry") ||
               !rewriter.AddDeclaration(statement)) {
      return std::nullopt;
    }
  }
  return std::move(rewriter).Finish();
}

}  // namespace weft
