// The stencil in CUDASTF, on its graph back end, with the data already on the device and each task
// a kernel node of its own (`cuda_kernel`, which is cheaper than a captured `task`).

#include <cuda/experimental/stf.cuh>
#include <string_view>

#include "bench/peer.cuh"

namespace weft::bench {
namespace {

namespace stf = cuda::experimental::stf;

class Stencil {
 public:
  explicit Stencil(Shape shape)
      : shape_(shape), tasks_(shape.Tasks()), device_(shape), context_(device_.stream()) {
    for (int i = 0; i < shape.arrays(); ++i) {
      arrays_.push_back(
          context_.logical_data(device_.array(i), kElements, stf::data_place::device(0)));
    }
  }

  // CUDASTF at its fastest: it infers the graph once, and the program relaunches the executable.
  int TimeReplayed() {
    AddTasks();
    return Time([&] {
      if (const auto executable = context_.get_exec_graph()) {
        Check(cudaGraphLaunch(*executable, device_.stream()));
      } else {
        context_.submit();
      }
    });
  }

  // As it is usually used: each run lists its tasks, and CUDASTF updates a cached executable.
  int TimeResubmitted() {
    return Time([&] {
      AddTasks();
      context_.fence();
    });
  }

 private:
  void AddTasks() {
    for (const Task& task : tasks_) {
      context_.cuda_kernel(arrays_[task.left].read(), arrays_[task.middle].read(),
                           arrays_[task.right].read(), arrays_[task.out].write())
              ->*[](auto left, auto middle, auto right, auto out) {
                    return stf::cuda_kernel_desc(stencil, 1, kElements, 0, left.data_handle(),
                                                 middle.data_handle(), right.data_handle(),
                                                 out.data_handle());
                  };
    }
  }

  template <typename Submit>
  int Time(Submit submit) {
    const auto run = [&](int runs) {
      for (int i = 0; i < runs; ++i) submit();
      Check(cudaStreamSynchronize(device_.stream()));
    };
    const std::optional<double> time = Measure(shape_, run, [&] { return device_.Download(); });
    context_.finalize();
    Check(cudaStreamSynchronize(device_.stream()));
    return Report(time);
  }

  Shape shape_;
  std::vector<Task> tasks_;
  Device device_;
  stf::graph_ctx context_;
  std::vector<stf::logical_data<stf::slice<unsigned>>> arrays_;
};

}  // namespace
}  // namespace weft::bench

int main(int argc, char** argv) {
  const std::string_view mode = argc == 4 ? argv[1] : "";
  if (mode != "replay" && mode != "resubmit") {
    std::fprintf(stderr, "usage: stencil_stf replay|resubmit WIDTH STEPS\n");
    return 2;
  }
  weft::bench::Stencil problem({std::atoi(argv[2]), std::atoi(argv[3])});
  return mode == "replay" ? problem.TimeReplayed() : problem.TimeResubmitted();
}
