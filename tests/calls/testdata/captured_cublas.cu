#include <cublas_v2.h>
#include <weft/capture.h>

static cublasHandle_t blas;

const char* weft_set_up() { return cublasCreate(&blas) ? "cublasCreate failed" : nullptr; }

extern "C" const char* dot(const WeftCapture* capture) {
  const WeftArgument* a = capture->arguments;
  const size_t bytes = 1 << 20;
  cublasSetStream(blas, capture->stream);
  cublasSetWorkspace(blas, capture->scratch(capture, bytes), bytes);
  cublasSetPointerMode(blas, CUBLAS_POINTER_MODE_DEVICE);
  const cublasStatus_t status =
      cublasDdot(blas, a[0].count, (double*)a[0].data, 1, (double*)a[1].data, 1, (double*)a[2].data);
  return status ? cublasGetStatusString(status) : nullptr;
}
