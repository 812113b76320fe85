//! What a class may say.

use std::{
    fs,
    ops::RangeInclusive,
    path::{Path, PathBuf},
};

use mcm_provider::{Result, api::MachineClass};

use crate::error::{IoContext, invalid};

const PROVIDER: &str = "QEMU";
const FIELDS: [&str; 3] = ["image", "cpus", "memoryMiB"];
const CPUS: RangeInclusive<u64> = 1..=64;
const MEMORY_MIB: RangeInclusive<u64> = 128..=1024 * 1024;

/// A class that was checked. No text of the class is in it, so none reaches QEMU.
#[derive(Debug, PartialEq)]
pub(crate) struct Spec {
    pub image: Image,
    pub cpus: u64,
    pub memory_mib: u64,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Image {
    pub kernel: PathBuf,
    pub disk: PathBuf,
}

impl Spec {
    pub fn of(class: &MachineClass, image_dir: &Path) -> Result<Self> {
        let fields = &class.provider_spec;
        if !["", PROVIDER].contains(&class.provider.as_str()) {
            return Err(invalid(format!("the class's provider is {:?}, and must be {PROVIDER}", class.provider)));
        }
        if let Some(unknown) = fields.keys().find(|key| !FIELDS.contains(&key.as_str())) {
            return Err(invalid(format!("providerSpec has no field {unknown:?}; it has {}", FIELDS.join(", "))));
        }
        let number = |field: &str, range: RangeInclusive<u64>| {
            let value = fields.get(field).and_then(|value| value.as_u64()).filter(|value| range.contains(value));
            let (least, most) = range.into_inner();
            value.ok_or_else(|| invalid(format!("providerSpec.{field} must be a whole number from {least} to {most}")))
        };
        Ok(Self {
            cpus: number("cpus", CPUS)?,
            memory_mib: number("memoryMiB", MEMORY_MIB)?,
            image: Image::choose(fields.get("image").and_then(|name| name.as_str()), image_dir)?,
        })
    }
}

impl Image {
    /// The name is compared with the folder's entries, and never joined to a path.
    fn choose(wanted: Option<&str>, image_dir: &Path) -> Result<Self> {
        let mut others = Vec::new();
        for entry in fs::read_dir(image_dir).trying_to("list", image_dir)? {
            let entry = entry.trying_to("list", image_dir)?;
            let image = Self { kernel: entry.path().join("vmlinuz"), disk: entry.path().join("root.img") };
            match entry.file_name().into_string() {
                Ok(_) if !image.kernel.is_file() || !image.disk.is_file() => {}
                Ok(name) if wanted == Some(&name) => return Ok(image),
                name => others.extend(name),
            }
        }
        others.sort();
        let choice = if others.is_empty() { "it has none".into() } else { others.join(", ") };
        Err(invalid(format!(
            "providerSpec.image must name a folder of --qemu-image-dir that holds vmlinuz and root.img: {choice}"
        )))
    }
}
