# See docs/operation.md. POSTGRES_PASSWORD goes into a URL, so use letters and digits.
x-portal: &portal
  build: .
  init: true
  restart: unless-stopped
  stop_grace_period: 30s
  volumes: ["home:/var/lib/etlportal"]
  environment:
    DATABASE_URL: postgresql://etlportal:${POSTGRES_PASSWORD:?Choose a password}@database/etlportal
    REDIS_URL: redis://redis
    EMAIL_URL: ${EMAIL_URL:-}
    ETLPORTAL_MAIL_FROM: ${ETLPORTAL_MAIL_FROM:-}
    ETLPORTAL_METRICS_TOKEN: ${ETLPORTAL_METRICS_TOKEN:-}
    ETLPORTAL_PUBLIC_URL: ${ETLPORTAL_PUBLIC_URL:-}
  depends_on:
    migrate: {condition: service_completed_successfully}
    redis: {condition: service_started}

services:
  web:
    <<: *portal
    command: etlportal web --host 0.0.0.0
    ports: ["127.0.0.1:8000:8000"]
  worker:
    <<: *portal
    command: etlportal worker
  beat:
    <<: *portal
    command: etlportal beat
  migrate:
    <<: *portal
    command: etlportal migrate
    restart: "no"
    depends_on:
      database: {condition: service_healthy}
  database:
    image: postgres:17
    restart: unless-stopped
    volumes: ["database:/var/lib/postgresql/data"]
    environment:
      POSTGRES_USER: etlportal
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Choose a password}
    healthcheck:
      test: pg_isready --host 127.0.0.1 --username etlportal
      interval: 2s
      retries: 30
  redis:
    image: redis:7
    restart: unless-stopped
    command: ["redis-server", "--save", ""]

volumes:
  home:
  database:
