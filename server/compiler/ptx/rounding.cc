#include "server/compiler/ptx/rounding.h"

#include <algorithm>
#include <span>

#include "absl/container/btree_map.h"
#include "absl/container/flat_hash_map.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "core/graph/kernel.h"

namespace weft {
namespace {

using Words = std::span<const std::string_view>;

constexpr int kRowHeaderWords = sizeof(RowHeader) / kArgumentAlignment;

// A constant, a word of the arguments, or else the instruction that made a value.
struct Origin {
  std::string kind;
  int position = -1;  // Of an instruction.

  bool operator==(const Origin&) const = default;
};

struct Product {
  std::string_view opcode;
  Origin factors[2];
};

bool IsAnyOf(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::contains(words, word);
}

// Such as mul.f32 or add.ftz.f16x2, but not mul.rn.f32 or add.s32.
bool MayBeFused(std::string_view opcode) {
  const std::vector<std::string_view> parts = absl::StrSplit(opcode, '.');
  return IsAnyOf(parts.front(), {"mul", "add", "sub"}) &&
         IsAnyOf(parts.back(), {"f16", "f16x2", "bf16", "bf16x2", "f32", "f32x2", "f64"}) &&
         std::ranges::none_of(
             parts, [](std::string_view part) { return IsAnyOf(part, {"rn", "rz", "rm", "rp"}); });
}

class FunctionReader {
 public:
  FunctionReader(std::vector<std::string>& description, bool reads_row)
      : description_(description), reads_row_(reads_row) {}

  void Read(Words words, bool has_arguments) {
    const size_t body = std::ranges::find(words, "{") - words.begin();
    if (has_arguments) ReadParameters(words.first(body));
    for (auto start = words.begin() + body; start != words.end();) {
      const auto end = std::find(start, words.end(), ";");
      const auto opcode = std::find_if(start, end, [](std::string_view word) {
        return word[0] >= 'a' && word[0] <= 'z' && word.contains('.');
      });
      if (end - opcode > 1) ReadInstruction(*opcode, {opcode + 1, end});
      start = end + (end != words.end());
    }
    DescribeProducts();
  }

 private:
  void ReadParameters(Words words) {
    int word = 0;
    for (size_t at = 0; at < words.size(); ++at) {
      if (!words[at].contains("_param_")) continue;
      first_words_[words[at]] = word;
      int bytes = 0;
      const bool is_struct =
          at + 2 < words.size() && words[at + 1] == "[" && absl::SimpleAtoi(words[at + 2], &bytes);
      word += is_struct ? (bytes + 7) / 8 : 1;
    }
  }

  Origin OriginOf(std::string_view operand) const {
    const auto found = origins_.find(operand);
    return found == origins_.end() ? Origin{std::string(operand)} : found->second;
  }

  void ReadInstruction(std::string_view opcode, Words words) {
    std::vector<std::string_view> operands;
    std::ranges::copy_if(words, std::back_inserter(operands), [](std::string_view word) {
      return !IsAnyOf(word, {",", "{", "}", "[", "]", "+"});
    });
    const size_t results =
        words[0] == "{" ? (std::ranges::find(words, "}") - words.begin()) / 2 : 1;
    if (words[0] == "[" || operands.size() <= results) return;
    const Words sources = Words(operands).subspan(results);
    const std::string_view operation = opcode.substr(0, opcode.find('.'));
    const bool is_real = opcode.contains("f16") || opcode.contains("f32") || opcode.contains("f64");
    if (is_real && IsAnyOf(operation, {"mul", "fma", "mad"}) && sources.size() > 1) {
      products_.push_back({opcode, {OriginOf(sources[0]), OriginOf(sources[1])}});
    } else if (is_real && IsAnyOf(operation, {"add", "sub", "div", "rcp"})) {
      description_.emplace_back(opcode);
    }

    const Origin source = OriginOf(sources[0]);
    for (size_t result = 0; result < results; ++result) {
      Origin origin = {std::string(operation), position_++};
      if (reads_row_ && opcode == "ld.global.nc.u64") {
        origin = {absl::StrCat("argument ", row_words_++ - kRowHeaderWords)};
      } else if (const auto first = first_words_.find(sources[0]); first != first_words_.end()) {
        int offset = 0;
        if (sources.size() < 2 || !absl::SimpleAtoi(sources[1], &offset)) offset = 0;
        offset += opcode.ends_with("64") ? 8 * result : opcode.ends_with("32") ? 4 * result : 0;
        origin = {absl::StrCat("argument ", first->second + offset / 8)};
      } else if (operation == "mov" || (source.kind.starts_with("argument") &&
                                        IsAnyOf(operation, {"cvt", "shr", "neg"}))) {
        origin = source;
      }
      origins_[operands[result]] = std::move(origin);
    }
    // The row's last word comes before the entry's first comparison.
    reads_row_ &= operation != "setp";
  }

  // An instruction is known by its rank among those of its kind that make factors, which the
  // entry's own instructions leave alone.
  void DescribeProducts() {
    absl::btree_map<std::string, absl::btree_map<int, int>> ranks;
    for (const Product& product : products_) {
      for (const Origin& factor : product.factors) ranks[factor.kind][factor.position];
    }
    for (auto& [kind, positions] : ranks) {
      int next = 0;
      for (auto& [position, rank] : positions) rank = next++;
    }
    for (const Product& product : products_) {
      const auto name = [&](const Origin& factor) {
        return absl::StrCat(factor.kind, "#", ranks[factor.kind][factor.position]);
      };
      const std::string first = name(product.factors[0]), second = name(product.factors[1]);
      description_.push_back(
          absl::StrCat(product.opcode, " ", std::min(first, second), " ", std::max(first, second)));
    }
  }

  std::vector<std::string>& description_;
  bool reads_row_;
  int row_words_ = 0;
  int position_ = 0;
  absl::flat_hash_map<std::string_view, int> first_words_;  // Of each parameter.
  absl::flat_hash_map<std::string_view, Origin> origins_;   // Of each register.
  std::vector<Product> products_;
};

}  // namespace

std::vector<std::string> DescribeRounding(const Ptx& ptx, std::string_view entry, bool is_batched) {
  std::vector<std::string> description;
  bool is_entry = true;
  for (const Ptx::Definition* definition : ptx.Reachable(entry)) {
    FunctionReader(description, is_entry && is_batched)
        .Read(definition->words, is_entry && !is_batched);
    is_entry = false;
  }
  std::ranges::sort(description);
  return description;
}

std::string PinRounding(std::string_view ptx) {
  std::string pinned;
  const char* copied = ptx.data();
  for (const std::string_view word : PtxWords(ptx)) {
    if (!MayBeFused(word)) continue;
    const char* modifiers = word.data() + word.find('.');
    pinned.append(copied, modifiers).append(".rn");
    copied = modifiers;
  }
  return pinned.append(copied, ptx.data() + ptx.size());
}

}  // namespace weft
