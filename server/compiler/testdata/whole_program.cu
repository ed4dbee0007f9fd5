// A program with host code of many kinds around the kernel `k`, which writes 42.
#include <cublas_v2.h>
#include <cuda_runtime.h>
#include <helper_cuda.h>
#include <omp.h>
#include <stdio.h>
#include <sys/time.h>
#include <thrust/device_vector.h>

#include <iostream>
#include <string>
#include <unordered_map>
#include <vector>

#ifndef __linux__
#error This program needs Linux.
#endif

using namespace std;
using std::string;

#define HD __host__ __device__
#define CHECK(call)                                       \
  do {                                                    \
    if ((call) != cudaSuccess) throw std::string(#call); \
  } while (0)
#define DEFINE_LAUNCHER(type) \
  void launch_##type(type* x) { k<<<1, 1>>>(x); }
#define INSTANTIATE(type) template void show<type>(type)

#define IMPORT(name) Procedure name = lookup((const char*)#name)

IMPORT(draw);
struct timeval started, ended;
static FILE* log_file = nullptr;
const char* names[] = {"first", "second"};
const std::string title("a title");
float *a, *b;
enum Mode { kSlow, kFast = 20 };

typedef struct {
  int rows, columns;
} Shape;

extern "C" void report(Shape* shape);

struct Clock {
  virtual void tick();
};
void Clock::tick() { cout << "tick"; }

class Timer {
 public:
  Timer() : start_(omp_get_wtime()) {}
  ~Timer() { cout << omp_get_wtime() - start_ << endl; }

 private:
  double start_;
};

namespace geometry {

template <typename T>
struct Box {
  T width, height;

  HD Box(T side) : width{side}, height{side} {}
  explicit Box(const vector<T>& sides) : width{sides[0]}, height{sides[1]} {}
  HD T area() const;
  void print() const { cout << width << " by " << height; }
  string name() const;
  friend ostream& operator<<(ostream& out, const Box& box) { return out << box.name(); }
};

template <typename T>
HD T Box<T>::area() const {
  return width * height;
}

template <typename T>
string Box<T>::name() const {
  return to_string(width);
}

}  // namespace geometry

struct Options {
  int extra;
} options;

template <>
struct std::hash<Options> {
  size_t operator()(const Options& key) const { return key.extra; }
};

const int kTwo(2);

__global__ void k(int* a) {
  const Shape shape = {kTwo, 2};
  const Options more = {2};
  [[maybe_unused]] const int tick = 0;
  *a = geometry::Box<int>(4).area() + kFast + shape.rows * shape.columns + more.extra;
}

DEFINE_LAUNCHER(int)

template <typename T>
void show(T value) {
  static int calls = 0;
  cout << ++calls << value;
}
INSTANTIATE(int);

auto seconds(const timeval& time) -> double { return time.tv_sec; }

int main(int argc, char** argv) try {
  Timer timer;
  thrust::device_vector<int> x(1);
  launch_int(thrust::raw_pointer_cast(x.data()));
  CHECK(cudaDeviceSynchronize());
  return 0;
} catch (const string& error) {
  cerr << error;
}
