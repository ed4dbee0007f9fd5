// Strongly typed indices, and the lists that they index.
#pragma once

#include <cstdint>
#include <utility>
#include <variant>
#include <vector>

namespace weft {

// Positions in the lists of one Graph.
enum class VariableId : uint32_t {};
enum class ParameterId : uint32_t {};
enum class ModuleId : uint32_t {};
enum class KernelId : uint32_t {};
enum class ReductionId : uint32_t {};
enum class TaskId : uint32_t {};

template <typename Id>
constexpr auto Number(Id id) {
  return std::to_underlying(id);
}

// A list that only its own kind of id can index.
template <typename Id, typename T>
class IdVector : public std::vector<T> {
 public:
  using std::vector<T>::vector;

  T& operator[](Id id) { return this->data()[Number(id)]; }
  const T& operator[](Id id) const { return this->data()[Number(id)]; }

  Id NextId() const { return static_cast<Id>(this->size()); }
  Id Add(T value) {
    const Id id = NextId();
    this->push_back(std::move(value));
    return id;
  }
};

// For std::visit with a lambda for each alternative.
template <typename... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};

template <typename... Kinds>
constexpr bool HoldsAny(const auto& variant) {
  return (std::holds_alternative<Kinds>(variant) || ...);
}

}  // namespace weft
