#!/usr/bin/env bash
# Compiles the code of a release, unchanged, against today's library crates.
#
#   hack/semver.sh COMMIT
#
# The release's controller and plugin build its types with struct literals and match them in full, so a changed field,
# variant or argument fails here. An item that the release itself does not use is not checked.
set -euo pipefail

readonly RELEASE=${1:?give the commit of the release}

cd "$(dirname "${BASH_SOURCE[0]}")/.."
TARGET=$(realpath -m "${CARGO_TARGET_DIR:-target}")
readonly TARGET TREE=$TARGET/semver

rm -rf "$TREE"
mkdir -p "$TREE"
git archive "$RELEASE" | tar --extract --directory "$TREE"
cp Cargo.toml Cargo.lock "$TREE"

# Puts today's version of these crates in place of the release's, and checks all that uses them.
check_with() {
  local crate
  for crate; do
    rm -rf "$TREE/crates/$crate"
    cp -R "crates/$crate" "$TREE/crates/"
  done
  echo "semver: $RELEASE with today's $*" >&2
  # The release uses the names that are deprecated now, so its warnings are left out.
  if ! cargo check --manifest-path "$TREE/Cargo.toml" --target-dir "$TARGET" --workspace --all-targets \
    --message-format short >"$TREE/log" 2>&1; then
    grep -v 'warning: ' "$TREE/log" >&2
    exit 1
  fi
}

check_with mcm-api mcm-core mcm-provider mcm-provider-http
check_with mcm-controller
