#!/usr/bin/env bash
# Tests the AWS provider against scripted replies and moto, an emulator, all on loopback. Needs Python 3 with venv, and
# no AWS account. Arguments go to `cargo test`.
set -euo pipefail

cd "$(dirname "${BASH_SOURCE[0]}")/.."

readonly CRATE=crates/mcm-provider-aws
readonly REQUIREMENTS=$CRATE/tests/moto-requirements.txt
readonly MOTO=$PWD/.tools/moto

die() { echo "test-aws: $*" >&2 && exit 1; }

install_moto() {
  # The copy is made last, so an installation that broke off is done again.
  cmp --silent "$REQUIREMENTS" "$MOTO/requirements.txt" && return
  echo "test-aws: installing moto into $MOTO" >&2
  python3 -m venv --clear "$MOTO" || die "this needs Python 3 with its venv module (on Debian: python3-venv)"
  "$MOTO/bin/python" -m pip install --quiet --disable-pip-version-check --requirement "$REQUIREMENTS"
  cp "$REQUIREMENTS" "$MOTO/requirements.txt"
}

# Sets MOTO_ENDPOINT. The system picks the port, and moto's log says which.
start_moto() {
  local log=$MOTO/server.log deadline=$((SECONDS + 120))
  : >"$log"
  "$MOTO/bin/python" -m moto.server --host 127.0.0.1 --port 0 >>"$log" 2>&1 &
  moto_pid=$!
  trap 'kill "$moto_pid" 2>/dev/null || true' EXIT
  until MOTO_ENDPOINT=$(grep --only-matching --max-count=1 'http://127\.0\.0\.1:[0-9]\+' "$log"); do
    if ((SECONDS >= deadline)) || ! kill -0 "$moto_pid" 2>/dev/null; then
      die "moto did not start: $(cat "$log")"
    fi
    sleep 0.2
  done
  export MOTO_ENDPOINT
}

hack/tools.sh etcd kube-apiserver kubectl
install_moto

export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$PWD/target} KUBE_BIN=$PWD/.tools/bin

# No account, profile or proxy of the caller's may reach the tests.
unset "${!AWS_@}"
export AWS_EC2_METADATA_DISABLED=true AWS_CONFIG_FILE=/dev/null AWS_SHARED_CREDENTIALS_FILE=/dev/null
export NO_PROXY=127.0.0.1,${NO_PROXY:-${no_proxy:-}}
export no_proxy=$NO_PROXY

start_moto
cargo test --locked --manifest-path "$CRATE/Cargo.toml" "$@"
