//! The controllers, with Amazon EC2 as their provider.

fn main() -> std::process::ExitCode {
    mcm_controller::run(mcm_provider_aws::Aws::default())
}
