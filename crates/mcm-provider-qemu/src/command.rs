//! QEMU's command line. Relative paths are in the VM's folder.

use std::path::Path;

use mcm_provider::Vm;

use crate::{
    instance::{CONSOLE, PID_FILE, USER_DATA},
    options::{Accelerator, Settings},
    spec::Spec,
};

/// Where a guest finds the API server.
const API_SERVER: &str = "10.0.2.100:6443";

/// With `-no-reboot`, `panic=-1` ends QEMU when the guest's kernel gives up.
const KERNEL_ARGUMENTS: &str = "console=ttyS0 quiet root=/dev/nvme0n1 rootwait rw init=/init panic=-1";

pub(crate) fn arguments(settings: &Settings, spec: &Spec, vm: &Vm, folder: &Path) -> Vec<String> {
    let (accelerator, cpu, for_kernel) = match settings.options.accelerator {
        // An emulated CPU does not speculate, so the guest's mitigations would only cost time.
        Accelerator::Tcg => ("tcg,tb-size=128", "qemu64", " mitigations=off"),
        Accelerator::Kvm => ("kvm", "host", ""),
    };
    let disk = escaped(&spec.image.disk.to_string_lossy());
    let options: [(&str, &str); _] = [
        ("-name", &escaped(&vm.node_name)),
        ("-pidfile", &folder.join(PID_FILE).display().to_string()),
        ("-machine", "q35"),
        ("-accel", accelerator),
        ("-cpu", cpu),
        ("-smp", &spec.cpus.to_string()),
        ("-m", &format!("{}M", spec.memory_mib)),
        ("-display", "none"),
        ("-serial", &format!("file:{CONSOLE}")),
        ("-kernel", &spec.image.kernel.to_string_lossy()),
        ("-append", &format!("{KERNEL_ARGUMENTS}{for_kernel}")),
        // Writes go to a file without a name, which ends with the process. NVMe needs no initrd on Debian's kernel.
        ("-drive", &format!("id=root,if=none,format=raw,snapshot=on,file={disk}")),
        ("-device", "nvme,drive=root,serial=root"),
        ("-netdev", &network(settings)),
        ("-device", "virtio-net-pci,netdev=net,romfile="),
        ("-fw_cfg", &format!("name=opt/mcm/node-name,string={}", escaped(&vm.node_name))),
        ("-fw_cfg", &format!("name=opt/mcm/provider-id,string={}", escaped(&vm.provider_id))),
        // A command line is public, and this holds a token.
        ("-fw_cfg", &format!("name=opt/mcm/user-data,file={USER_DATA}")),
    ];
    let switches = ["-daemonize", "-nodefaults", "-no-user-config", "-no-reboot"];
    switches.into_iter().chain(options.into_iter().flat_map(<[_; 2]>::from)).map(String::from).collect()
}

fn network(settings: &Settings) -> String {
    let restrict = if settings.options.open_network { "off" } else { "on" };
    // QEMU's own forwarding to a port is a single connection for the life of the VM.
    let forward = settings.relay.as_deref().map(|relay| format!(",guestfwd=tcp:{API_SERVER}-cmd:{}", escaped(relay)));
    format!("user,id=net,ipv6=off,restrict={restrict}{}", forward.unwrap_or_default())
}

/// A single comma would start another option.
fn escaped(value: &str) -> String {
    value.replace(',', ",,")
}
