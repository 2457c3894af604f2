# See docs/how-to/deploying.md. The passwords come from .env and are put in URLs, so use only letters and digits.
name: handrail

x-handrail: &handrail
  build: .
  init: true
  restart: unless-stopped
  volumes:
    - ${APP_FOLDER:-./examples}:/app:ro
  env_file:
    - path: app.env # your models' keys
      required: false
  environment: &environment
    HANDRAIL_APP: ${HANDRAIL_APP:-cluster_app:app}
    HANDRAIL_DATABASE_URL: postgresql://postgres:${POSTGRES_PASSWORD:?set it in .env}@postgres:5432/postgres
    HANDRAIL_BROKER_URL: redis://:${REDIS_PASSWORD:?set it in .env}@redis:6379/0
    HANDRAIL_PUBLIC_URL: ${HANDRAIL_PUBLIC_URL:-http://127.0.0.1:8000}
  depends_on:
    migration: {condition: service_completed_successfully}
    redis: {condition: service_healthy}

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # The check uses TCP, on which the image's temporary initialization server does not listen.
      test: [CMD, pg_isready, --host, 127.0.0.1, --port, "5432", --username, postgres]
      interval: 2s
      retries: 30

  redis:
    image: redis:7
    restart: unless-stopped
    # Redis carries only wake-up messages, so it needs no persistence.
    command: [redis-server, --port, "6379", --save, "", --requirepass, "${REDIS_PASSWORD:?set it in .env}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?set it in .env}
    healthcheck:
      test: [CMD-SHELL, redis-cli -p 6379 ping | grep PONG]
      interval: 2s
      retries: 30

  migration:
    <<: *handrail
    restart: "no"
    command: [handrail, db, upgrade]
    depends_on:
      postgres: {condition: service_healthy}

  server:
    <<: *handrail
    command: [handrail, serve, --host, 0.0.0.0, --port, "8000"]
    ports: ["127.0.0.1:8000:8000"]
    stop_grace_period: 15s
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/readyz')"]
      interval: 10s
      start_period: 30s

  worker:
    <<: *handrail
    command: [handrail, worker, --grace, 30s]
    stop_grace_period: 45s
    deploy:
      replicas: 2
    healthcheck:
      test: [CMD, handrail, doctor, --probe]
      interval: 30s
      start_period: 30s

  flower:
    <<: *handrail
    command: [handrail, flower, --host, 0.0.0.0, --port, "5555"]
    environment:
      <<: *environment
      HANDRAIL_FLOWER_PASSWORD: ${HANDRAIL_FLOWER_PASSWORD:?set it in .env}
    ports: ["127.0.0.1:5555:5555"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:5555/healthcheck')"]
      interval: 10s
      start_period: 30s

volumes:
  postgres:
