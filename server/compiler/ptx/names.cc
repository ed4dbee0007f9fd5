#include "server/compiler/ptx/names.h"

#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/numbers.h"
#include "server/compiler/ptx/instruction_set.h"

namespace weft::ptx {
namespace {

class Binder {
 public:
  explicit Binder(Function& function) : function_(function) {}

  void Bind() {
    const std::vector<std::vector<uint32_t>> labels = LabelsOfEachScope();
    size_t next_scope = 0;
    const auto open_scope = [&] {
      scopes_.emplace_back();
      for (const uint32_t at : labels[next_scope++]) {
        Declare(std::get<Label>(function_.body[at]).name, {Binding::kLabel, at});
      }
    };
    scopes_.emplace_back();
    for (uint32_t at = 0; at < function_.parameters.size(); ++at) {
      Declare(function_.parameters[at].name, {Binding::kParameter, at});
    }
    open_scope();
    for (uint32_t at = 0; at < function_.body.size(); ++at) {
      Statement& statement = function_.body[at];
      if (auto* instruction = std::get_if<Instruction>(&statement)) {
        instruction->ForEachOperand([&](Operand& operand) { Resolve(operand); });
      } else if (const auto* variable = std::get_if<Variable>(&statement)) {
        Declare(variable->name, {Binding::kLocal, at, variable->register_count});
      } else if (std::holds_alternative<OpenScope>(statement)) {
        open_scope();
      } else if (std::holds_alternative<CloseScope>(statement) && scopes_.size() > 2) {
        for (const Key& key : scopes_.back()) visible_[key].pop_back();
        scopes_.pop_back();
      }
    }
  }

 private:
  struct Meaning {
    Binding binding;
    uint32_t declaration;
    uint32_t register_count = 0;
    size_t depth = 0;
  };
  using Key = std::pair<std::string_view, bool>;  // A name, and whether numbers follow it.

  // A label can be named before it appears, anywhere in its scope.
  std::vector<std::vector<uint32_t>> LabelsOfEachScope() const {
    std::vector<std::vector<uint32_t>> labels(1);
    std::vector<size_t> open = {0};
    for (uint32_t at = 0; at < function_.body.size(); ++at) {
      const Statement& statement = function_.body[at];
      if (std::holds_alternative<Label>(statement)) labels[open.back()].push_back(at);
      if (std::holds_alternative<CloseScope>(statement) && open.size() > 1) open.pop_back();
      if (std::holds_alternative<OpenScope>(statement)) {
        open.push_back(labels.size());
        labels.emplace_back();
      }
    }
    return labels;
  }

  void Declare(std::string_view name, Meaning meaning) {
    meaning.depth = scopes_.size();
    visible_[scopes_.back().emplace_back(name, meaning.register_count != 0)].push_back(meaning);
  }

  const Meaning* Innermost(Key key) const {
    const auto found = visible_.find(key);
    return found == visible_.end() || found->second.empty() ? nullptr : &found->second.back();
  }

  void Resolve(Operand& operand) const {
    if (!operand.has_name()) return;
    const std::string_view name = WithoutComponent(operand.text);
    const Meaning* meaning = Innermost({name, false});
    const size_t digits = name.find_last_not_of("0123456789") + 1;
    const Meaning* range = Innermost({name.substr(0, digits), true});
    uint32_t number = 0;
    if (range != nullptr && absl::SimpleAtoi(name.substr(digits), &number) &&
        number < range->register_count && (meaning == nullptr || meaning->depth < range->depth)) {
      meaning = range;
    }
    operand.declaration = meaning == nullptr ? 0 : meaning->declaration;
    operand.binding = meaning != nullptr           ? meaning->binding
                      : SpecialRegisterScope(name) ? Binding::kSpecial
                                                   : Binding::kModule;
  }

  Function& function_;
  absl::flat_hash_map<Key, std::vector<Meaning>> visible_;
  std::vector<std::vector<Key>> scopes_;
};

}  // namespace

void BindNames(Function& function) { Binder(function).Bind(); }

}  // namespace weft::ptx
