// Makes graphs that have nothing but modules and kernels, compiles them and runs them on the CPU.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "core/graph/graph.h"
#include "server/compiler/compiler.h"

namespace weft::test {

constexpr int kCpu = 0;
constexpr int kH100 = 90;

// With a cache that the process's tests share.
CompilerOptions OptionsFor(int architecture);
absl::StatusOr<CompiledGraph> Compile(const Graph& graph, int architecture = kCpu);
// These end the process if the graph doesn't compile. The first returns it as the compiler leaves
// it.
Graph Analysed(Graph graph, int architecture = kCpu);
CompiledGraph MustCompile(const Graph& graph, int architecture = kCpu);

// Compiles for a GPU, and puts a translation of each of the GPU's entries in place of the CPU's
// own. Launch and LaunchTable then run those, as a GPU would.
CompiledGraph MustCompileGpuForms(const Graph& graph);

std::string TestData(std::string_view name);

Module Source(std::string text, std::string file = "kernels.cu");
Graph GraphOf(std::vector<Module> modules, std::vector<Kernel> kernels);

// At job.yaml:10.
Kernel ForEach(std::string body, uint32_t rank, std::vector<BodyName> names);
Kernel Fold(ElementType type, Operator op);
Kernel Global(std::string name, std::vector<ArgumentType> arguments);
Kernel Repeated(Kernel kernel);

BodyName Reads(std::string name, DType dtype, uint32_t rank);
BodyName Writes(std::string name, DType dtype, uint32_t rank);
BodyName Reduces(std::string name, ElementType type, uint32_t rank, Operator op);
ArgumentType In(DType dtype);
ArgumentType Out(DType dtype);
ArgumentType Value(DType dtype);

template <typename... Values>
std::string Pack(const Values&... values) {
  std::string bytes;
  ((bytes.append(reinterpret_cast<const char*>(&values), sizeof values),
    bytes.resize((bytes.size() + 7) / 8 * 8)),
   ...);
  return bytes;
}

void* Load(const EntryPoint& entry);
absl::Status Launch(const KernelCode& code, const LaunchShape& shape, std::string_view arguments);
// A row for each pair of a grid and its arguments.
absl::Status LaunchTable(const KernelCode& code, Dim3 block,
                         const std::vector<std::pair<Dim3, std::string>>& rows);

inline LaunchShape Blocks(uint32_t count) { return {{count}, {kGeneratedBlockThreads}}; }

MATCHER_P(IsRefused, text, "") {
  const absl::Status& status = arg.status();
  *result_listener << status;
  return absl::IsInvalidArgument(status) && status.message().contains(text);
}

}  // namespace weft::test

#define WEFT_ASSERT_OK(status) ASSERT_EQ(status, absl::OkStatus())
