#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "core/graph/layout.h"

namespace weft {

class Allocation;

// An array's pieces in host memory, seen as the row-major bytes that clients send and receive. It
// keeps that memory alive, and may be used and destroyed on any thread.
class HostArray {
 public:
  HostArray() = default;
  // A piece with no bytes has no allocation. Any other that has none reads as zeros.
  HostArray(Layout layout, std::vector<std::shared_ptr<Allocation>> pieces)
      : layout_(std::move(layout)), pieces_(std::move(pieces)) {}

  const Layout& layout() const { return layout_; }
  const std::vector<std::shared_ptr<Allocation>>& pieces() const { return pieces_; }

  // The range must lie within layout().bytes().
  void Read(uint64_t offset, std::span<char> out) const;
  void Write(uint64_t offset, std::string_view bytes);

 private:
  Layout layout_;
  std::vector<std::shared_ptr<Allocation>> pieces_;
};

}  // namespace weft
