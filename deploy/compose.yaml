# Three nodes: WARREN_CLUSTER_SECRET=... WARREN_DEFAULT_PASSWORD=... docker compose up
name: warren

x-node: &node
  build: { context: .., dockerfile: deploy/Dockerfile }
  restart: unless-stopped
  environment:
    WARREN_PEERS: a=a:7672,b=b:7672,c=c:7672
    WARREN_CLUSTER_LISTEN: 0.0.0.0:7672
    WARREN_CLUSTER_SECRET: ${WARREN_CLUSTER_SECRET:?make one with openssl rand -hex 32}
    WARREN_DEFAULT_USER: admin
    WARREN_DEFAULT_PASSWORD: ${WARREN_DEFAULT_PASSWORD:?it is for user admin}

services:
  a:
    <<: *node
    hostname: a
    volumes: ["a:/var/lib/warren"]
    ports: ["127.0.0.1:5672:5672", "127.0.0.1:15672:15672", "127.0.0.1:9324:9324"]
  b:
    <<: *node
    hostname: b
    volumes: ["b:/var/lib/warren"]
    ports: ["127.0.0.1:5673:5672", "127.0.0.1:15673:15672"]
  c:
    <<: *node
    hostname: c
    volumes: ["c:/var/lib/warren"]
    ports: ["127.0.0.1:5674:5672", "127.0.0.1:15674:15672"]

volumes: { a: {}, b: {}, c: {} }
