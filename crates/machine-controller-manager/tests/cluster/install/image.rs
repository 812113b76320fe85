//! What can be checked of the image without a container engine.

use std::{path::Path, process::Command};

use super::{in_repository, read};
use crate::world::BINARY;

fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn the_binary_starts_on_the_images_libraries_alone() {
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path().to_str().unwrap();
    output_of(Command::new(in_repository("hack/image-root.sh")).args([BINARY, root]));
    let files = output_of(Command::new("find").args([root, "-type", "f"]));
    assert!(files.contains("/etc/ssl/certs/ca-certificates.crt"), "{files}");

    let loader = files.lines().find(|file| file.contains("/ld-linux")).unwrap();
    let folders: Vec<_> = files.lines().filter_map(|file| Some(file.rsplit_once('/')?.0)).collect();
    let load = |arguments: &[&str]| {
        output_of(Command::new(loader).current_dir(root).args(["--library-path", &folders.join(":")]).args(arguments))
    };
    let libraries = load(&["--list", "./machine-controller-manager"]);
    assert!(libraries.lines().filter(|line| line.contains("=>")).all(|line| line.contains(root)), "{libraries}");
    assert!(load(&["./machine-controller-manager", "--version"]).contains(env!("CARGO_PKG_VERSION")));
}

#[test]
fn what_the_dockerfile_copies_is_a_whole_workspace() {
    let (dockerfile, ignored) = (read("Dockerfile"), read(".dockerignore"));
    let copies =
        dockerfile.lines().filter_map(|line| line.strip_prefix("COPY ")).filter(|it| !it.starts_with("--from"));
    let sources: Vec<_> = copies.flat_map(|copy| copy.split(' ').rev().skip(1)).collect();
    for source in &sources {
        assert!(ignored.contains(&format!("!{source}\n")), "{source} is not in the build's context");
    }
    let (archive, folder) = (tempfile::NamedTempFile::new().unwrap(), tempfile::tempdir().unwrap());
    let tar = |action: &str, within: &Path, rest: &[&str]| {
        output_of(Command::new("tar").current_dir(within).args([action, "--file"]).arg(archive.path()).args(rest))
    };
    tar("--create", &in_repository("."), &[&["--exclude=target"], &sources[..]].concat());
    tar("--extract", folder.path(), &[]);
    output_of(Command::new(env!("CARGO")).current_dir(&folder).args(["metadata", "--format-version=1", "--no-deps"]));
}

#[test]
fn the_dockerfile_has_the_workspaces_compiler_and_the_charts_user() {
    let dockerfile = read("Dockerfile");
    assert!(dockerfile.contains(concat!("FROM rust:", env!("CARGO_PKG_RUST_VERSION"), "-")));
    let values: serde_json::Value = serde_saphyr::from_str(&read(&format!("{}/values.yaml", super::CHART))).unwrap();
    let pod = &values["podSecurityContext"];
    assert!(dockerfile.contains(&format!("\nUSER {}:{}\n", pod["runAsUser"], pod["runAsGroup"])));
}
