#include "server/compiler/testing.h"

#include <dlfcn.h>
#include <unistd.h>

#include "absl/log/absl_check.h"
#include "absl/strings/str_cat.h"
#include "server/compiler/cache.h"
#include "server/compiler/files.h"
#include "server/worker/backend/cpu/grid/grid.h"

namespace weft::test {

CompilerOptions OptionsFor(int architecture) {
  static const ScratchDirectory cache(absl::StrCat(testing::TempDir(), "weft-cache-", getpid()));
  const std::filesystem::path own = std::filesystem::canonical("/proc/self/exe");
  return {own.parent_path() / "weft-compile", cache.path(), architecture};
}

absl::StatusOr<CompiledGraph> Compile(const Graph& graph, int architecture) {
  Graph copy = graph;
  return Compiler(OptionsFor(architecture)).Compile(copy);
}

Graph Analysed(Graph graph, int architecture) {
  ABSL_CHECK_OK(Compiler(OptionsFor(architecture)).Compile(graph).status());
  return graph;
}

CompiledGraph MustCompile(const Graph& graph, int architecture) {
  absl::StatusOr<CompiledGraph> compiled = Compile(graph, architecture);
  ABSL_CHECK_OK(compiled.status());
  return *std::move(compiled);
}

CompiledGraph MustCompileGpuForms(const Graph& graph) {
  constexpr int kUnknownToNvrtc = 990;  // So its entries are PTX.
  CompiledGraph compiled = MustCompile(graph, kUnknownToNvrtc);
  const auto translate = [](const EntryPoint& entry, const std::vector<uint32_t>& parameters) {
    if (entry.path.empty()) return entry;
    std::vector<ArgumentType> arguments;
    for (const uint32_t bytes : parameters)
      arguments.push_back({ArgumentType::Kind::kStruct, {}, bytes});
    const Module module = {Module::Kind::kPtx, ReadWholeFile(entry.path).value()};
    return MustCompile(GraphOf({module}, {Global(entry.symbol, arguments)})).code.front().cpu.plain;
  };
  for (KernelCode& code : compiled.code) {
    code.cpu = {.plain = translate(code.cuda.plain, code.parameter_bytes),
                .batched = translate(code.cuda.batched, {8, 4}),
                .chained = translate(code.cuda.chained, {8, 4, 4, 8})};
  }
  return compiled;
}

std::string TestData(std::string_view name) {
  return ReadWholeFile(absl::StrCat("server/compiler/testdata/", name)).value();
}

Module Source(std::string text, std::string file) {
  return {.content = std::move(text), .location = {std::move(file), 1}};
}

Graph GraphOf(std::vector<Module> modules, std::vector<Kernel> kernels) {
  Graph graph{.scopes = {{}}};
  for (Module& module : modules) graph.scopes[0].push_back(graph.modules.Add(std::move(module)));
  graph.kernels.assign(kernels.begin(), kernels.end());
  return graph;
}

Kernel ForEach(std::string body, uint32_t rank, std::vector<BodyName> names) {
  return {ForEachKernel{std::move(body), rank, std::move(names)}, {"job.yaml", 10}};
}

Kernel Fold(ElementType type, Operator op) {
  return {FoldKernel{std::move(type), std::move(op)}, {"job.yaml", 10}};
}

Kernel Global(std::string name, std::vector<ArgumentType> arguments) {
  return {GlobalKernel{std::move(name), std::move(arguments)}, {"job.yaml", 10}};
}

Kernel Repeated(Kernel kernel) {
  kernel.repeated = true;
  return kernel;
}

BodyName Reads(std::string name, DType dtype, uint32_t rank) {
  return {std::move(name), BodyName::Kind::kRead, {dtype}, rank};
}

BodyName Writes(std::string name, DType dtype, uint32_t rank) {
  return {std::move(name), BodyName::Kind::kWrite, {dtype}, rank};
}

BodyName Reduces(std::string name, ElementType type, uint32_t rank, Operator op) {
  return {std::move(name), BodyName::Kind::kReduce, std::move(type), rank, std::move(op)};
}

ArgumentType In(DType dtype) { return {ArgumentType::Kind::kReadPointer, {dtype}, 8}; }
ArgumentType Out(DType dtype) { return {ArgumentType::Kind::kWritePointer, {dtype}, 8}; }
ArgumentType Value(DType dtype) { return {ArgumentType::Kind::kValue, {dtype}, DTypeBytes(dtype)}; }

void* Load(const EntryPoint& entry) {
  void* library = dlopen(entry.path.c_str(), RTLD_NOW | RTLD_LOCAL);
  ABSL_CHECK(library != nullptr) << dlerror();
  void* symbol = dlsym(library, entry.symbol.c_str());
  ABSL_CHECK(symbol != nullptr) << "no symbol " << entry.symbol;
  return symbol;
}

absl::Status Launch(const KernelCode& code, const LaunchShape& shape, std::string_view arguments) {
  return RunGrid(Load(code.cpu.plain), shape, 0, arguments);
}

absl::Status LaunchTable(const KernelCode& code, Dim3 block,
                         const std::vector<std::pair<Dim3, std::string>>& rows) {
  std::string table;
  uint32_t most_blocks = 0;
  for (const auto& [grid, arguments] : rows) {
    table += Pack(RowHeader{grid, static_cast<uint32_t>(grid.Volume())}) + arguments;
    most_blocks = std::max<uint32_t>(most_blocks, grid.Volume());
  }
  const auto count = static_cast<uint32_t>(rows.size());
  if (code.cuda.batched.path.empty())
    return RunGrid(Load(code.cpu.batched), {.block = block}, count, table);
  return RunGrid(Load(code.cpu.batched), {{count, most_blocks}, block}, 0,
                 Pack(table.data(), static_cast<uint32_t>(table.size() / count)));
}

}  // namespace weft::test
