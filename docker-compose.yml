# Goalward on a real Temporal server and PostgreSQL. docs/deploy.md explains it.
name: goalward

x-app: &app
  build: .
  restart: unless-stopped
  depends_on:
    namespace: {condition: service_completed_successfully}

x-app-settings: &app-settings
  TEMPORAL_ADDRESS: temporal:7233
  TEMPORAL_NAMESPACE: default
  GOALWARD_DATABASE_URL: postgresql://goalward:${POSTGRES_PASSWORD:-goalward}@postgres/goalward
  GOALWARD_DATABASE_CONNECTIONS: ${GOALWARD_DATABASE_CONNECTIONS:-10}
  GOALWARD_TEMPORAL_UI_URL: http://localhost:8233
  GOALWARD_CODEC: ${GOALWARD_CODEC:-}

x-patience: &patience
  interval: 5s
  timeout: 5s
  retries: 30

services:
  postgres:
    image: postgres:16
    # Temporal's four services take up to 60 connections, and each worker, cockpit or command up to 10.
    command: [postgres, -c, max_connections=200]
    restart: unless-stopped
    environment:
      POSTGRES_USER: goalward
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-goalward}
    configs:
      - {source: databases, target: /docker-entrypoint-initdb.d/databases.sql}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      <<: *patience
      # Over TCP: while it runs its first scripts, it already answers on its socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, goalward]

  schema:
    image: temporalio/admin-tools:1.31.0
    depends_on:
      postgres: {condition: service_healthy}
    environment:
      SQL_PASSWORD: ${POSTGRES_PASSWORD:-goalward}
    entrypoint: [/bin/sh, -euc]
    command:
      - |
        migrate() {
          tool="temporal-sql-tool --plugin postgres12 --ep postgres -p 5432 -u goalward --db $$1"
          $$tool setup-schema -v 0.0
          $$tool update-schema -d "/etc/temporal/schema/postgresql/v12/$$2/versioned"
        }
        migrate temporal temporal
        migrate temporal_visibility visibility

  temporal:
    image: temporalio/server:1.31.0
    restart: unless-stopped
    depends_on:
      schema: {condition: service_completed_successfully}
    environment:
      DB: postgres12
      DB_PORT: "5432"
      POSTGRES_SEEDS: postgres
      POSTGRES_USER: goalward
      POSTGRES_PWD: ${POSTGRES_PASSWORD:-goalward}
      SQL_MAX_CONNS: "10"
      SQL_MAX_IDLE_CONNS: "10"
      SQL_VIS_MAX_CONNS: "5"
      SQL_VIS_MAX_IDLE_CONNS: "5"
      BIND_ON_IP: 0.0.0.0
      DYNAMIC_CONFIG_FILE_PATH: /etc/temporal/tuning.yaml
    configs:
      - {source: tuning, target: /etc/temporal/tuning.yaml}
    ports:
      - 127.0.0.1:7233:7233
    healthcheck:
      <<: *patience
      test: [CMD, nc, -z, 127.0.0.1, "7233"]

  namespace:
    image: temporalio/admin-tools:1.31.0
    depends_on:
      temporal: {condition: service_healthy}
    environment:
      TEMPORAL_ADDRESS: temporal:7233
    entrypoint: [/bin/sh, -euc]
    command:
      # The port opens before the server is ready.
      - |
        for try in $$(seq 60); do
          temporal operator namespace describe --namespace "$${NAMESPACE:=default}" && exit 0
          temporal operator namespace create --namespace "$$NAMESPACE" --retention 720h || true
          sleep 1
        done
        exit 1

  temporal-ui:
    image: temporalio/ui:2.49.1
    restart: unless-stopped
    depends_on:
      temporal: {condition: service_healthy}
    environment:
      TEMPORAL_ADDRESS: temporal:7233
      TEMPORAL_NOTIFY_ON_NEW_VERSION: "false"
    ports:
      - 127.0.0.1:8233:8080
    healthcheck:
      <<: *patience
      test: [CMD, nc, -z, 127.0.0.1, "8080"]

  worker:
    <<: *app
    command: [worker, "${GOALWARD_APP:-goalward.examples}"]
    env_file:
      - {path: .env, required: false}
    environment:  # These win over .env. The last three can also come from your shell.
      <<: *app-settings
      AGENT_MODEL: ${AGENT_MODEL:-}
      AGENT_API_KEY: ${AGENT_API_KEY:-}
      AGENT_BASE_URL: ${AGENT_BASE_URL:-}
    stop_grace_period: 45s  # Longer than GOALWARD_DRAIN_SECONDS.
    healthcheck:
      test: [CMD, goalward, doctor, --skip, model]
      interval: 30s
      timeout: 20s
      start_period: 30s

  cockpit:
    <<: *app
    command: [cockpit, "${GOALWARD_APP:-goalward.examples}", --host, 0.0.0.0]
    environment:
      <<: *app-settings
      GOALWARD_COCKPIT_TOKEN: ${GOALWARD_COCKPIT_TOKEN:-}  # Without one, its log has a new one at each start.
    ports:
      - 127.0.0.1:8787:8787
    healthcheck:
      <<: *patience
      test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8787/icon.svg')"]

configs:
  databases:
    content: |
      CREATE DATABASE temporal;
      CREATE DATABASE temporal_visibility;
  tuning:
    content: |
      limit.maxIDLength: [{value: 255}]
      system.enableActivityEagerExecution: [{value: true}]
      history.transferProcessorMaxPollRPS: [{value: 10000}]
      matching.enableFairness: [{value: true}]
      frontend.enableServerVersionCheck: [{value: false}]

volumes:
  postgres:
