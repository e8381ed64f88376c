# ULPWATCH_TOKEN=... docker compose up --build
# Dask runs any code that it is sent, so only the server joins its network or publishes a port.
x-image: &image
  image: ulpwatch:local
  pull_policy: build
  build: .
  init: true
  restart: unless-stopped

x-worker: &worker
  <<: *image
  command: dask worker tcp://scheduler:8786 --nthreads 2 --no-dashboard
  networks: [cluster]
  depends_on: [scheduler]
  healthcheck: {disable: true}

services:
  server:
    <<: *image
    environment:
      ULPWATCH_TOKEN: ${ULPWATCH_TOKEN:?Set it to a secret, such as the output of ulpwatch token}
      ULPWATCH_READ_TOKEN: ${ULPWATCH_READ_TOKEN:-}
      ULPWATCH_SCHEDULER: tcp://scheduler:8786
    ports: ["127.0.0.1:8000:8000"]
    volumes: ["store:/data"]
    networks: [default, cluster]
    depends_on: [scheduler]
    stop_grace_period: 30s

  scheduler:
    <<: *image
    command: dask scheduler --no-dashboard
    networks: [cluster]
    healthcheck: {disable: true}

  worker:
    <<: *worker
    scale: 2

  # With --profile gpu. The resource is the number of steps that share the card.
  gpu-worker:
    <<: *worker
    command: dask worker tcp://scheduler:8786 --nthreads 2 --no-dashboard --resources GPU=2
    profiles: [gpu]
    gpus: all

networks:
  cluster:
    internal: true

volumes:
  store:
