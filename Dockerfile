# Any glibc image with Python 3.10 or newer and its venv module, libstdc++6, sh, ldd and timeout.
# NVIDIA's library does not load on musl.
ARG BASE_IMAGE=python:3.12-slim

FROM ${BASE_IMAGE} AS build
WORKDIR /source
COPY pyproject.toml README.md ./
COPY exporter exporter
RUN python3 -m venv /opt/stepwatch \
    && /opt/stepwatch/bin/pip install --no-cache-dir '.[kubernetes]' \
    && /opt/stepwatch/bin/pip uninstall --yes pip setuptools \
    && rm -rf /opt/stepwatch/lib/python*/site-packages/numpy/tests \
        /opt/stepwatch/lib/python*/site-packages/numpy/*/tests

FROM ${BASE_IMAGE}
COPY --from=build /opt/stepwatch /opt/stepwatch
RUN /opt/stepwatch/bin/python -c 'import grpc, numpy' && install -d -o 65532 -g 65532 /run/stepwatch
# NVIDIA's container runtime reads these, and adds every GPU and the NVML library, without CUDA.
ENV NVIDIA_VISIBLE_DEVICES=all \
    NVIDIA_DRIVER_CAPABILITIES=utility \
    PATH=/opt/stepwatch/bin:$PATH
USER 65532:65532
# The one place that the daemon writes to, so that the root can be read-only.
VOLUME /run/stepwatch
EXPOSE 10173
ENTRYPOINT ["stepwatch"]
CMD ["serve", "--web.listen-address", ":10173"]
