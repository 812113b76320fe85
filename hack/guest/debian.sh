# shellcheck shell=bash
# Takes programs from the system's Debian sources without root, and without installing them. Source this file.

TOOLS_DIR=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)/.tools
readonly TOOLS_DIR

say() { echo "${0##*/}: $*" >&2; }
die() { say "$@" && exit 1; }

# Sets `work` to a folder that goes when the script ends.
make_work_folder() {
  mkdir -p "$TOOLS_DIR/bin"
  work=$(mktemp -d "$TOOLS_DIR/work.XXXXXX")
  trap 'rm -rf "$work"' EXIT
}

# Runs apt-get or apt-cache on package lists of our own, which the first call fetches.
private_apt() {
  local options=(
    -o "Dir::State::Lists=$work/apt/lists" -o "Dir::Cache=$work/apt" -o Debug::NoLocking=true
    -o "APT::Sandbox::User=$(id -un)"
  )
  command -v apt-get >/dev/null || die "apt-get is missing: this script needs Debian"
  if [[ ! -d $work/apt ]]; then
    mkdir -p "$work/apt/lists/partial" "$work/apt/archives/partial"
    apt-get -qq "${options[@]}" update >&2
  fi
  "$1" "${options[@]}" "${@:2}"
}

# Unpacks exactly these packages into a folder.
unpack_packages() (
  local folder=$1 package
  mkdir -p "$folder" && cd "$(mktemp -d "$work/packages.XXXXXX")" || exit
  private_apt apt-get -qq download "${@:2}" >&2
  for package in ./*.deb; do
    dpkg-deb --extract "$package" "$folder"
  done
)

# Unpacks a package into .tools/PACKAGE, with those of its dependencies that this machine lacks.
unpack_for_host() {
  local package=$1 missing
  [[ ! -d $TOOLS_DIR/$package ]] || return 0
  say "unpacking $package from the system's packages"
  missing=$(private_apt apt-get --simulate --reinstall --no-install-recommends install "$package" |
    awk '$1 == "Inst" { print $2 }')
  # shellcheck disable=SC2086 # one word for each package
  unpack_packages "$work/$package" $missing
  mv "$work/$package" "$TOOLS_DIR/$package"
}

# Prints the LD_LIBRARY_PATH for programs that were unpacked into a folder.
libraries_in() { echo "$1/usr/lib/x86_64-linux-gnu:$1/lib/x86_64-linux-gnu"; }
