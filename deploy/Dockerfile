# From the repository's root: docker build --file deploy/Dockerfile --tag chartwise:0.1.0 .
# Any Debian base with Python 3.11 or later will do.
ARG BASE=python:3.11-slim-bookworm

FROM ${BASE} AS build
RUN python3 -m venv /opt/uv \
    && /opt/uv/bin/pip install --no-cache-dir uv==0.14.0 \
    && python3 -m venv --without-pip /opt/chartwise
WORKDIR /source
COPY . .
# Bytecode must stay valid if a builder resets the files' times.
ENV PYC_INVALIDATION_MODE=UNCHECKED_HASH
# The lock also lists the development tools, so it pins versions here and does not choose packages.
RUN /opt/uv/bin/uv pip install --no-cache --compile-bytecode --python /opt/chartwise/bin/python \
    --constraint requirements.lock ".[all]" \
    && /opt/chartwise/bin/chartwise compile --bake /opt/chartwise/kernels

FROM ${BASE}
# LightGBM needs libgomp. tini passes signals on, and reaps what a killed fit leaves behind.
# Debian keeps only the latest version of a package, so a pinned one would break the build.
# The official images ship the standard library without bytecode, which a read-only root would
# compile again at every start.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends libgomp1 tini \
    && rm -rf /var/lib/apt/lists/* \
    && python3 -m compileall -q -f --invalidation-mode unchecked-hash \
        -x '/(test|tests|site-packages)/' \
        "$(python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')" \
    && groupadd --gid 10001 chartwise \
    && useradd --no-log-init --uid 10001 --gid 10001 --home-dir /tmp --no-create-home chartwise \
    && install --directory --owner 10001 --group 10001 --mode 700 /data
COPY --from=build /opt/chartwise /opt/chartwise
ENV PATH=/opt/chartwise/bin:$PATH \
    HOME=/tmp \
    CHARTWISE_BAKED_KERNELS=/opt/chartwise/kernels \
    CHARTWISE_DATA_DIR=/data \
    CHARTWISE_HOST=0.0.0.0
USER 10001:10001
VOLUME /data
EXPOSE 8000
ENTRYPOINT ["tini", "--", "chartwise"]
CMD ["serve"]
