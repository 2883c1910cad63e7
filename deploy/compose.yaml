# Two servers, on a network that only this file's containers reach. From this folder:
#   docker build --file Dockerfile --tag emberps:0.2.0 ..
#   docker compose up --detach
#   docker compose --profile train up worker-0 worker-1
#   docker compose exec server-0 ps_ctl status
name: emberps

x-container: &container
  image: emberps:0.2.0
  pull_policy: never
  read_only: true
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]

x-environment: &environment
  EMBERPS_SERVERS: server-0:7164,server-1:7164

x-server: &server
  <<: *container
  restart: unless-stopped
  # A stop writes the whole cache back.
  stop_grace_period: 10m
  environment: *environment
  entrypoint:
    - ps_server
    - --data_dir=/var/lib/emberps/data
    - --checkpoint_dir=/srv/emberps
    - --listen=0.0.0.0:7164
    - --http=0.0.0.0:7165
    # Before you publish a port, put TLS and a token in its place: see docs/operations.md.
    - --insecure

x-worker: &worker
  <<: *container
  profiles: [train]
  depends_on: [server-0, server-1]
  command: [ps_train]

services:
  server-0:
    <<: *server
    command: [--shard=0/2]
    volumes: [data-0:/var/lib/emberps, checkpoints:/srv/emberps]
  server-1:
    <<: *server
    command: [--shard=1/2]
    volumes: [data-1:/var/lib/emberps, checkpoints:/srv/emberps]
  worker-0:
    <<: *worker
    environment: {<<: *environment, EMBERPS_RANK: 0, EMBERPS_WORLD_SIZE: 2}
  worker-1:
    <<: *worker
    environment: {<<: *environment, EMBERPS_RANK: 1, EMBERPS_WORLD_SIZE: 2}

networks:
  default: {internal: true}

volumes:
  data-0:
  data-1:
  checkpoints:
