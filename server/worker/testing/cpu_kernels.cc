#include "server/worker/testing/kernels.cu"
