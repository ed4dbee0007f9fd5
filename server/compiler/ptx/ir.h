// PTX as data. The parser makes it, the analyses read it, the rewrites change it, and the printer
// turns it back into text.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/functional/function_ref.h"

namespace weft::ptx {

struct Type {
  enum class Kind : uint8_t { kBits, kUnsigned, kSigned, kFloat, kPredicate, kOpaque };

  // Reads a name such as "u32" or "f16x2", without its dot.
  static std::optional<Type> Named(std::string_view name);

  Kind kind = Kind::kOpaque;
  uint32_t bits = 0;
};

// What a name refers to. BindNames sets it.
enum class Binding : uint8_t {
  kModule,   // Nothing in its function, so a function or a variable of the module.
  kSpecial,  // A register such as %tid.x, or the sink `_`.
  kParameter,
  kLocal,  // A register or a variable that the function's body declares.
  kLabel,
};

struct Operand {
  enum class Kind : uint8_t {
    kName,
    kNumber,
    kAddress,  // [name+offset]. A texture's coordinates are its items.
    kVector,   // {a, b}
    kList,     // (a, b), in a call.
    kPair,     // a|b
    kUnknown,  // Anything else, kept as it was written.
  };

  Kind kind = Kind::kName;
  std::string text;  // Empty in an address that is only a number.
  int64_t offset = 0;
  bool is_negated = false;
  std::vector<Operand> items;

  Binding binding = Binding::kModule;
  uint32_t declaration = 0;  // The position of the parameter, or of the statement in the body.

  bool has_name() const { return (kind == Kind::kName || kind == Kind::kAddress) && !text.empty(); }
};

struct Instruction {
  std::optional<Operand> guard;
  std::string opcode;                  // "ld"
  std::vector<std::string> modifiers;  // "global", "v2", "f32"
  std::vector<Operand> operands;
  size_t opcode_end = 0;  // Its position in the text that was parsed.

  bool Has(std::string_view modifier) const;
  // The type that its last modifier names.
  std::optional<Type> type() const;
  // Visits the guard, the operands and their items.
  void ForEachOperand(absl::FunctionRef<void(Operand&)> visit);
  void ForEachOperand(absl::FunctionRef<void(const Operand&)> visit) const;
};

struct Variable {
  std::string linkage;     // ".extern", ".visible" and the like, or empty.
  std::string space;       // "reg", "param", "shared", "local", "const" or "global".
  std::string qualifiers;  // All that stands between the space and the name, as it is printed.
  Type type;
  uint32_t vector_length = 1;
  uint32_t alignment = 0;  // 0 if none is stated.
  std::string name;
  uint32_t register_count = 0;           // N for %r<N>, which declares %r0 and so on.
  std::vector<uint64_t> extents;         // 0 for one that is left out.
  std::vector<std::string> initializer;  // Its tokens.
  size_t begin = 0;                      // Its statement, in the text that was parsed.
  size_t end = 0;

  uint64_t bytes() const;
};

struct Label {
  std::string name;
};

// Such as .pragma or .maxntid. With an empty name it is text that the parser didn't understand.
struct Directive {
  std::string name;                    // Without its dot.
  std::vector<std::string> arguments;  // Its tokens, without commas.
  std::string text;
};

struct OpenScope {};
struct CloseScope {};

using Statement = std::variant<Instruction, Variable, Label, Directive, OpenScope, CloseScope>;

struct Function {
  std::string linkage;
  bool is_entry = false;
  std::string name;
  std::vector<Variable> parameters;  // Its results come first.
  size_t result_count = 0;
  std::vector<Directive> directives;
  bool has_body = false;
  std::vector<Statement> body;

  const Directive* Find(std::string_view directive) const;
  // Returns null unless the operand's binding is kParameter or kLocal.
  const Variable* VariableOf(const Operand& operand) const;
  void ForEachInstruction(absl::FunctionRef<void(Instruction&)> visit);
  void ForEachInstruction(absl::FunctionRef<void(const Instruction&)> visit) const;
};

using Definition = std::variant<Function, Variable, Directive>;

// Returns an empty string for a directive.
std::string_view NameOf(const Definition& definition);

struct Module {
  std::vector<Definition> definitions;  // With .version, .target and .address_size.

  const Directive* Find(std::string_view directive) const;
};

}  // namespace weft::ptx
