# From the repository's root: docker build -f deploy/Dockerfile -t patchfeed .
ARG BASE=debian:12-slim

FROM ${BASE} AS build
WORKDIR /src
COPY tools/packages.txt tools/setup.sh tools/
RUN bash -ec 'source tools/setup.sh; install_packages build deb'
COPY . .
RUN cmake --preset release -DPATCHFEED_TESTS=OFF \
 && cmake --build build --target deb

FROM ${BASE}
# A fixed number, which Kubernetes needs to know that the user is not root, and trainers to join the socket's group.
RUN groupadd --gid 10001 patchfeed \
 && useradd --uid 10001 --gid 10001 --no-create-home --home-dir /nonexistent --shell /usr/sbin/nologin patchfeed \
 && install -d -o patchfeed -g patchfeed -m 0750 /run/patchfeed \
 && install -d -o patchfeed -g patchfeed -m 0700 /var/cache/patchfeed
RUN --mount=type=bind,from=build,source=/src/build,target=/mnt \
    apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends /mnt/patchfeed_*.deb \
 && rm -rf /var/lib/apt/lists/*
ENV PATCHFEED_ROOT=data=/data \
    PATCHFEED_LISTEN=unix:/run/patchfeed/feed.sock \
    PATCHFEED_SOCKET_GROUP=10001 \
    PATCHFEED_CACHE_DIR=/var/cache/patchfeed
USER 10001:10001
EXPOSE 7070 9464
HEALTHCHECK --interval=10s --timeout=5s --start-period=10s CMD ["patchfeedd", "--probe"]
ENTRYPOINT ["patchfeedd"]
