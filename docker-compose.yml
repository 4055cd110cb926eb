# Kafka, two workers, the dashboard and demo traffic:   docker compose up --build
# The dashboard's link, and the token for writing:      docker compose logs serve
# More workers:                                         docker compose up --scale worker=3

x-environment: &environment
  KAFKA_BOOTSTRAP_SERVERS: kafka:19092
  PRIORFLOW_LOG_FORMAT: ${PRIORFLOW_LOG_FORMAT:-plain}

x-priorflow: &priorflow
  build: .
  environment: *environment
  depends_on:
    kafka:
      condition: service_healthy
  init: true
  restart: on-failure
  stop_grace_period: 30s
  read_only: true
  tmpfs: [/tmp]
  volumes: [/home/priorflow/.cache] # Compiled kernels outlive a restart.
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-health: &health
  interval: 10s
  timeout: 10s
  retries: 3
  start_period: 3m # The first start compiles.

# The image has no curl. This takes the port as its argument.
x-ready: &ready |
  import http.client, sys
  connection = http.client.HTTPConnection("127.0.0.1", int(sys.argv[1]), timeout=5)
  connection.request("GET", "/readyz")
  answer = connection.getresponse()
  sys.exit(0 if answer.status == 200 else answer.read().decode())

services:
  kafka:
    image: apache/kafka:4.4.0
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
      # The demo traffic would fill 8 GB an hour. Each partition keeps its newest 64 MiB.
      KAFKA_LOG_RETENTION_BYTES: 67108864
      KAFKA_LOG_SEGMENT_BYTES: 16777216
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
    command: run -c examples/shop.toml --metrics-port 9464
    deploy:
      replicas: 2
    healthcheck:
      <<: *health
      test: [CMD, python, -c, *ready, "9464"]

  serve:
    <<: *priorflow
    # A token that is published here would be no secret, so each start makes its own.
    # A link gets passed on, so it carries the one that only reads.
    entrypoint:
      - sh
      - -ec
      - |
        secret() { python -c "import secrets; print(secrets.token_hex(16))"; }
        if [ -z "$$PRIORFLOW_TOKEN" ]; then
          PRIORFLOW_TOKEN=$$(secret)
          echo "The token for writing: $$PRIORFLOW_TOKEN"
          if [ -z "$$PRIORFLOW_READ_TOKEN" ]; then
            PRIORFLOW_READ_TOKEN=$$(secret)
            echo "The dashboard: http://127.0.0.1:8000/#token=$$PRIORFLOW_READ_TOKEN"
          fi
        fi
        export PRIORFLOW_TOKEN PRIORFLOW_READ_TOKEN
        exec priorflow "$$@"
      - priorflow
    command: serve -c examples/shop.toml --host 0.0.0.0 --port 8000
    environment:
      <<: *environment
      PRIORFLOW_TOKEN: ${PRIORFLOW_TOKEN:-}
      PRIORFLOW_READ_TOKEN: ${PRIORFLOW_READ_TOKEN:-}
    ports:
      - 127.0.0.1:8000:8000
    healthcheck:
      <<: *health
      test: [CMD, python, -c, *ready, "8000"]

  traffic:
    <<: *priorflow
    command: demo --feed -c examples/shop.toml
    healthcheck:
      <<: *health
      test:
        - CMD
        - python
        - -c
        - |
          import os, sys, time, kafka
          servers = os.environ["KAFKA_BOOTSTRAP_SERVERS"]
          client = kafka.KafkaConsumer(bootstrap_servers=servers, allow_auto_create_topics=False)
          numbers = client.partitions_for_topic("impressions") or sys.exit("no topic yet")
          places = [kafka.TopicPartition("impressions", number) for number in numbers]
          before = client.end_offsets(places)
          time.sleep(1)
          sys.exit(0 if client.end_offsets(places) != before else "no new events")

volumes:
  kafka-data:
