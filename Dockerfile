FROM rust:1.100-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked && strip target/release/tidewheel

FROM debian:bookworm-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates tzdata \
    && rm -r /var/lib/apt/lists && install -d -o 10001 -g 10001 /data
COPY --from=build /source/target/release/tidewheel /usr/local/bin/
USER 10001:10001
WORKDIR /data
VOLUME /data
ENV TIDEWHEEL_LISTEN=0.0.0.0:8080
# A proxy on the host, or in another container of Docker's default networks.
ENV TIDEWHEEL_TRUSTED_PROXY=127.0.0.1,::1,172.16.0.0/12
EXPOSE 8080
ENTRYPOINT ["tidewheel"]
CMD ["serve"]
