// Handles of data, and the ways in which a task can use it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "weft/expression.h"
#include "weft/types.h"

namespace weft::inline library {

struct Operand;

// Pinned memory that the daemon can reach too, so that no byte is copied on the host. Copies of a
// handle share it, and it goes with the last of them.
class SharedBytes {
 public:
  std::span<std::byte> bytes() const { return bytes_; }

 private:
  friend struct Internals;
  std::shared_ptr<detail::SharedState> state_;
  std::span<std::byte> bytes_;
};

template <Element T>
class SharedArray : public SharedBytes {
 public:
  T* data() const { return reinterpret_cast<T*>(bytes().data()); }
  size_t size() const { return bytes().size() / sizeof(T); }
  T* begin() const { return data(); }
  T* end() const { return data() + size(); }
  T& operator[](size_t index) const { return data()[index]; }

 private:
  friend class Client;
  explicit SharedArray(SharedBytes memory) : SharedBytes(std::move(memory)) {}
};

// An array, a tile or a view of one, a bundle or a token. Copies of a handle mean the same data.
// Unnamed data that the daemon keeps goes with the last handle or graph that has it, once its jobs
// are done.
class Data {
 public:
  // Weft finds from a task's code how it uses the data.
  operator Operand() const;
  // The same, with a name for the body of a ForEach.
  Operand as(std::string body_name) const;
  // These declare it instead, as code that Weft doesn't read must.
  Operand read() const;
  // The task overwrites all of it, so its old value is never fetched.
  Operand write() const;
  Operand update() const;
  // `op` is sum, product, min, max, and, or, xor, or an operator of the graph.
  Operand reduce(std::string op) const;
  // Like reduce, but the data's old value is dropped first.
  Operand reduce_afresh(std::string op) const;

  // For a kernel: a pointer so many elements into the data, which may reach all of it.
  Operand offset(Expression elements) const;

  // These make views, which any task can use in the data's place. A slice leaves whole the
  // dimensions that it has no index for.
  Data slice(const std::vector<Index>& indices) const;
  // One extent may be -1, to stand for what is left.
  Data reshape(const Shape& shape) const;
  // With no axes, it reverses them.
  Data transpose(const Shape& axes = {}) const;

  // What graphs, errors and emits call it.
  const std::string& name() const;
  // Throws for a slice whose shape is known only when the job runs.
  Shape shape() const;
  int64_t size() const;
  // How many tiles there are along each dimension.
  Shape tiles() const;

  // The methods below are for data that the daemon keeps, and take effect after the jobs started so
  // far. If one of those jobs would have changed the data, but failed with nobody waiting for it,
  // the next Download or Save throws that job's error.

  // From now on nothing may change the data.
  void Freeze() const;
  // Returns once named data's value is on the daemon's disk.
  void Save() const;

 protected:
  Data Tile(Shape index) const;
  void UploadBytes(std::span<const std::byte> bytes) const;
  void UploadShared(const SharedBytes& from) const;
  std::string DownloadBytes() const;
  void DownloadShared(const SharedBytes& to) const;

 private:
  friend struct Internals;
  Data() = default;

  std::shared_ptr<const detail::DataState> state_;
  Shape tile_;
  std::shared_ptr<const detail::ViewState> view_;  // Null unless it is a view.
};

struct Operand {
  enum class Access : uint8_t { kInferred, kRead, kWrite, kUpdate, kReduce };

  // Gives it a name for the body of a ForEach.
  Operand as(std::string body_name) const {
    Operand named = *this;
    named.name = std::move(body_name);
    return named;
  }
  Operand offset(Expression elements) const {
    Operand moved = *this;
    moved.start = std::move(elements);
    return moved;
  }

  Data data;
  Access access;
  std::string op = {};
  bool reset = false;
  std::string name = {};
  std::optional<Expression> start = {};
};

template <Element T>
class Array : public Data {
 public:
  Array tile(Shape index) const { return Array(Tile(std::move(index))); }
  Array slice(const std::vector<Index>& indices) const { return Array(Data::slice(indices)); }
  Array reshape(const Shape& shape) const { return Array(Data::reshape(shape)); }
  Array transpose(const Shape& axes = {}) const { return Array(Data::transpose(axes)); }

  // These copy the whole of data that the daemon keeps, row-major, after the jobs started so far.
  void Upload(std::span<const T> values) const { UploadBytes(std::as_bytes(values)); }
  void Upload(const SharedArray<T>& from) const { UploadShared(from); }
  std::vector<T> Download() const { return detail::Elements<T>(DownloadBytes()); }
  void Download(const SharedArray<T>& to) const { DownloadShared(to); }

 private:
  friend class Client;
  friend class Graph;
  explicit Array(Data data) : Data(std::move(data)) {}
};

inline Data::operator Operand() const { return {*this, Operand::Access::kInferred}; }
inline Operand Data::as(std::string body_name) const {
  return Operand{*this, Operand::Access::kInferred}.as(std::move(body_name));
}
inline Operand Data::read() const { return {*this, Operand::Access::kRead}; }
inline Operand Data::write() const { return {*this, Operand::Access::kWrite}; }
inline Operand Data::update() const { return {*this, Operand::Access::kUpdate}; }
inline Operand Data::reduce(std::string op) const {
  return {*this, Operand::Access::kReduce, std::move(op)};
}
inline Operand Data::reduce_afresh(std::string op) const {
  return {*this, Operand::Access::kReduce, std::move(op), /*reset=*/true};
}
inline Operand Data::offset(Expression elements) const {
  return as("").offset(std::move(elements));
}

}  // namespace weft::inline library
