//! The controllers, with QEMU as their cloud.

use std::{env, error::Error, process::ExitCode};

use mcm_provider_qemu::{Options, Qemu, relay};

fn main() -> ExitCode {
    relay::run_if_asked().unwrap_or_else(|| {
        mcm_controller::run_with(async |options: Options| {
            Ok::<_, Box<dyn Error>>(Qemu::new(options, &env::current_exe()?)?)
        })
    })
}

#[cfg(test)]
mod tests {
    use clap::FromArgMatches;

    use super::*;

    #[test]
    fn two_folders_are_enough_beside_the_controllers_flags_and_leave_the_network_closed() {
        let flags = ["mcm-provider-qemu", "--qemu-image-dir=images", "--qemu-state-dir=state"];
        let matches = mcm_controller::command::<Options>().try_get_matches_from(flags).unwrap();
        assert!(!Options::from_arg_matches(&matches).unwrap().open_network);
    }
}
