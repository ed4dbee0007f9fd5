#include "server/compile/generate.h"

#include <algorithm>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/substitute.h"
#include "server/compile/mentions.h"
#include "server/compile/tokens.h"

namespace weft {
namespace {

using NameKind = BodyName::Kind;

constexpr std::string_view kIndexNames[] = {"i", "j", "k", "l"};
constexpr std::string_view kExport = R"(extern "C" { __attribute__((visibility("default"), used)))";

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

uint32_t WordsOf(const BodyName& name) {
  if (name.kind == NameKind::kValue) return (name.type.bytes() + 7) / 8;
  return name.kind == NameKind::kLoopIndex ? 2 : 1 + name.rank;
}

// Generated code stays on one line, so that errors in it point at the line of the task.
class LoopWriter {
 public:
  LoopWriter(const Kernel& kernel, const EntryNames& names, bool tabled, UnitText& text)
      : location_(LocationOf(kernel)), names_(names), tabled_(tabled), text_(text) {
    text_.MoveTo(location_);
    Write("namespace $0_code { ", names_.plain());
  }

  void WriteFold(const FoldKernel& fold) {
    CheckSize(fold.type);
    const std::string op = DefineOperator(fold.op, fold.type, 0);
    Write("$0 { ::weft::Fold<$1>(weft_words, weft_blocks); } } ", kRunFunction, op);
    on_cpu() ? WriteCpuEntry(1) : WriteTabledEntry(0, "weft_row.start + 2");
  }

  void WriteForEach(const ForEachKernel& kernel) {
    std::string_view order = "kAny";
    int scattered_arrays = 0;
    for (const BodyName& name : kernel.names) {
      if (name.kind != NameKind::kReduce) continue;
      scattered_arrays += name.rank > 0 && name.op.commutative;
      if (!name.op.commutative && order != "kSequential") {
        order = name.rank > 0 ? "kSequential" : "kRuns";
      }
    }
    for (uint32_t d = 0; d < kernel.rank; ++d) {
      parameters_.push_back(absl::StrCat("const long long ", kIndexNames[d]));
      arguments_.push_back(absl::StrCat("weft_index[", d, "]"));
    }
    uint32_t word = 2 * kernel.rank;
    for (const BodyName& name : kernel.names) {
      Bind(name, word, scattered_arrays);
      word += WordsOf(name);
    }
    for (const auto& [name, bundle] : bundles_) {
      Write("struct weft_bundle_$0 { $1; }; ", name, absl::StrJoin(bundle.members, "; "));
      parameters_.push_back(absl::Substitute("const weft_bundle_$0 $0", name));
      arguments_.push_back(absl::StrCat("{", absl::StrJoin(bundle.values, ", "), "}"));
    }

    // The inner braces let the body declare a name again.
    Write("__device__ __forceinline__ void weft_body($0) {{", absl::StrJoin(parameters_, ", "));
    const std::string body = CleanText(kernel.body);
    text_.AppendUsersText(body, location_);
    const auto last_line = std::ranges::count(absl::StripTrailingAsciiWhitespace(body), '\n');
    text_.MoveTo({location_.file, static_cast<uint32_t>(location_.line + last_line)});
    Write(";}}");
    text_.MoveTo(location_);
    Write(
        "$0 { $1::weft::ForEach<$2, ::weft::Order::$3>(weft_words, weft_blocks, "
        "[&](const long long* weft_index) { weft_body($4); }$5); } } ",
        kRunFunction, locals_, kernel.rank, order, absl::StrJoin(arguments_, ", "), reducers_);

    // With few indices and a long body, the CPU's threads need finer shares than a GPU's blocks.
    if (on_cpu()) return WriteCpuEntry(reducers_.empty() && kernel.rank > 0 ? 16 : 1);
    Write(R"(extern "C" __global__ void __launch_bounds__($0) $1($2) )"
          "{ $1_code::weft_run($3, {blockIdx.x, gridDim.x}); } ",
          kGeneratedBlockThreads, names_.plain(),
          word == 0 ? "" : absl::StrCat("const ::weft::Words<", word, "> weft_arguments"),
          word == 0 ? "nullptr" : "weft_arguments.words");
    if (tabled_) WriteTabledEntry(word, "weft_row.words");
  }

 private:
  static constexpr std::string_view kRunFunction =
      "__device__ __forceinline__ void weft_run(const ::weft::Word* weft_words, "
      "::weft::Blocks weft_blocks)";

  struct Bundle {
    std::vector<std::string> members;
    std::vector<std::string> values;
  };

  bool on_cpu() const { return text_.toolchain() == Toolchain::kHost; }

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

  // Returns its type.
  std::string DefineOperator(const Operator& op, const ElementType& type, uint32_t number) {
    if (op.combine.empty()) {
      std::string name = op.name;
      name[0] = absl::ascii_toupper(name[0]);
      return absl::Substitute("::weft::$0<$1>", name, CppType(type));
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

  std::string ReducerType(const BodyName& name, uint32_t word, int scattered_arrays) {
    const std::string op = DefineOperator(name.op, name.type, word);
    if (name.rank == 0) return absl::Substitute("::weft::ScalarReducer<$0>", op);
    if (!name.op.commutative) {
      return absl::Substitute("::weft::OrderedArrayReducer<$0, $1>", op, name.rank);
    }
    return absl::Substitute("::weft::ArrayReducer<$0, $1, $2, $3>", op, name.rank, word,
                            scattered_arrays);
  }

  // Makes a local from the arguments, and passes it to the body.
  void Bind(const BodyName& name, uint32_t word, int scattered_arrays) {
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
      type = ReducerType(name, word, scattered_arrays);
      absl::StrAppend(&reducers_, ", ", local);
    } else if (name.rank > 0) {
      type = absl::Substitute("const ::weft::Array<$0, $1>",
                              name.kind == NameKind::kRead ? type : element, name.rank);
    } else {
      if (name.kind == NameKind::kWrite) type = element + "&";
      value = absl::Substitute("*::weft::Address<$0>(weft_words[$1])", element, word);
    }
    absl::SubstituteAndAppend(&locals_, "$0 $1($2); ", type, local, value);

    const std::string reference = type.ends_with('&') ? type + " " : type + "& ";
    const std::pair<std::string, std::string> path = absl::StrSplit(name.name, '.');
    if (path.second.empty()) {
      parameters_.push_back(reference + name.name);
      arguments_.push_back(local);
    } else {
      bundles_[path.first].members.push_back(reference + path.second);
      bundles_[path.first].values.push_back(local);
    }
  }

  void WriteCpuEntry(int pieces) {
    Write("$0 ::weft::cpu::Entry $1 = {::weft::RunLoop<$1_code::weft_run>, $2, 0}; }", kExport,
          names_.plain(), pieces);
  }

  void WriteTabledEntry(uint32_t words, std::string_view arguments) {
    Write(R"(extern "C" __global__ void __launch_bounds__($0) $1)"
          "(const char* weft_table, unsigned weft_bytes) { "
          "const ::weft::Row<$2> weft_row(weft_table, weft_bytes); "
          "if (weft_row.block < weft_row.blocks) "
          "$3_code::weft_run($4, {weft_row.block, weft_row.blocks}); }",
          kGeneratedBlockThreads, names_.tabled(), words, names_.plain(), arguments);
  }

  const Location location_;
  const EntryNames& names_;
  const bool tabled_;
  UnitText& text_;

  std::vector<std::string> parameters_;
  std::vector<std::string> arguments_;
  absl::btree_map<std::string, Bundle> bundles_;
  std::string locals_;
  std::string reducers_;
};

void WriteGlobal(const GlobalKernel& kernel, const EntryNames& names, uint32_t line,
                 UnitText& text) {
  const bool on_cpu = text.toolchain() == Toolchain::kHost;
  text.MoveTo({std::string(kKernelNameFile), line});
  text.Append(absl::Substitute("using $0_type = ::weft::Signature<decltype(&$1)", names.signature(),
                               kernel.name));
  for (const SymbolUse& symbol : kernel.symbols) {
    text.Append(absl::Substitute(", decltype($0)", symbol.name));
  }
  text.Append(absl::Substitute(">; $0 $1_type::Codes $1 = $1_type::kCodes; } ",
                               on_cpu ? kExport : R"(extern "C" { __device__)", names.signature()));
  if (!on_cpu) return;
  text.Append(absl::Substitute("$0 ::weft::cpu::Entry $1 = {::weft::cpu::RunKernel<&$2>, 0, 0}; } ",
                               kExport, names.plain(), kernel.name));
  for (size_t number = 0; number < kernel.symbols.size(); ++number) {
    text.Append(absl::Substitute("$0 void* $1 = (void*)&$2; } ", kExport, names.variable(number),
                                 kernel.symbols[number].name));
  }
}

}  // namespace

uint32_t ArgumentBytes(const ForEachKernel& kernel) {
  uint32_t words = 2 * kernel.rank;
  for (const BodyName& name : kernel.names) words += WordsOf(name);
  return words * kArgumentAlignment;
}

void GenerateKernel(const Kernel& kernel, const EntryNames& names, bool tabled, uint32_t line,
                    UnitText& text) {
  if (const auto* global = std::get_if<GlobalKernel>(&kernel.code)) {
    WriteGlobal(*global, names, line, text);
  } else if (const auto* fold = std::get_if<FoldKernel>(&kernel.code)) {
    LoopWriter(kernel, names, tabled, text).WriteFold(*fold);
  } else {
    LoopWriter(kernel, names, tabled, text).WriteForEach(std::get<ForEachKernel>(kernel.code));
  }
  text.Append("\n");
}

void GenerateTabledGlobal(const GlobalKernel& kernel, const EntryNames& names, UnitText& text) {
  text.Append(absl::Substitute(
      R"(extern "C" __global__ void $0(const char* weft_table, unsigned weft_bytes) )"
      "{ ::weft::RunRow<&$1>(weft_table, weft_bytes, &$1); }\n",
      names.tabled(), kernel.name));
}

}  // namespace weft
