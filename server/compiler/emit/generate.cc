#include "server/compiler/emit/generate.h"

#include <algorithm>
#include <bit>
#include <span>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/substitute.h"
#include "core/graph/fusion.h"
#include "server/compiler/source/mentions.h"
#include "server/compiler/source/tokens.h"

namespace weft {
namespace {

using NameKind = BodyName::Kind;

std::string CppType(const ElementType& type) {
  constexpr std::string_view kNames[] = {"bool",
                                         "signed char",
                                         "short",
                                         "int",
                                         "long long",
                                         "unsigned char",
                                         "unsigned short",
                                         "unsigned",
                                         "unsigned long long",
                                         "__half",
                                         "__nv_bfloat16",
                                         "float",
                                         "double",
                                         "::weft::c64",
                                         "::weft::c128"};
  if (type.dtype == DType::kStruct) return type.struct_name;
  return std::string(kNames[Number(type.dtype) - Number(DType::kBool)]);
}

// Generated code stays on one line, so that errors in it point at the line of the task.
class LoopWriter {
 public:
  LoopWriter(const Kernel& kernel, const EntryNames& names, UnitText& text)
      : location_(LocationOf(kernel)),
        names_(names),
        is_simple_(kernel.simple),
        pointers_(kernel.pointers),
        cpu_pieces_(CpuLoopPieces(kernel)),
        text_(text) {
    text_.MoveTo(location_);
    Write("namespace $0_code { ", names_.plain());
  }

  void WriteFold(const FoldKernel& fold) {
    CheckSize(fold.type);
    const std::string op = DefineOperator(fold.op, fold.type, 0);
    if (on_cpu())
      return WriteEntries(absl::StrCat("::weft::Fold<", op, ">(weft_words, weft_blocks); "), 0);
    Write(R"(extern "C" __global__ void __launch_bounds__($0) $1)"
          "(const char* weft_table, unsigned weft_bytes) { ::weft::FoldRow<$2>(weft_table, "
          "weft_bytes); } }",
          kGeneratedBlockThreads, names_.plain(), op);
  }

  void WriteForEach(const ForEachKernel& kernel) {
    const FusedKernel::Member alone = Alone(kernel);
    const bool in_tiles = is_simple_ && kernel.rank > 0 && !on_cpu();
    WriteEntries(in_tiles ? Tiles({&alone, 1}, /*fused=*/false) : Loop(alone), WordsOf(kernel));
  }

  void WriteProbe(const ForEachKernel& kernel) {
    is_probe_ = true;
    std::string parameters =
        absl::StrCat("const ::weft::Words<", std::max(WordsOf(kernel), 1U), "> weft_arguments");
    std::string code =
        "const ::weft::Word* const weft_words = weft_arguments.words; const long long weft_index[] "
        "= {";
    for (uint32_t d = 0; d < kernel.rank; ++d) {
      absl::StrAppend(&parameters, ", const long long weft_index_", d);
      absl::StrAppend(&code, "weft_index_", d, ", ");
    }
    code += "0}; ";
    const std::string call = DefineBody(Alone(kernel), DeclareAll(kernel, 2 * kernel.rank, code));
    Write(R"(extern "C" __global__ void $0($1) { $2$3; } } )", names_.plain(), parameters, code,
          call);
  }

  // core/graph/fusion.h has the layout of its arguments.
  void WriteFused(const FusedKernel& kernel) {
    std::string code;
    uint32_t word = 0;
    if (!kernel.loops.empty()) {
      code = Tiles(kernel.loops, /*fused=*/true);
      const std::vector<Slot> slots = SlotsOf(kernel.loops);
      word = slots.empty() ? 2 * kernel.loops[0].code.rank
                           : slots.back().word + WordsOf(*slots.back().name);
      const bool has_ending = !kernel.tail.empty() || std::ranges::any_of(slots, [](auto& slot) {
        return ReducesScalar(*slot.name);
      });
      if (!has_ending) return WriteEntries(code, WordsOf(kernel));
      absl::SubstituteAndAppend(
          &code, "if (!::weft::EndsLaunch(weft_words + $0, weft_blocks)) return; ", word);
      word += 2;
      for (const Slot& slot : slots) {
        if (!ReducesScalar(*slot.name)) continue;
        absl::SubstituteAndAppend(
            &code, "::weft::FoldOwnPartial<$0>(weft_words + $1, weft_words[$2], weft_blocks); ",
            operators_.at(slot.word), word, slot.word);
        word += 2;
      }
    }
    code += "if (!::weft::RunsTail()) return; ";
    for (const FusedKernel::Member& member : kernel.tail) {
      code += "::weft::EndTask(); { ";
      const std::vector<Argument> arguments = DeclareAll(member.code, word, code);
      absl::StrAppend(&code, DefineBody(member, arguments), "; } ");
      word += WordsOf(member.code);
    }
    WriteEntries(code, word);
  }

 private:
  static constexpr std::string_view kRunFunction =
      "__device__ __forceinline__ void weft_run(const ::weft::Word* weft_words, "
      "::weft::Blocks weft_blocks)";

  // What a body is given for one of its names.
  struct Argument {
    std::string type;
    std::string value;
  };

  bool on_cpu() const { return text_.on_cpu(); }

  FusedKernel::Member Alone(const ForEachKernel& kernel) const {
    FusedKernel::Member alone = {kernel, location_};
    while (alone.slots.size() < kernel.names.size()) alone.slots.push_back(alone.slots.size());
    return alone;
  }

  Pointer PointerAt(uint32_t word) const {
    const auto found = std::ranges::find(pointers_, word * kArgumentAlignment, &Pointer::at);
    return found == pointers_.end() || is_probe_ ? Pointer() : *found;
  }
  // What follows an array that a body is given.
  std::string SuffixAt(uint32_t word) const {
    const Pointer pointer = PointerAt(word);
    return absl::StrCat(pointer.is_checked ? ".Checked()" : "",
                        pointer.sharing != Pointer::Sharing::kNone ? ".Shared()" : "");
  }

  template <typename... Arguments>
  void Write(std::string_view format, const Arguments&... arguments) {
    text_.Append(absl::Substitute(format, arguments...));
  }

