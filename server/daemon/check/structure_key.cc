#include "server/daemon/check/structure_key.h"

#include <algorithm>
#include <array>
#include <boost/pfr/core.hpp>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>

namespace weft::check {
namespace {

// A byte buffer. Most appends are of one byte, for which std::string would make a call.
class Key {
 public:
  // Seven bits at a time, since most numbers are small.
  void AddNumber(uint64_t number) {
    constexpr size_t kLongestNumber = 10;
    if (pending_.size() - used_ < kLongestNumber) Flush();
    for (; number >= 0x80; number >>= 7) pending_[used_++] = static_cast<char>(number | 0x80);
    pending_[used_++] = static_cast<char>(number);
  }

  void AddText(std::string_view text) {
    AddNumber(text.size());
    if (text.empty()) return;
    Flush();
    bytes_ += text;
  }

  std::string Finish() && {
    Flush();
    return std::move(bytes_);
  }

 private:
  void Flush() { bytes_.append(pending_.data(), std::exchange(used_, 0)); }

  std::string bytes_;
  std::array<char, 256> pending_;
  size_t used_ = 0;
};

template <typename T>
void Append(const T& value, Key& key) {
  if constexpr (std::is_enum_v<T>) {
    Append(Number(value), key);
  } else if constexpr (std::is_integral_v<T>) {
    key.AddNumber(static_cast<uint64_t>(value));
  } else if constexpr (std::is_same_v<T, std::string>) {
    key.AddText(value);
  } else if constexpr (std::is_same_v<T, decltype(Graph::tasks)>) {
    Append(value.size(), key);
  } else if constexpr (std::is_same_v<T, ArgumentPool>) {
    return;  // It counts through the tasks that point into it.
  } else if constexpr (requires { value.begin(); }) {
    Append(value.size(), key);
    for (const auto& item : value) Append(item, key);
  } else if constexpr (requires { value.has_value(); }) {
    Append(value.has_value(), key);
    if (value) Append(*value, key);
  } else if constexpr (requires { value.valueless_by_exception(); }) {
    Append(value.index(), key);
    std::visit([&](const auto& alternative) { Append(alternative, key); }, value);
  } else if constexpr (std::is_aggregate_v<T>) {
    boost::pfr::for_each_field(value, [&](const auto& field) { Append(field, key); });
  } else {
    const auto& [first, second] = value;
    Append(first, key);
    Append(second, key);
  }
}

// `a` is of a graph that may have been compiled, and `pool` is that graph's.
template <typename T>
bool Same(const T& a, const T& b, const ArgumentPool& pool) {
  if constexpr (std::is_scalar_v<T> || std::is_convertible_v<T, std::string_view>) {
    return a == b;
  } else if constexpr (std::is_same_v<T, Operand>) {
    const auto as_written = [](const Operand& one) {
      return std::tuple(one.data, one.DeclaredAccess(), one.declared == Operand::Declared::kNothing,
                        one.reset, one.reduction, bool{one.is_frozen}, bool{one.is_value},
                        one.view);
    };
    return as_written(a) == as_written(b);
  } else if constexpr (std::is_same_v<T, TaskArguments>) {
    return pool.AsWritten(a) == b.bytes && Same(a.relocations, b.relocations, pool);
  } else if constexpr (requires { a.begin(); }) {
    return std::ranges::equal(a, b, [&](const auto& x, const auto& y) { return Same(x, y, pool); });
  } else if constexpr (requires { a.has_value(); }) {
    return a.has_value() == b.has_value() && (!a || Same(*a, *b, pool));
  } else if constexpr (requires { a.valueless_by_exception(); }) {
    const auto same_as_b = [&]<typename Held>(const Held& x) {
      return Same(x, std::get<Held>(b), pool);
    };
    return a.index() == b.index() && std::visit(same_as_b, a);
  } else {
    return [&]<size_t... kFields>(std::index_sequence<kFields...>) {
      return (Same(boost::pfr::get<kFields>(a), boost::pfr::get<kFields>(b), pool) && ...);
    }(std::make_index_sequence<boost::pfr::tuple_size_v<T>>());
  }
}

template <typename... Values>
std::string KeyOf(const Values&... values) {
  Key key;
  (Append(values, key), ...);
  return std::move(key).Finish();
}

}  // namespace

std::string StructureKey(const Graph& graph) { return KeyOf(graph); }
bool HaveSameTasks(const Graph& a, const Graph& b) {
  return Same(a.tasks, b.tasks, a.argument_pool);
}

std::string StructureKey(const Module& module) { return KeyOf(module); }
std::string StructureKey(const Kernel& kernel) { return KeyOf(kernel.scope, kernel.code); }

}  // namespace weft::check
