// The stencil as a hand-built CUDA graph: a node a task, instantiated once and replayed.

#include <set>

#include "bench/peer.cuh"

namespace weft::bench {
namespace {

cudaGraphExec_t Instantiate(Shape shape, const Device& device) {
  cudaGraph_t graph;
  Check(cudaGraphCreate(&graph, 0));
  std::vector<cudaGraphNode_t> writers(shape.arrays());
  for (const Task& task : shape.Tasks()) {
    // The inputs' writers are also the last readers of the output, so these edges are all it needs.
    std::set<cudaGraphNode_t> distinct = {writers[task.left], writers[task.middle],
                                          writers[task.right]};
    distinct.erase(nullptr);
    const std::vector<cudaGraphNode_t> after(distinct.begin(), distinct.end());

    unsigned* arrays[] = {device.array(task.left), device.array(task.middle),
                          device.array(task.right), device.array(task.out)};
    void* arguments[] = {&arrays[0], &arrays[1], &arrays[2], &arrays[3]};
    cudaKernelNodeParams node{};
    node.func = reinterpret_cast<void*>(stencil);
    node.gridDim = dim3(1);
    node.blockDim = dim3(kElements);
    node.kernelParams = arguments;
    Check(cudaGraphAddKernelNode(&writers[task.out], graph, after.data(), after.size(), &node));
  }
  cudaGraphExec_t executable;
  Check(cudaGraphInstantiate(&executable, graph));
  Check(cudaGraphDestroy(graph));
  return executable;
}

int Time(Shape shape) {
  const Device device(shape);
  const cudaGraphExec_t graph = Instantiate(shape, device);
  const auto run = [&](int runs) {
    for (int i = 0; i < runs; ++i) Check(cudaGraphLaunch(graph, device.stream()));
    Check(cudaStreamSynchronize(device.stream()));
  };
  const std::optional<double> time = Measure(shape, run, [&] { return device.Download(); });
  Check(cudaGraphExecDestroy(graph));
  return Report(time);
}

}  // namespace
}  // namespace weft::bench

int main(int argc, char** argv) {
  if (argc != 3) {
    std::fprintf(stderr, "usage: stencil_graph WIDTH STEPS\n");
    return 2;
  }
  return weft::bench::Time({std::atoi(argv[1]), std::atoi(argv[2])});
}
