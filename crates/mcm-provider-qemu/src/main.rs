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