  void CheckSize(const ElementType& type) {
    if (type.dtype != DType::kStruct) return;
    Write(R"(static_assert(sizeof($0) == $1, "the data gives $0 a size of $1 bytes, )"
          R"(which is not its size in C++"); )",
          type.struct_name, type.struct_bytes);
  }

  // Defines the operator, and returns the name of its type.
  std::string DefineOperator(const Operator& op, const ElementType& type, uint32_t number) {
    if (op.combine.empty()) {
      std::string name = op.name;
      name[0] = absl::ascii_toupper(name[0]);
      return absl::Substitute(
          op.has_wide_partials ? "::weft::Wide<::weft::$0<float>, $1>" : "::weft::$0<$1>", name,
          CppType(type));
    }
    const Location at = LocationOf(op);
    Write("struct weft_operator_$0 { using Type = $1; __device__ static Type Identity() { return",
          number, CppType(type));
    text_.AppendUsersText(CleanText(op.identity), at);
    text_.MoveTo(at);
    Write("; } __device__ static Type Combine(Type a, Type b) { return");
    text_.AppendUsersText(CleanText(op.combine), at);
    text_.MoveTo(at);
    Write("; } };");
    text_.MoveTo(location_);
    return absl::StrCat("weft_operator_", number);
  }

  std::string ReducerType(const BodyName& name, uint32_t word) {
    if (!operators_.contains(word)) operators_[word] = DefineOperator(name.op, name.type, word);
    const std::string& op = operators_[word];
    if (is_probe_) return absl::Substitute("::weft::ProbedReducer<$0, $1>", op, name.rank);
    // A simple body has no loop, so a GPU's thread adds few values.
    if (name.rank == 0)
      return absl::Substitute("::weft::ScalarReducer<$0, $1>", op, on_cpu() || !is_simple_);
    if (!name.op.commutative) {
      return absl::Substitute("::weft::OrderedArrayReducer<$0, $1>", op, name.rank);
    }
    return absl::Substitute("::weft::ArrayReducer<$0, $1, $2, $3>", op, name.rank, word,
                            scattered_arrays_);
  }

  static std::string SeenType(const BodyName& name) {
    return absl::StrCat(name.kind == NameKind::kRead && !name.is_inferred ? "const " : "",
                        CppType(name.type));
  }
  static std::string ArrayType(const BodyName& name) {
    return absl::Substitute("const ::weft::$0<$1, $2>", name.is_strided ? "StridedArray" : "Array",
                            SeenType(name), name.rank);
  }

  // Appends to the code a local that is made from the arguments.
  Argument Declare(const BodyName& name, uint32_t word, std::string& code) {
    CheckSize(name.type);
    const std::string element = CppType(name.type);
    const std::string local = absl::StrCat("weft_", word);
    const std::string words = absl::StrCat("weft_words + ", word);
    std::string type = "const " + element;
    std::string value = words;
    if (name.kind == NameKind::kValue) {
      value = absl::Substitute("::weft::Load<$0>($1)", element, words);
    } else if (name.kind == NameKind::kLoopIndex) {
      type = "const long long";
      value = absl::Substitute("::weft::LoopIndex($0)", words);
    } else if (name.kind == NameKind::kReduce) {
      type = ReducerType(name, word);
      absl::StrAppend(&reducers_, ", ", local);
    } else if (name.rank > 0) {
      type = ArrayType(name);
    } else {
      // The optimiser would keep a scalar in a register from one update to the next.
      const bool is_volatile = PointerAt(word).sharing != Pointer::Sharing::kNone &&
                               name.type.dtype <= DType::kF64 && name.type.dtype != DType::kF16 &&
                               name.type.dtype != DType::kBf16;
      type = name.kind == NameKind::kWrite
                 ? absl::StrCat(is_volatile ? "volatile " : "", element, "&")
                 : SeenType(name);
      value = absl::Substitute("*::weft::Address<$0>(weft_words[$1])", element, word);
    }
    absl::SubstituteAndAppend(&code, "$0 $1($2); ", type, local, value);
    if (ReducesArray(name) && PointerAt(word).is_checked)
      absl::StrAppend(&code, local, ".Check(); ");
    return {type, name.rank > 0 && name.kind != NameKind::kReduce ? local + SuffixAt(word) : local};
  }

  std::vector<Argument> DeclareAll(const ForEachKernel& kernel, uint32_t word, std::string& code) {
    std::vector<Argument> arguments;
    for (const BodyName& name : kernel.names) {
      arguments.push_back(Declare(name, word, code));
      word += WordsOf(name);
    }
    return arguments;
  }

  Argument DeclareOwnElements(const Slot& slot, bool fused, std::string& code) const {
    const std::string local = absl::StrCat("weft_", slot.word);
    const std::string type = absl::Substitute(
        "::weft::OwnElements<$0, $1, $2, $3>", CppType(slot.name->type), slot.name->rank,
        slot.loaded, fused && slot.name->kind == NameKind::kWrite);
    absl::SubstituteAndAppend(&code,
                              on_cpu() ? "$0::Room $1_room; $0 $1(weft_words + $2, $1_room); "
                                       : "$0 $1(weft_words + $2); ",
                              type, local, slot.word);
    return {type, local};
  }

  // Writes the body as a function, and returns a call of it at `weft_index`.
  std::string DefineBody(const FusedKernel::Member& member, std::span<const Argument> given) {
    std::vector<std::string> parameters;
    absl::btree_map<std::string, std::vector<std::string>> bundles;
    for (uint32_t d = 0; d < member.code.rank; ++d) {
      parameters.push_back(absl::StrCat("const long long ", kIndexNames[d]));
    }
    for (size_t at = 0; at < given.size(); ++at) {
      const std::string& type = given[at].type;
      const std::string reference = type.ends_with('&') ? type + " " : type + "& ";
      const std::pair<std::string, std::string> path =
          absl::StrSplit(member.code.names[at].name, '.');
      if (path.second.empty()) {
        parameters.push_back(reference + path.first);
      } else {
        bundles[path.first].push_back(reference + path.second);
      }
    }
    // Each body but the first gets a namespace. The first has none, to keep its errors short.
    const std::string space = bodies_++ == 0 ? "" : absl::StrCat("weft_task_", bodies_);
    for (const BodyName& name : member.code.names) {
      const std::string head = name.name.substr(0, name.name.find('.'));
      Write("\n#ifdef $0", head);
      text_.MoveTo(member.location);
      Write("#error the name \"$0\" is taken by a macro; give the body another name for it\n#endif",
            head);
    }
    text_.MoveTo(member.location);
    if (!space.empty()) Write("namespace $0 { ", space);
    for (const auto& [name, members] : bundles) {
      Write("struct weft_bundle_$0 { $1; }; ", name, absl::StrJoin(members, "; "));
      parameters.push_back(absl::Substitute("const weft_bundle_$0 $0", name));
    }

    // The inner braces let the body declare a name again.
    Write("__device__ __forceinline__ void weft_body($0) {{", absl::StrJoin(parameters, ", "));
    const std::string body = CleanText(member.code.body);
    text_.AppendUsersText(body, member.location);
    const auto last_line = std::ranges::count(absl::StripTrailingAsciiWhitespace(body), '\n');
    text_.MoveTo({member.location.file, static_cast<uint32_t>(member.location.line + last_line)});
    text_.Append(space.empty() ? ";}}" : ";}}}");
    text_.MoveTo(location_);
    const bool shares = std::ranges::any_of(
        pointers_, [](const Pointer& one) { return one.sharing != Pointer::Sharing::kNone; });
    return CallOfBody(member.code, given, space) +
           (shares && !is_probe_ ? "; ::weft::EndTask()" : "");
  }

  static std::string CallOfBody(const ForEachKernel& kernel, std::span<const Argument> given,
                                std::string_view space) {
    std::vector<std::string> arguments;
    absl::btree_map<std::string_view, std::vector<std::string>> bundles;
    for (uint32_t d = 0; d < kernel.rank; ++d)
      arguments.push_back(absl::StrCat("weft_index[", d, "]"));
    for (size_t at = 0; at < given.size(); ++at) {
      const std::string_view name = kernel.names[at].name;
      (name.contains('.') ? bundles[name.substr(0, name.find('.'))] : arguments)
          .push_back(given[at].value);
    }
    for (const auto& [name, values] : bundles)
      arguments.push_back(absl::StrCat("{", absl::StrJoin(values, ", "), "}"));
    return absl::StrCat(space, space.empty() ? "" : "::", "weft_body(",
                        absl::StrJoin(arguments, ", "), ")");
  }

  // The code that runs any body at one index after another.
  std::string Loop(const FusedKernel::Member& member) {
    const ForEachKernel& kernel = member.code;
    std::string_view order = "kAny";
    for (const BodyName& name : kernel.names) {
      if (name.kind != NameKind::kReduce) continue;
      scattered_arrays_ += name.rank > 0 && name.op.commutative;
      if (!name.op.commutative && order != "kSequential") {
        order = name.rank > 0 ? "kSequential" : "kRuns";
      }
    }
    std::string code;
    const std::string call = DefineBody(member, DeclareAll(kernel, 2 * kernel.rank, code));
    return absl::Substitute(
        "$0::weft::ForEach<$1, ::weft::Order::$2>(weft_words, weft_blocks, "
        "[&](const long long* weft_index) { $3; }$4); ",
        code, kernel.rank, order, call, reducers_);
  }

  // The code that runs simple bodies a tile of indices at a time, as the preludes' tiles.h say.
  std::string Tiles(std::span<const FusedKernel::Member> loops, bool fused) {
    const std::vector<Slot> slots = SlotsOf(loops);
    for (const Slot& slot : slots) scattered_arrays_ += ReducesArray(*slot.name);
    std::string code;
    std::vector<Argument> locals;
    std::vector<std::string> held;
    for (const Slot& slot : slots) {
      locals.push_back(slot.in_registers ? DeclareOwnElements(slot, fused, code)
                                         : Declare(*slot.name, slot.word, code));
      if (slot.in_registers) held.push_back(locals.back().value);
    }

    const uint32_t rank = loops[0].code.rank;
    std::string steps;
    for (uint32_t loop = 0; loop < loops.size(); ++loop) {
      std::vector<Argument> arguments;
      std::string seals;
      std::vector<std::string> finished;
      for (size_t at = 0; at < loops[loop].slots.size(); ++at) {
        const BodyName& name = loops[loop].code.names[at];
        const Slot& slot = slots[loops[loop].slots[at]];
        const Argument& local = locals[loops[loop].slots[at]];
        if (!slot.in_registers) {
          arguments.push_back(local);
          continue;
        }
        arguments.push_back(
            {ArrayType(name), absl::Substitute("$0.View<$1>(weft_lane, weft_tile.kInRegisters)$2",
                                               local.value, SeenType(name), SuffixAt(slot.word))});
        if (name.kind != NameKind::kWrite) continue;
        if (loop + 1 < loops.size()) absl::StrAppend(&seals, local.value, ".Seal(weft_lane); ");
        if (slot.last_writer == loop) finished.push_back(local.value);
      }
      absl::SubstituteAndAppend(
          &steps,
          "$0for (long long weft_lane = 0; weft_lane < weft_tile.size(); ++weft_lane) { "
          "long long weft_index[$1]; weft_tile.Locate(weft_lane, weft_index); $2; $3} "
          "weft_tile.Store($4); ",
          on_cpu() ? R"(_Pragma("unroll 1") )" : R"(_Pragma("unroll") )", rank,
          DefineBody(loops[loop], arguments), seals, absl::StrJoin(finished, ", "));
    }
    // NVRTC has no generic lambdas, so each kind of tile gets its own.
    const std::string arrays = absl::StrJoin(held, ", ");
    const auto on_tile = [&](std::string_view type) {
      return absl::Substitute("[&](const ::weft::$0& weft_tile) { weft_tile.Load($1); $2}", type,
                              arrays, steps);
    };
    if (on_cpu()) {
      return absl::Substitute("$0::weft::ForEachStrip<$1>(weft_words, weft_blocks, $2$3); ", code,
                              rank, on_tile(absl::StrCat("Strip<", rank, ">")), reducers_);
    }
    // A scalar's reduction has a fixed order, and no reduced axes.
    uint8_t axes = reducers_.empty() ? 0 : UINT8_MAX;
    for (const Slot& slot : slots) {
      if (slot.name->kind == NameKind::kReduce) axes &= slot.name->reduced_axes;
    }
    return absl::Substitute(
        "$0::weft::$8$1, $2, $3>(weft_words, weft_blocks, "
        "::weft::FitOf<$1, $2, $3>(weft_words$4), $5, $6$7); ",
        code, rank, VectorWidth(loops), fused, held.empty() ? "" : ", " + arrays,
        on_tile(absl::Substitute("WholeTile<$0, $1>", rank, VectorWidth(loops))),
        on_tile(absl::Substitute("OneIndex<$0, $1>", rank, fused)), reducers_,
        axes == 0 ? "ForEachTile<" : absl::StrCat("ForEachWalk<", std::bit_width(axes) - 1, ", "));
  }

  void WriteEntries(std::string_view code, uint32_t words) {
    Write("$0 { $1} } ", kRunFunction, code);
    const std::string parameter =
        words == 0 ? "" : absl::StrCat("const ::weft::Words<", words, "> weft_arguments");
    if (text_.toolchain() == Toolchain::kHost) {
      Write("WEFT_HOST_ENTRY($0, $0_code::weft_run, $1) ", names_.plain(), cpu_pieces_);
    } else if (on_cpu()) {
      // RunLoop, in prelude/translated/threads.h, passes these arguments.
      Write(
          R"(extern "C" __global__ void $0(const ::weft::Blocks weft_blocks, const ::weft::Word* weft_words$1$2) )"
          "{ $0_code::weft_run($3, weft_blocks); } ",
          names_.plain(), words == 0 ? "" : ", ", parameter,
          words == 0 ? "weft_words" : "weft_arguments.words");
    } else {
      Write(R"(extern "C" __global__ void __launch_bounds__($0) $1($2) )"
            "{ $1_code::weft_run($3, {blockIdx.x, gridDim.x}); } ",
            kGeneratedBlockThreads, names_.plain(), parameter,
            words == 0 ? "nullptr" : "weft_arguments.words");
    }
  }

  const Location location_;
  const EntryNames& names_;
  const bool is_simple_;
  const std::vector<Pointer>& pointers_;
  const uint32_t cpu_pieces_;
  UnitText& text_;

  bool is_probe_ = false;
  int bodies_ = 0;
  int scattered_arrays_ = 0;
  absl::btree_map<uint32_t, std::string> operators_;  // The type of each, by its reducer's word.
  std::string reducers_;
};

