# The wheel is cross-compiled, so the first stage runs natively for either architecture.
FROM --platform=$BUILDPLATFORM python:3.12-slim AS build
ARG TARGETARCH
WORKDIR /source
COPY . .
RUN GPUPOOL_ARCH=$(echo "${TARGETARCH}" | sed 's/amd64/x86_64/; s/arm64/aarch64/') \
    pip wheel --no-deps --wheel-dir /wheels .

# A glibc image: the agent loads the node's NVML.
FROM python:3.12-slim-trixie
# stunnel carries the tunnel to remote cards. The sandbox tests this Debian release's.
RUN apt-get update && apt-get install -y --no-install-recommends stunnel4 && rm -r /var/lib/apt/lists/*
COPY --from=build /wheels /source/constraints.txt /wheels/
RUN pip install --no-cache-dir --constraint /wheels/constraints.txt /wheels/*.whl && rm -r /wheels
USER 65532:65532
ENTRYPOINT ["gpupool"]
