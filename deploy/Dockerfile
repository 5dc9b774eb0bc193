# From the repository's root:
#   docker build -f deploy/Dockerfile -t probe:0.1.0 .
#   docker build -f deploy/Dockerfile -t probe:0.1.0-cuda --build-arg DEVICE=cuda .
# torch's CUDA build brings its own libraries, so both kinds start from plain Debian.

FROM debian:12-slim AS wheel
ARG SOURCE=/src
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates
COPY --from=mambaorg/micromamba:2 /bin/micromamba /usr/local/bin/micromamba
COPY . $SOURCE
RUN --mount=type=cache,target=/root/.cache/probe "$SOURCE/dev" wheel /dist

FROM debian:12-slim AS fitted
RUN apt-get update && apt-get install --yes --no-install-recommends \
    ca-certificates g++ python3-dev python3-venv
# "cpu", or "cuda" for PyPI's build.
ARG DEVICE=cpu
# Best the release that your jobs train with.
ARG TORCH=2.14.1
RUN --mount=type=cache,target=/root/.cache/pip \
    case $DEVICE in \
      cpu) index=--index-url=https://download.pytorch.org/whl/cpu ;; \
      cuda) index= ;; \
      *) echo "DEVICE must be cpu or cuda, not $DEVICE" >&2 && exit 1 ;; \
    esac \
    && python3 -m venv /opt/probe && /opt/probe/bin/pip install $index "torch==$TORCH" numpy
COPY --from=wheel /dist /dist
RUN /opt/probe/bin/pip install /dist/probe-*.whl && /opt/probe/bin/probe-fit

FROM debian:12-slim
RUN apt-get update && apt-get install --yes --no-install-recommends python3 \
    && rm -r /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --home-dir /tmp probe \
    && install --directory --owner probe --group probe /data
COPY --from=fitted /opt/probe /opt/probe
ENV PATH=/opt/probe/bin:/usr/local/bin:/usr/bin:/bin
USER 10001:10001
EXPOSE 59208
CMD ["probe-server", "--data=/data/store", "--host=0.0.0.0", "--tls-path=/etc/probe/tls"]
