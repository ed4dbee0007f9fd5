#include "server/check/structure_key.h"

#include <boost/pfr/core.hpp>
#include <type_traits>

namespace weft::check {
namespace {

template <typename T>
void Append(const T& value, std::string& key) {
  if constexpr (std::is_enum_v<T>) {
    Append(Number(value), key);
  } else if constexpr (std::is_integral_v<T>) {
    // Seven bits at a time, since most numbers are small.
    auto rest = static_cast<uint64_t>(value);
    for (; rest >= 0x80; rest >>= 7) key += static_cast<char>(rest | 0x80);
    key += static_cast<char>(rest);
  } else if constexpr (std::is_same_v<T, std::string>) {
    Append(value.size(), key);
    key += value;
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

template <typename... Values>
std::string KeyOf(const Values&... values) {
  std::string key;
  (Append(values, key), ...);
  return key;
}

}  // namespace

std::string StructureKey(const Graph& graph) { return KeyOf(graph); }
std::string StructureKey(const Module& module) { return KeyOf(module); }
std::string StructureKey(const Kernel& kernel) { return KeyOf(kernel.scope, kernel.code); }

}  // namespace weft::check
