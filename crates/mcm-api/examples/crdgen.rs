//! Writes the CustomResourceDefinitions into the folder given as the argument. `make crds` runs it.

use std::{env, error::Error, fs, path::PathBuf};

fn main() -> Result<(), Box<dyn Error>> {
    let folder = PathBuf::from(env::args_os().nth(1).ok_or("usage: crdgen FOLDER")?);
    fs::create_dir_all(&folder)?;
    for crd in mcm_api::crds() {
        let plural = crd["spec"]["names"]["plural"].as_str().ok_or("a CRD has no plural")?;
        let yaml = format!("# Generated from crates/mcm-api by `make crds`.\n{}", serde_saphyr::to_string(&crd)?);
        fs::write(folder.join(format!("{}_{plural}.yaml", mcm_api::GROUP)), yaml)?;
    }
    Ok(())
}
