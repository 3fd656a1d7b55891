# A whole deployment on one machine:
#   docker compose -f deploy/compose/compose.yml up --build
# The service is on http://127.0.0.1:8080, Grafana on :3000, Prometheus on :9090.
# Each image has a variable, for those who use a mirror.
name: weir

x-redis: &redis
  image: ${REDIS_IMAGE:-redis:8-alpine}
  command:
    - redis-server
    # Only the official image has this off. No port of Redis is published.
    - --protected-mode
    - "no"
    - --cluster-enabled
    - "yes"
    # Without this, healthy shards refuse requests while one fails over.
    - --cluster-require-full-coverage
    - "no"
    - --cluster-node-timeout
    - "3000"
    - --maxmemory
    - 128mb
    - --maxmemory-policy
    - volatile-lfu
    # Otherwise a customer who has been idle for minutes is evicted before one-off keys are.
    - --lfu-decay-time
    - "0"
    # Long counts, overrides, blocks and bans outlive a restart.
    - --appendonly
    - "yes"
  healthcheck:
    test: [CMD, redis-cli, ping]
    interval: 2s

services:
  # Fixed addresses, since nodes that all restart on new ones cannot find each other.
  redis-1:
    <<: *redis
    volumes: ["redis-1:/data"]
    networks: { default: { ipv4_address: 172.28.0.11 } }
  redis-2:
    <<: *redis
    volumes: ["redis-2:/data"]
    networks: { default: { ipv4_address: 172.28.0.12 } }
  redis-3:
    <<: *redis
    volumes: ["redis-3:/data"]
    networks: { default: { ipv4_address: 172.28.0.13 } }
  redis-4:
    <<: *redis
    volumes: ["redis-4:/data"]
    networks: { default: { ipv4_address: 172.28.0.14 } }
  redis-5:
    <<: *redis
    volumes: ["redis-5:/data"]
    networks: { default: { ipv4_address: 172.28.0.15 } }
  redis-6:
    <<: *redis
    volumes: ["redis-6:/data"]
    networks: { default: { ipv4_address: 172.28.0.16 } }

  create-cluster:
    image: ${REDIS_IMAGE:-redis:8-alpine}
    depends_on:
      redis-1: { condition: service_healthy }
      redis-2: { condition: service_healthy }
      redis-3: { condition: service_healthy }
      redis-4: { condition: service_healthy }
      redis-5: { condition: service_healthy }
      redis-6: { condition: service_healthy }
    entrypoint: [timeout, "60", sh, -c]
    # A new Cluster refuses requests for 2 s, so the gateways wait until every node is ready.
    command:
      - |
        set -e
        redis-cli -h redis-1 cluster info | grep -q cluster_slots_assigned:16384 ||
          redis-cli --cluster create redis-1:6379 redis-2:6379 redis-3:6379 redis-4:6379 \
            redis-5:6379 redis-6:6379 --cluster-replicas 1 --cluster-yes
        for node in 1 2 3 4 5 6; do
          until redis-cli -h redis-$$node cluster info | grep -q cluster_state:ok; do sleep 1; done
        done

  app:
    image: ${APP_IMAGE:-traefik/whoami:v1.10}

  gateway:
    image: ${WEIR_IMAGE:-weir-gateway:compose}
    build: { context: ../.., dockerfile: deploy/Dockerfile, args: [BUILD_IMAGE, BASE_IMAGE] }
    command: [--config, /etc/weir/weir.toml]
    # The directory and not the file, which an editor would replace unseen.
    volumes: ["./gateway:/etc/weir:ro"]
    read_only: true
    cap_drop: [ALL]
    # The 20 s drain, and up to 6 s to settle and flush.
    stop_grace_period: 30s
    deploy: { replicas: 3 }
    depends_on:
      app: { condition: service_started }
      create-cluster: { condition: service_completed_successfully }

  balancer:
    image: ${NGINX_IMAGE:-nginx:1.28-alpine}
    volumes: ["./nginx.conf:/etc/nginx/conf.d/default.conf:ro"]
    ports: ["127.0.0.1:8080:8080"]
    networks: { default: { ipv4_address: 172.28.0.10 } }
    depends_on:
      gateway: { condition: service_healthy }

  prometheus:
    image: ${PROMETHEUS_IMAGE:-prom/prometheus:v3.5.0}
    volumes: ["../prometheus:/etc/prometheus:ro"]
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    image: ${GRAFANA_IMAGE:-grafana/grafana:12.1.0}
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/weir.json
    volumes:
      - ../grafana/provisioning:/etc/grafana/provisioning:ro
      - ../grafana/dashboards:/etc/grafana/dashboards:ro
    ports: ["127.0.0.1:3000:3000"]

volumes:
  redis-1:
  redis-2:
  redis-3:
  redis-4:
  redis-5:
  redis-6:

networks:
  default:
    ipam:
      config: [{ subnet: 172.28.0.0/24, ip_range: 172.28.0.128/25 }]
