//! Generates the server from the proto. protox parses it, so no `protoc` is needed.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let descriptors = protox::compile(["externalgrpc.proto"], ["proto"])?;
    Ok(tonic_prost_build::configure().build_client(false).btree_map(".").compile_fds(descriptors)?)
}
