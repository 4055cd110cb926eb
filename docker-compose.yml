# Kafka, a worker and demo traffic:   docker compose up --build
# The posteriors so far:              docker compose exec worker priorflow show -c examples/shop.toml
# More workers:                       docker compose up --scale worker=3

x-priorflow: &priorflow
  build: .
  environment:
    KAFKA_BOOTSTRAP_SERVERS: kafka:19092
  depends_on:
    kafka:
      condition: service_healthy
  init: true
  restart: on-failure

services:
  kafka:
    image: apache/kafka:4.1.0
    ports:
      - 127.0.0.1:9092:9092
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      # Containers and the host reach the broker by different names, so each has a listener.
      KAFKA_LISTENERS: HOST://:9092,DOCKER://:19092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,DOCKER://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,DOCKER:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: DOCKER
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    volumes:
      - kafka-data:/var/lib/kafka/data
    healthcheck:
      test: /opt/kafka/bin/kafka-broker-api-versions.sh --bootstrap-server kafka:19092 >/dev/null
      interval: 10s
      timeout: 15s
      retries: 6
      start_period: 30s

  worker:
    <<: *priorflow
    command: run -c examples/shop.toml

  traffic:
    <<: *priorflow
    command: demo --feed -c examples/shop.toml

volumes:
  kafka-data:
