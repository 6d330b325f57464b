# `sluice`, with the filter's module inside. Envoy runs from its own image.
FROM rust:1.100-bookworm AS build
RUN rustup target add wasm32-wasip1
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/src/target \
    cargo build --locked --release --bin sluice && cp target/release/sluice /usr/local/bin/

FROM debian:bookworm-slim
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /usr/local/bin/sluice /usr/local/bin/
# A new volume at this path takes over its owner.
RUN install --directory --owner 65532 --group 65532 /var/lib/sluice
WORKDIR /var/lib/sluice
USER 65532:65532
ENTRYPOINT ["sluice"]
