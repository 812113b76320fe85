#!/usr/bin/env bash
# Builds .tools/images/node, a Kubernetes node for the QEMU provider, from Debian 12's packages. Needs no root.
#
# It holds a kernel, busybox, containerd, kubelet, one container image and the files of hack/guest/root. An image that
# was built from the same files and the same kubelet is kept; delete it to pick up newer packages.
set -euo pipefail

HACK=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
readonly HACK
# shellcheck source=hack/guest/debian.sh
source "$HACK/guest/debian.sh"

readonly IMAGE=$TOOLS_DIR/images/node
readonly DISK_SIZE=4G

readonly LIBRARY_PACKAGES=(libc6 libseccomp2 libmount1 libblkid1 libselinux1 libpcre2-8-0)
readonly PROGRAM_PACKAGES=(busybox-static ca-certificates containerd containernetworking-plugins mount runc)
# In the order in which they are loaded.
readonly MODULES=(
  virtio_ring virtio virtio_pci_modern_dev virtio_pci_legacy_dev virtio_pci failover net_failover virtio_net
  qemu_fw_cfg overlay veth
)

# Prints the path of a kubelet to match the control plane.
provide_kubelet() {
  local server version home folder url
  server=$(readlink -f "$TOOLS_DIR/bin/kube-apiserver")
  version=$("$server" --version)
  version=${version##* v}
  home=$TOOLS_DIR/kubernetes-$version/release
  for folder in "${server%/*}" "$home"; do
    [[ ! -x $folder/kubelet ]] || { echo "$folder/kubelet" && return; }
  done

  url=https://dl.k8s.io/release/v$version/bin/linux/amd64/kubelet
  say "downloading $url"
  curl --fail --fail-early --silent --show-error --location --proto '=https' --retry 3 \
    --output "$work/kubelet" "$url" --output "$work/kubelet.sha256" "$url.sha256" || die "could not download $url"
  [[ $(sha256sum <"$work/kubelet") == "$(<"$work/kubelet.sha256")  -" ]] || die "$url has the wrong checksum"
  install -D "$work/kubelet" "$home/kubelet" && echo "$home/kubelet"
}

fingerprint() {
  { cd "$HACK" && find guest-image.sh guest/root -type f -print0 | sort -z | xargs -0 sha256sum; } |
    cat - "$kubelet" | sha256sum
}

unpack_guest_packages() {
  local kernel
  kernel=$(private_apt apt-cache depends linux-image-cloud-amd64 | awk '$1 ~ /Depends/ { print $2; exit }')
  [[ -n $kernel ]] || die "the system's sources have no linux-image-cloud-amd64"
  unpack_packages "$work/libraries" "${LIBRARY_PACKAGES[@]}"
  unpack_packages "$work/programs" "${PROGRAM_PACKAGES[@]}"
  unpack_packages "$work/kernel" "$kernel"
  grep -qx CONFIG_BLK_DEV_NVME=y "$work"/kernel/boot/config-* ||
    die "$kernel cannot boot without an initrd: build the image on Debian 12"
}

add_programs() {
  local from=$work/programs applet
  cp -a "$work"/libraries/{,usr/}lib/x86_64-linux-gnu/*.so* "$root/lib/x86_64-linux-gnu/"
  ln -s /lib/x86_64-linux-gnu/ld-linux-x86-64.so.2 "$root/lib64/"
  cp "$from/bin/busybox" "$root/bin/"
  for applet in $("$from/bin/busybox" --list); do
    [[ $applet == busybox ]] || ln -s busybox "$root/bin/$applet"
  done
  # kubelet passes options that busybox's mount does not know.
  install -m 755 "$from"/bin/{mount,umount} "$from"/usr/bin/{containerd,containerd-shim-runc-v2,ctr} \
    "$from/usr/sbin/runc" "$kubelet" "$root/usr/bin/"
  cp "$from"/usr/lib/cni/{ptp,host-local,loopback} "$root/opt/cni/bin/"
  cat "$from"/usr/share/ca-certificates/mozilla/*.crt >"$root/etc/ssl/certs/ca-certificates.crt"
}

add_modules() {
  local module file
  for module in "${MODULES[@]}"; do
    file=$(find "$work/kernel" -name "$module.ko")
    [[ -n $file ]] || die "the kernel has no module $module"
    cp "$file" "$root/lib/modules/"
    echo "$module" >>"$root/etc/modules"
  done
}

# localhost/busybox:1, as `docker save` would write it. It only sleeps, so it serves as the pause image too.
add_container_image() {
  local folder=$work/container digest
  mkdir "$folder"
  tar --create --owner 0 --group 0 --file "$folder/layer.tar" --directory "$root" bin
  digest=$(sha256sum <"$folder/layer.tar")
  cat >"$folder/config.json" <<JSON
{
  "architecture": "amd64",
  "os": "linux",
  "config": { "Env": ["PATH=/bin"], "Cmd": ["sleep", "2147483647"] },
  "rootfs": { "type": "layers", "diff_ids": ["sha256:${digest%% *}"] }
}
JSON
  echo '[{"Config": "config.json", "RepoTags": ["localhost/busybox:1"], "Layers": ["layer.tar"]}]' \
    >"$folder/manifest.json"
  tar --create --file "$root/opt/images/busybox.tar" --directory "$folder" manifest.json config.json layer.tar
}

make_disk() {
  local arguments=(-q -t ext4 -O ^has_journal -E root_owner=0:0 -d "$root" "$1" "$DISK_SIZE") program
  if program=$(PATH=$PATH:/usr/sbin:/sbin command -v mke2fs); then
    "$program" "${arguments[@]}" >/dev/null
  else
    unpack_for_host e2fsprogs
    LD_LIBRARY_PATH=$(libraries_in "$TOOLS_DIR/e2fsprogs") "$TOOLS_DIR/e2fsprogs/sbin/mke2fs" "${arguments[@]}" >/dev/null
  fi
}

[[ $(uname -sm) == "Linux x86_64" ]] || die "the image can be built only on Linux x86_64"
umask 022
make_work_folder
"$HACK/tools.sh" kube-apiserver
kubelet=$(provide_kubelet)
inputs=$(fingerprint)
[[ ! -f $IMAGE/inputs || $(<"$IMAGE/inputs") != "$inputs" ]] || exit 0

say "building $IMAGE"
root=$work/root
cp -r "$HACK/guest/root" "$root"
mkdir -p "$root"/{bin,dev,etc/ssl/certs,lib/{modules,x86_64-linux-gnu},lib64,opt/{cni/bin,images},proc,run,sys,tmp} \
  "$root"/{usr/bin,var/log} "$work/image" "${IMAGE%/*}"
ln -s /run "$root/var/run"
unpack_guest_packages
add_programs
add_modules
add_container_image

make_disk "$work/image/root.img"
cp "$work"/kernel/boot/vmlinuz-* "$work/image/vmlinuz"
echo "$inputs" >"$work/image/inputs"
# Running VMs keep the files that they have open.
rm -rf "$IMAGE"
mv "$work/image" "$IMAGE"
