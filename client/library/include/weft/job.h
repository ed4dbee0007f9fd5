// One run of a graph: what it brings, and what comes of it.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "weft/data.h"

namespace weft::inline library {

// The settings of one run. None of them affects later runs.
class RunOptions {
 public:
  template <typename T>
  RunOptions& Set(const Parameter<T>& parameter, const std::type_identity_t<T>& value) {
    parameters_.emplace_back(parameter.name, value);
    return *this;
  }
  // Uses data that the daemon keeps in place of the graph's `data`.
  template <typename T>
  RunOptions& Bind(const Array<T>& data, const Array<T>& stored) {
    bindings_.emplace_back(data, stored);
    return *this;
  }
  // The value of the graph's own `data` at the start.
  template <typename T>
  RunOptions& Input(const Array<T>& data, std::span<const std::type_identity_t<T>> values) {
    inputs_.emplace_back(
        data, std::string(reinterpret_cast<const char*>(values.data()), values.size_bytes()));
    return *this;
  }
  // Leave `from` alone until the job is done.
  template <typename T>
  RunOptions& Input(const Array<T>& data, const SharedArray<T>& from) {
    shared_inputs_.emplace_back(data, from);
    return *this;
  }
  // Returns the data's value at the end, for Job::Get.
  RunOptions& Output(const Data& data) {
    outputs_.emplace_back(data, std::nullopt);
    return *this;
  }
  // Writes the data's final value to `to` instead.
  template <typename T>
  RunOptions& Output(const Array<T>& data, const SharedArray<T>& to) {
    outputs_.emplace_back(data, to);
    return *this;
  }
  RunOptions& Deadline(std::chrono::duration<double> from_now) {
    deadline_ = from_now;
    return *this;
  }
  // Unless the job succeeds, all data that the daemon keeps stays as it was.
  RunOptions& Atomic() {
    atomic_ = true;
    return *this;
  }
  // Slowly verifies that each task keeps to the accesses that it declares.
  RunOptions& Check() {
    check_ = true;
    return *this;
  }
  // For lists and logs.
  RunOptions& Named(std::string name) {
    name_ = std::move(name);
    return *this;
  }

 private:
  friend struct Internals;
  std::vector<std::pair<std::string, Scalar>> parameters_;
  std::vector<std::pair<Data, Data>> bindings_;
  std::vector<std::pair<Data, std::string>> inputs_;
  std::vector<std::pair<Data, SharedBytes>> shared_inputs_;
  std::vector<std::pair<Data, std::optional<SharedBytes>>> outputs_;
  std::chrono::duration<double> deadline_{};
  bool atomic_ = false;
  bool check_ = false;
  std::string name_;
};

// What a task emitted.
struct Emitted {
  template <Element T>
  std::vector<T> Values() const {
    detail::CheckType(dtype, struct_bytes, TypeOf<T>());
    return detail::Elements<T>(bytes);
  }
  template <Element T>
  T Value() const {
    return detail::OnlyElement(Values<T>());
  }

  std::string name;  // Data::name(), and for a tile ".tile(0, 1)".
  DType dtype;
  uint32_t struct_bytes;
  Shape shape;
  std::string bytes;
};

struct JobStats {
  uint64_t tasks;
  uint64_t launches;
  uint64_t bytes_copied;  // Between places.
  bool tuning;            // Weft has yet to settle on the fastest plan for this job.
};

// A future. It is thread-safe, copies of it share the job, and the job goes on without them for as
// long as its client does.
class Job {
 public:
  // Throws if the job was refused, failed or was cancelled. So do all the methods below that wait.
  // Wait also throws, once, the error of an earlier job that nobody waited for and that would have
  // changed this one's data.
  void Wait() const;
  // Waits up to `timeout`, and returns whether the job has ended, in whatever way.
  bool WaitFor(std::chrono::duration<double> timeout) const;
  bool Ready() const { return WaitFor({}); }
  // Returns once the job has ended. The job may succeed before the cancellation reaches it.
  void Cancel() const;

  // Waits until the daemon has given the job its id, as used by Client::FindJob and `weft jobs`.
  uint64_t Id() const;

  // Waits for the next emitted value, in the order written. Returns nullopt once the job is done.
  std::optional<Emitted> Next() const;

  // These wait for the end.
  template <typename T>
  std::vector<T> Get(const Array<T>& output) const {
    return detail::Elements<T>(OutputBytes(output));
  }
  template <typename T>
  T Value(const Array<T>& output) const {
    return detail::OnlyElement(Get(output));
  }
  JobStats Stats() const;

  // What its kernels have printed since the last call.
  std::string TakePrinted() const;

 private:
  friend struct Internals;
  Job() = default;
  const std::string& OutputBytes(const Data& output) const;

  std::shared_ptr<detail::JobStream> stream_;
  std::shared_ptr<detail::JobState> state_;
};

}  // namespace weft::inline library
