#include "tests/random/launch_kinds.h"

#include <algorithm>
#include <set>

#include "absl/strings/str_cat.h"
#include "tests/random/vocabulary.h"

namespace weft::test {
namespace {

using TaskList = google::protobuf::RepeatedPtrField<v1::Task>;

constexpr char kCapture[] = R"(
#include <weft/capture.h>

extern "C" const char* captured_blend(const WeftCapture* capture) {
  const auto data = [&](int at) { return (unsigned*)capture->arguments[at].data; };
  const auto number = [&](int at) { return *(const long long*)capture->arguments[at].value; };
  blend<<<dim3(number(5), number(6), number(7)), dim3(number(8), number(9)), 0, capture->stream>>>(
      data(0), number(1), data(2), number(3), number(4));
  return nullptr;
}
)";

v1::Capture AsCapture(v1::Kernel kernel) {
  v1::Capture capture;
  capture.set_function("captured_blend");
  *capture.mutable_arguments() = kernel.arguments();
  kernel.mutable_grid()->Resize(3, 1);
  kernel.mutable_block()->Resize(2, 1);
  for (const auto* extents : {&kernel.grid(), &kernel.block()}) {
    for (const int64_t extent : *extents) {
      v1::Argument::Value& value = *capture.add_arguments()->mutable_value();
      value.set_dtype(v1::I64);
      value.mutable_value()->set_integer(extent);
    }
  }
  return capture;
}

class Varier {
 public:
  Varier(Dice& dice, const std::string& library) : dice_(dice), library_(library) {}

  void Visit(v1::Graph& graph) {
    for (const auto& [path, place] : graph.path_places()) places_.insert(place);
    Visit(graph, *graph.mutable_tasks());
  }

  bool CanLaunchFromDevice() const {
    return straight_ && places_.size() <= 1 && !places_.contains("host");
  }

 private:
  void Visit(v1::Graph& graph, TaskList& tasks) {
    for (v1::Task& task : tasks) {
      if (!task.place().empty()) places_.insert(task.place());
      if (task.has_repeat() || task.has_while_loop() || task.has_branch() || task.has_emit() ||
          task.has_signal()) {
        straight_ = false;
      }
      if (task.has_graph()) Visit(*task.mutable_graph()->mutable_graph());
      if (task.has_repeat()) Visit(graph, *task.mutable_repeat()->mutable_tasks());
      if (task.has_while_loop()) Visit(graph, *task.mutable_while_loop()->mutable_tasks());
      if (task.has_branch()) {
        Visit(graph, *task.mutable_branch()->mutable_tasks());
        Visit(graph, *task.mutable_branch()->mutable_else_tasks());
      }
      if (task.has_kernel() && task.kernel().grid(0) > 0 && task.place().starts_with("device") &&
          !library_.empty()) {
        VaryKernel(graph, task);
      }
    }
  }

  void VaryKernel(v1::Graph& graph, v1::Task& task) {
    if (task.kernel().name() == "blend" && dice_.OneIn(2)) {
      const v1::Capture capture = AsCapture(task.kernel());
      *task.mutable_capture() = capture;
      if (std::ranges::none_of(graph.modules(), &v1::Module::has_library))
        graph.add_modules()->set_library(library_);
    } else if (!task.kernel().cooperative() && dice_.OneIn(8)) {
      task.mutable_kernel()->add_cluster(task.kernel().grid(0));
    }
  }

  Dice& dice_;
  const std::string& library_;
  std::set<std::string> places_;
  bool straight_ = true;
};

}  // namespace

std::string CaptureSource() { return absl::StrCat(kKernels, kCapture); }

void VaryLaunches(Dice& dice, const std::string& capture_library, v1::Graph& graph) {
  Varier varier(dice, capture_library);
  varier.Visit(graph);
  graph.set_device_launch(varier.CanLaunchFromDevice() && dice.OneIn(2));
}

}  // namespace weft::test
