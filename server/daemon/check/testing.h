// For tests: checks a graph that is written as text.
#pragma once

#include <gmock/gmock.h>
#include <google/protobuf/text_format.h>

#include <stdexcept>
#include <string>
#include <string_view>

#include "server/daemon/check/check.h"
#include "server/daemon/check/structure_key.h"

namespace weft::check {

template <typename Message>
Message Parse(std::string_view text) {
  Message message;
  if (!google::protobuf::TextFormat::ParseFromString(text, &message)) {
    throw std::invalid_argument(std::string(text));
  }
  return message;
}

// A daemon with two devices, and f32[4] stored as "weights".
class FakeCatalog final : public Catalog {
 public:
  int DeviceCount() const override { return 2; }
  absl::StatusOr<Layout> LayoutOf(const v1::DataHandle& handle) const override {
    if (handle.name() != "weights") return absl::NotFoundError("there is no such data");
    return Layout{.type = {.dtype = DType::kF32}, .shape = {4}};
  }
  std::shared_ptr<const Module> FindModule(uint64_t id) const override {
    return modules.contains(id) ? modules.at(id) : nullptr;
  }
  std::shared_ptr<const GraphSource> FindGraph(uint64_t id) const override {
    return graphs.contains(id) ? graphs.at(id) : nullptr;
  }

  absl::flat_hash_map<uint64_t, std::shared_ptr<const Module>> modules;
  absl::flat_hash_map<uint64_t, std::shared_ptr<const GraphSource>> graphs;
};

// Throws if it is refused, which fails the test with the message.
inline CheckedGraph Checked(std::string_view text, const Catalog& catalog = FakeCatalog()) {
  absl::StatusOr<CheckedGraph> checked = CheckGraph(Parse<v1::Graph>(text), catalog);
  if (!checked.ok()) throw std::invalid_argument(checked.status().ToString());
  return *std::move(checked);
}

// Empty if it is accepted.
inline std::string Refusal(std::string_view text, const Catalog& catalog = FakeCatalog()) {
  return std::string(CheckGraph(Parse<v1::Graph>(text), catalog).status().message());
}

template <typename Work>
const Work& WorkOf(const Graph& graph, uint32_t task) {
  return std::get<Work>(graph.tasks.at(task).work);
}

inline bool AreAlike(const Graph& a, const Graph& b) {
  return StructureKey(a) == StructureKey(b) && HaveSameTasks(a, b);
}

template <typename T>
T At(std::string_view bytes, size_t offset) {
  T value{};
  bytes.copy(reinterpret_cast<char*>(&value), sizeof value, offset);
  return value;
}

}  // namespace weft::check
