# From the project's root: docker build --file deploy/Dockerfile --tag emberps:0.2.0 .
FROM debian:12-slim AS build
WORKDIR /src
# The packages are a layer of their own, which a change to the source leaves in the cache.
COPY scripts/install_packages.sh scripts/packages.txt scripts/
RUN scripts/install_packages.sh build package
COPY . .
RUN scripts/build.sh ps_server ps_ctl ps_train ps_bench emberps_worker_shared \
    && cpack --config build/CPackConfig.cmake -B /dist

FROM debian:12-slim
RUN --mount=from=build,source=/dist,target=/dist \
    useradd --uid 7164 --user-group --no-create-home --shell /usr/sbin/nologin emberps \
    && apt-get update \
    && apt-get install --yes --no-install-recommends /dist/emberps_*.deb \
    && rm -rf /var/lib/apt/lists/* \
    && install --directory --owner emberps --group emberps /var/lib/emberps /srv/emberps
USER 7164:7164
EXPOSE 7164 7165
CMD ["ps_server", "--help"]
