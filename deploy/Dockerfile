# From the repository's root: docker build -f deploy/Dockerfile -t weir-gateway .

# Rust and a C compiler.
ARG BUILD_IMAGE=rust:1-slim-bookworm
# libgcc, and a glibc that is no older than the build image's.
ARG BASE_IMAGE=gcr.io/distroless/cc-debian13:nonroot

FROM $BUILD_IMAGE AS build
WORKDIR /src
COPY . .
RUN CARGO_PROFILE_RELEASE_STRIP=true cargo build --locked --release -p weir-gateway \
    && mkdir /links && mv target/release/weir-gateway / && rm -r target \
    && ln -s /usr/local/bin/weir-gateway /links/ratelimit

FROM $BASE_IMAGE
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /weir-gateway /usr/local/bin/
# Under envoyproxy/ratelimit's name, it is that service.
COPY --from=build /links/ /bin/
COPY LICENSE /usr/share/doc/weir-gateway/
# By number, so that Kubernetes can verify runAsNonRoot.
USER 65532:65532
EXPOSE 8080 8081 9090
# A socket needs no port from the config, and /dev/shm stays writable under a read-only root.
ENV WEIR_HEALTH_SOCKET=/dev/shm/weir-health
HEALTHCHECK --interval=5s --timeout=5s --start-period=60s CMD ["/usr/local/bin/weir-gateway", "health"]
ENTRYPOINT ["/usr/local/bin/weir-gateway"]
CMD ["no-command"]
