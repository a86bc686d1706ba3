# One image for both: it uses the GPU under `docker run --gpus all`, and the CPU without.
# The CUDA libraries come as wheels and the driver comes from the host, so no CUDA base image is needed.
FROM python:3.12-slim

# cuda12 runs on any driver from 525 on. Give cuda13 for CUDA 13, or nothing but `all` for a CPU-only image.
ARG EXTRAS=all,cuda12

ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    PIP_DISABLE_PIP_VERSION_CHECK=1 \
    PIP_ROOT_USER_ACTION=ignore

# rasterio's wheel needs libexpat, which the slim image lacks. Debian drops old versions, so none is pinned.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends libexpat1 \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /opt/gpukern
COPY pyproject.toml README.md ./
COPY gpukern gpukern
COPY kernels_cuda kernels_cuda
# This installs the folder, which has no version to pin.
# hadolint ignore=DL3013
RUN python -m pip install --no-cache-dir ".[${EXTRAS}]"

# Compiled kernels are cached under HOME, which any --user can write.
ENV HOME=/tmp
WORKDIR /data
ENTRYPOINT ["gpukern"]
CMD ["demo"]
