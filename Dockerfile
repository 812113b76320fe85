# The image holds one binary, the C runtime and CA certificates: no shell, and no package manager.
#
#   docker build --tag machine-controller-manager:0.1.0 .
#
# BINARY picks another binary. For one in a workspace of its own, WORKSPACE names that folder.

FROM rust:1.95-slim-bookworm AS build
ARG BINARY=machine-controller-manager
ARG WORKSPACE=.
WORKDIR /src
COPY Cargo.toml Cargo.lock ./
COPY crates crates
COPY examples/provider examples/provider
RUN cargo build --locked --release --manifest-path "$WORKSPACE/Cargo.toml" --target-dir target --bin "$BINARY"
COPY hack/image-root.sh hack/
RUN hack/image-root.sh "target/release/$BINARY" /image

FROM scratch
COPY --from=build /image /
COPY LICENSE /
WORKDIR /
USER 65532:65532
EXPOSE 10258 10259
ENTRYPOINT ["/machine-controller-manager"]
