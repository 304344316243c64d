# From the project's root: docker build -f deploy/Dockerfile -t warren .
FROM rust:1.95-bookworm AS build
COPY . /source
RUN cargo install --locked --path /source --root /built

FROM debian:bookworm-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates curl && rm -rf /var/lib/apt/lists/* \
 && useradd --system --uid 999 warren && install -d -o warren -m 700 /var/lib/warren
COPY --from=build /built/bin/warren /usr/local/bin/
USER 999
ENV WARREN_DATA_DIR=/var/lib/warren/data WARREN_AMQP_LISTEN=0.0.0.0:5672 WARREN_HTTP_LISTEN=0.0.0.0:15672 WARREN_SQS_LISTEN=0.0.0.0:9324
VOLUME /var/lib/warren
EXPOSE 5672 9324 15672
HEALTHCHECK --interval=10s CMD ["curl", "-fsS", "http://127.0.0.1:15672/api/health/checks/ready-to-serve-clients"]
ENTRYPOINT ["warren"]
CMD ["serve"]
