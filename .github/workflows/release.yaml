# Builds and publishes the images, the chart and the plugin. See docs/releasing.md.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

concurrency: release-${{ github.ref }}

defaults:
  run:
    shell: bash

env:
  REGISTRY: ${{ vars.REGISTRY }}
  REPOSITORY_URL: ${{ github.server_url }}/${{ github.repository }}
  IMAGE_NAMES: machine-controller-manager mcm-autoscaler mcm-provider-aws

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    outputs:
      version: ${{ steps.tag.outputs.version }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - name: Check the tag
        id: tag
        run: |
          version=$(hack/release/version.sh "$GITHUB_REF_NAME")
          echo "version=$version" >>"$GITHUB_OUTPUT"
      - name: Check the settings
        env:
          HAS_USERNAME: ${{ secrets.REGISTRY_USERNAME != '' }}
          HAS_PASSWORD: ${{ secrets.REGISTRY_PASSWORD != '' }}
        run: hack/release/settings.sh
      # A second run would replace the images whose digests the release lists.
      - name: Check that the tag has no release
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          if gh release view "$GITHUB_REF_NAME" --repo "$REPOSITORY_URL" >/dev/null 2>&1; then
            echo "release: $GITHUB_REF_NAME has a release already, so tag a new version" >&2
            exit 1
          fi

  images:
    needs: check
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    # An image takes the C runtime and CA certificates of its builder, so this is the Dockerfile's.
    container: rust:1.95-slim-bookworm
    timeout-minutes: 180
    steps:
      # Without git, the checkout would be a plain download.
      - name: Install git and make
        run: |
          apt-get update
          apt-get install --yes --no-install-recommends git make
          # The folder belongs to the runner's user, and the container runs as root.
          git config --system --add safe.directory "$GITHUB_WORKSPACE"
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - name: Build the images
        run: make image IMAGE_SOURCE="$REPOSITORY_URL"
      - uses: actions/upload-artifact@v6
        with:
          name: images-${{ matrix.arch }}
          path: target/images/*.tar
          if-no-files-found: error
          overwrite: true
          retention-days: 7

  plugin:
    needs: check
    strategy:
      matrix:
        # With musl the binary is static, and does not depend on the user's C library.
        include:
          - {platform: linux-amd64, runner: ubuntu-24.04, target: x86_64-unknown-linux-musl}
          - {platform: linux-arm64, runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-musl}
          - {platform: darwin-amd64, runner: macos-15-intel, target: x86_64-apple-darwin}
          - {platform: darwin-arm64, runner: macos-15, target: aarch64-apple-darwin}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    env:
      RUSTUP_TOOLCHAIN: "1.95"
      RUST_TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - name: Install musl's C compiler, for ring
        if: runner.os == 'Linux'
        run: |
          sudo apt-get update
          sudo apt-get install --yes --no-install-recommends musl-tools
          echo TARGET_CC=musl-gcc >>"$GITHUB_ENV"
      - name: Build the plugin, and start it once
        run: |
          rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --target "$RUST_TARGET" --no-self-update
          cargo build --locked --release --package kubectl-machine --target "$RUST_TARGET"
          "target/$RUST_TARGET/release/kubectl-machine" --version
      - uses: actions/upload-artifact@v6
        with:
          name: plugin-${{ matrix.platform }}
          path: target/${{ matrix.target }}/release/kubectl-machine
          if-no-files-found: error
          overwrite: true
          retention-days: 7

  package:
    needs: [check, images, plugin]
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    env:
      VERSION: ${{ needs.check.outputs.version }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v7
        with:
          path: built
      - run: hack/tools.sh helm
      - name: Make all that will be published
        run: |
          SOURCE_DATE_EPOCH=$(git log -1 --format=%ct) hack/release/plugin.sh "$VERSION" built out/files
          hack/release/krew.sh "$VERSION" "$REPOSITORY_URL" out/files
          hack/release/chart.sh "$REGISTRY/machine-controller-manager" out/files
          for name in $IMAGE_NAMES; do
            digest=$(hack/release/index.sh "$name" built out/images)
            echo "$REGISTRY/$name:$VERSION@$digest" >>out/files/images.txt
          done
          hack/release/checksums.sh out/files
      - uses: actions/upload-artifact@v6
        with:
          name: release
          path: out
          if-no-files-found: error
          overwrite: true
          retention-days: 7

  push:
    needs: [check, package]
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    env:
      VERSION: ${{ needs.check.outputs.version }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v7
        with:
          name: release
          path: out
      - run: hack/tools.sh helm
      - name: Push the images, and then the chart
        env:
          REGISTRY_USERNAME: ${{ secrets.REGISTRY_USERNAME }}
          REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
          REGISTRY_AUTH_FILE: ${{ runner.temp }}/skopeo-auth.json
          HELM_REGISTRY_CONFIG: ${{ runner.temp }}/helm-auth.json
        run: |
          trap 'rm -f "$REGISTRY_AUTH_FILE" "$HELM_REGISTRY_CONFIG"' EXIT
          login=(login --username "$REGISTRY_USERNAME" --password-stdin "${REGISTRY%%/*}")
          printf %s "$REGISTRY_PASSWORD" | skopeo "${login[@]}"
          printf %s "$REGISTRY_PASSWORD" | .tools/bin/helm registry "${login[@]}"
          for name in $IMAGE_NAMES; do
            skopeo copy --all --preserve-digests --retry-times 3 \
              "oci:out/images/$name" "docker://$REGISTRY/$name:$VERSION"
          done
          # The chart has the image's name and tag, so it needs a path of its own.
          .tools/bin/helm push "out/files/machine-controller-manager-$VERSION.tgz" "oci://$REGISTRY/charts"

  release:
    needs: push
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v7
        with:
          name: release
          path: out
      - name: Create the release
        env:
          GH_TOKEN: ${{ github.token }}
          PRERELEASE: ${{ contains(github.ref_name, '-') }}
        run: |
          gh release create "$GITHUB_REF_NAME" out/files/* --repo "$REPOSITORY_URL" --title "$GITHUB_REF_NAME" \
            --verify-tag --generate-notes --prerelease="$PRERELEASE"
