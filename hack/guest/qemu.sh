#!/usr/bin/env bash
# Provides .tools/bin/qemu-system-x86_64: the QEMU on PATH, or else Debian's package, unpacked. Needs no root.
set -euo pipefail

# shellcheck source=hack/guest/debian.sh
source "$(dirname "${BASH_SOURCE[0]}")/debian.sh"

readonly PROGRAM=qemu-system-x86_64
readonly LINK=$TOOLS_DIR/bin/$PROGRAM HOME_FOLDER=$TOOLS_DIR/qemu-system-x86

[[ ! -x $LINK ]] || exit 0
make_work_folder

if ! found=$(command -v "$PROGRAM"); then
  unpack_for_host qemu-system-x86
  found=$HOME_FOLDER/$PROGRAM
  # QEMU looks for its libraries, its modules and its firmware where the package would have been installed.
  {
    echo '#!/usr/bin/env bash'
    printf 'export LD_LIBRARY_PATH=%q\n' "$(libraries_in "$HOME_FOLDER")"
    printf 'export QEMU_MODULE_DIR=%q\n' "$HOME_FOLDER/usr/lib/x86_64-linux-gnu/qemu"
    printf 'exec %q -L %q -L %q "$@"\n' "$HOME_FOLDER"/usr/{bin/"$PROGRAM",share/qemu,share/seabios}
  } >"$found"
  chmod +x "$found"
fi
"$found" --version >/dev/null || die "$found does not run"
ln -sfn "$found" "$LINK"
