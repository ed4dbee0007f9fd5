// `weft doctor`. It tries each thing with a small job, so it judges the daemon's machine, and sees
// what the sandbox sees.
#include <dlfcn.h>

#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "client/cli/commands.h"
#include "client/cli/progress.h"

namespace weft::client {
namespace {

enum class Verdict : uint8_t { kOk, kWarning, kFailed };
constexpr std::string_view kVerdictNames[] = {"ok", "warning", "failed"};

enum class Devices : uint8_t { kAny, kCpu, kGpu };

// Each job leaves 4 in its f32 output r.
struct Trial {
  std::string_view check;
  std::string_view subject;
  Verdict if_it_fails;
  Devices devices;  // The trial runs only on a daemon with such devices.
  std::string_view job;
};

constexpr std::string_view kSquare = R"(
data: {r: {dtype: f32, fill: 2}}
tasks: [{for_each: "r *= r;", update: [r]}])";

constexpr Trial kTrials[] = {
    {"compiler", "the host compiler", Verdict::kFailed, Devices::kCpu, kSquare},
    // With a GPU, only host tasks need the host compiler.
    {"compiler", "the host compiler", Verdict::kWarning, Devices::kGpu, R"(
data: {r: {dtype: f32, fill: 2}}
tasks: [{for_each: "r *= r;", update: [r], place: host}])"},
    {"compiler", "NVRTC", Verdict::kFailed, Devices::kGpu, kSquare},
    {"compiler", "nvcc", Verdict::kWarning, Devices::kGpu, R"(
modules: [{source: "__global__ void square(float* r) { *r *= *r; }", compiler: nvcc}]
data: {r: {dtype: f32, fill: 2}}
tasks: [{kernel: square, grid: 1, block: 1, args: [{update: r}]}])"},
    {"libraries", "gemm", Verdict::kWarning, Devices::kAny, R"(
data: {a: {dtype: f32, values: [[2]]}, r: {like: a}}
tasks: [{call: gemm, args: {a: a, b: a, c: r}}])"},
    {"libraries", "potrf", Verdict::kWarning, Devices::kAny, R"(
data: {r: {dtype: f32, values: [[16]]}}
tasks: [{call: potrf, args: {a: r}}])"},
    {"libraries", "fft", Verdict::kWarning, Devices::kAny, R"(
data: {x: {dtype: c64, values: [2, 2]}, r: {like: x}}
tasks: [{call: fft, args: {x: x, y: r}}])"},
    {"libraries", "spmv", Verdict::kWarning, Devices::kAny, R"(
data:
  a: {bundle: {row_start: {dtype: i32, values: [0, 1]}, column: {dtype: i32, values: [0]},
               value: {dtype: f32, values: [2]}}}
  x: {dtype: f32, values: [2]}
  r: {like: x}
tasks: [{call: spmv, args: {a: a, x: x, y: r}}])"},
};

struct Finding {
  Verdict verdict;
  std::string text;  // This is printed after the trial's subject.
};

Finding Try(const Client& daemon, const Trial& trial) {
  const Progress progress(absl::StrCat("trying ", trial.subject));
  try {
    const JobResult job =
        daemon.Run(JobFile::Parse(absl::StrCat(trial.job, "\noutputs: [r]"), "doctor"),
                   {.deadline = std::chrono::minutes(1)});
    Value r = job.Output("r");
    r.layout.dtype = DType::kF32;  // The first half of a c64 is its real part.
    if (r.As<float>().at(0) == 4) return {Verdict::kOk, " works"};
    return {trial.if_it_fails, ": its answer is wrong"};
  } catch (const Error& error) {
    // The config forbids it on purpose, so there is nothing to mend.
    if (error.code == Error::Code::kPermissionDenied && trial.if_it_fails != Verdict::kFailed) {
      return {Verdict::kOk, " was not tried, as this tenant may not run native code"};
    }
    return {trial.if_it_fails, absl::StrCat(": ", error.what())};
  }
}

// Why a daemon on this machine would find no GPU.
std::string DiagnoseDriver() {
  constexpr int kOldestCuda = 13000;
  void* driver = dlopen("libcuda.so.1", RTLD_LAZY);
  if (driver == nullptr) {
    return "this machine has no NVIDIA driver (libcuda.so.1)\n  to use a GPU, install driver 580 "
           "or later; in a container, pass the GPU in";
  }
  const auto init = reinterpret_cast<int (*)(unsigned)>(dlsym(driver, "cuInit"));
  const auto get_version = reinterpret_cast<int (*)(int*)>(dlsym(driver, "cuDriverGetVersion"));
  int version = 0;
  if (init == nullptr || get_version == nullptr || get_version(&version) != 0 ||
      version < kOldestCuda) {
    return "this machine's NVIDIA driver is too old for CUDA 13\n  install driver 580 or later";
  }
  if (const int result = init(0); result != 0) {
    return absl::StrCat("this machine's NVIDIA driver gives no GPU (cuInit: error ", result,
                        ")\n  see nvidia-smi, CUDA_VISIBLE_DEVICES and the modes of /dev/nvidia*");
  }
  return "this machine has a GPU\n  to use it, start weftd without --devices cpu";
}

class Examination {
 public:
  explicit Examination(Context& context) : context_(context) {}

  ExitCode Run() {
    const std::optional<std::string> address = context_.Address();
    DaemonStatus status;
    try {
      status = context_.Connect().Status();
    } catch (const Error& error) {
      Say(address ? "socket" : "daemon", Verdict::kFailed, error.what());
      return context_.Fail(address ? kNoDaemon : kFailed,
                           address ? "nothing more can be tried there\n  to examine this machine "
                                     "alone: weft doctor --local"
                                   : "no daemon can start here");
    }
    Say("socket", Verdict::kOk,
        absl::StrCat("weftd ", status.version, address ? " at " + *address : ", a private one,",
                     " knows you as ", status.tenant));
    const bool gpu = SayDevices(status);
    if (status.sandbox_fault.empty()) {
      Say("sandbox", Verdict::kOk, "workers and compilers are confined");
    } else {
      Say("sandbox", Verdict::kWarning, "only one tenant can be served: " + status.sandbox_fault);
    }
    for (const Trial& trial : kTrials) {
      if (trial.devices == (gpu ? Devices::kCpu : Devices::kGpu)) continue;
      const Finding finding = Try(context_.Connect(), trial);
      if (context_.cancelled()) return context_.Fail(kFailed, "cancelled");
      Say(trial.check, finding.verdict, absl::StrCat(trial.subject, finding.text));
    }
    if (failures_ == 0) return kDone;
    return context_.Fail(kFailed, absl::StrCat(failures_, " of the checks failed"));
  }

 private:
  // Prints the daemon's devices, and returns whether they are GPUs.
  bool SayDevices(const DaemonStatus& status) {
    bool gpu = false;
    for (const DaemonStatus::Device& device : status.devices) {
      if (device.backend != "cuda") continue;
      gpu = true;
      const bool well = device.fault.empty();
      Say("driver", well ? Verdict::kOk : Verdict::kFailed,
          absl::StrCat(device.place, " is ", device.name,
                       well ? "" : ", and is unusable: ", device.fault));
    }
    if (!gpu) Say("driver", Verdict::kWarning, "jobs run on the CPU; " + DiagnoseDriver());
    return gpu;
  }

  void Say(std::string_view check, Verdict verdict, std::string_view text) {
    failures_ += verdict == Verdict::kFailed;
    const std::string_view name = kVerdictNames[std::to_underlying(verdict)];
    Context::Print(
        context_.json()
            ? absl::StrFormat(R"({"check": "%s", "result": "%s", "text": %s})", check, name,
                              JsonString(text))
            : absl::StrFormat("%-8s %-10s %s", name, check,
                              absl::StrReplaceAll(text, {{"\n", "\n" + std::string(20, ' ')}})));
  }

  Context& context_;
  int failures_ = 0;
};

}  // namespace

ExitCode Doctor(Context& context) { return Examination(context).Run(); }

}  // namespace weft::client
