# A daemon, and a trainer under another user that streams from it through shared memory.
#   DATA=/srv/data SPEC=/srv/job.yaml docker compose -f deploy/compose.yaml run --rm trainer
# The spec names its files as root://data/...
name: patchfeed

x-confined: &confined
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  daemon:
    <<: *confined
    image: patchfeed
    pull_policy: never
    build: {context: .., dockerfile: deploy/Dockerfile}
    restart: unless-stopped
    environment:
      PATCHFEED_MEMORY: ${MEMORY:-1GiB}
      PATCHFEED_METRICS: 0.0.0.0:9464
      # What does not fit the cache must go to a disk, not to memory.
      TMPDIR: /var/cache/patchfeed
    ports: ["127.0.0.1:9464:9464"]
    volumes:
      - type: bind
        source: ${DATA:?set DATA to the absolute path of the data}
        target: /data
        read_only: true
      - sockets:/run/patchfeed
      - cache:/var/cache/patchfeed

  # Put your own image and command here, and keep group_add, PATCHFEED_ADDRESS and the sockets.
  trainer:
    <<: *confined
    image: patchfeed
    pull_policy: never
    entrypoint: [patchfeed, bench, /job.yaml]
    healthcheck: {disable: true}
    user: "1000:1000"
    group_add: ["10001"]
    environment:
      PATCHFEED_ADDRESS: unix:/run/patchfeed/feed.sock
    volumes:
      - type: bind
        source: ${SPEC:?set SPEC to the absolute path of a spec}
        target: /job.yaml
        read_only: true
      - sockets:/run/patchfeed:ro
    depends_on:
      daemon: {condition: service_healthy}

volumes:
  sockets:
  cache:
