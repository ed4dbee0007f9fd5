# From the repository's root:
#   ./dev package
#   docker build -f deploy/Dockerfile -t weft dist
#   docker run --gpus all --restart on-failure --stop-timeout 600 --volume weft:/var/lib/weft \
#     --volume weft-socket:/run/weft weft --drain-seconds 30

# It has NVRTC and the math libraries. The driver comes from the NVIDIA container runtime.
FROM nvidia/cuda:13.0.1-runtime-ubuntu24.04

# Kernels include CUDA's headers, and the CPU back end and `place: host` need a C++ compiler.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ cuda-cudart-dev-13-0 cuda-cccl-13-0 cuda-crt-13-0 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --system --uid 7411 --user-group weft \
    && install -d -o weft -g weft -m 700 /var/lib/weft \
    && install -d -o weft -g weft /run/weft

ADD weft-linux-x86_64.tar.gz /opt/
ENV PATH=/opt/weft/bin:$PATH

USER 7411
VOLUME /var/lib/weft
# Arguments override these. Without a GPU it fails, unless it is given --devices cpu.
# Docker kills a container 10 s after SIGTERM, and an image can't ask for longer. So by default none
# of that time goes to draining, and all of it to suspending jobs and saving data.
ENTRYPOINT ["weftd", "--devices", "cuda", "--drain-seconds", "0", \
            "--listen", "unix:/run/weft/weft.sock", "--state-dir", "/var/lib/weft"]