void WriteGlobal(const GlobalKernel& kernel, uint32_t line, UnitText& text) {
  text.MoveTo({std::string(kKernelNameFile), line});
  text.Append(absl::Substitute("using $0_type = ::weft::Signature<decltype(&$1)",
                               SignatureName(line), kernel.name));
  for (const SymbolUse& symbol : kernel.symbols) {
    text.Append(absl::Substitute(", decltype($0)", symbol.name));
  }
  text.Append(
      absl::Substitute(R"(>; extern "C" { __device__ $0_type::Codes $0 = $0_type::kCodes; } )",
                       SignatureName(line)));
}

}  // namespace

uint32_t CpuLoopPieces(const Kernel& kernel) {
  if (std::holds_alternative<GlobalKernel>(kernel.code)) return 0;
  // With few indices and a long body, the CPU's threads need finer shares than a GPU's blocks.
  const auto* loop = std::get_if<ForEachKernel>(&kernel.code);
  const bool is_free = loop != nullptr && loop->rank > 0 &&
                       !std::ranges::contains(loop->names, NameKind::kReduce, &BodyName::kind);
  return is_free ? 16 : 1;
}

void GenerateKernel(const Kernel& kernel, const EntryNames& names, uint32_t line, UnitText& text) {
  if (const auto* global = std::get_if<GlobalKernel>(&kernel.code)) {
    WriteGlobal(*global, line, text);
  } else if (const auto* fold = std::get_if<FoldKernel>(&kernel.code)) {
    LoopWriter(kernel, names, text).WriteFold(*fold);
  } else if (const auto* fused = std::get_if<FusedKernel>(&kernel.code)) {
    LoopWriter(kernel, names, text).WriteFused(*fused);
  } else {
    LoopWriter(kernel, names, text).WriteForEach(std::get<ForEachKernel>(kernel.code));
  }
  text.Append("\n");
}

void GenerateProbe(const Kernel& kernel, const EntryNames& names, uint32_t line, UnitText& text) {
  const auto* body = std::get_if<ForEachKernel>(&kernel.code);
  if (body == nullptr) return GenerateKernel(kernel, names, line, text);
  LoopWriter(kernel, names, text).WriteProbe(*body);
  text.Append("\n");
}

}  // namespace weft
