//! The controllers, joined with the HTTP provider.

use mcm_provider_http::{HttpProvider, Options};

#[derive(clap::Args)]
struct ProviderFlags {
    /// The kind of provider. With neither this nor --provider-endpoint, Machines are left to another process
    #[arg(long, value_parser = ["http"], value_name = "KIND", requires = "endpoint")]
    provider: Option<String>,
    #[command(flatten)]
    http: Options,
}

fn main() -> std::process::ExitCode {
    mcm_controller::run_with_optional(async |flags: ProviderFlags| {
        flags.http.endpoint.is_some().then(|| HttpProvider::new(&flags.http)).transpose()
    })
}
