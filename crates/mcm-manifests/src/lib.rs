//! Finds and parses files as `kubectl apply --filename` does.

use std::{
    fs,
    io::{self, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::Value;
use serde_saphyr::DuplicateKeyPolicy;
use walkdir::WalkDir;

const STANDARD_INPUT: &str = "-";

/// Calls `take` with each object in these files and folders, also with those in lists. An error names the file.
pub fn for_each(paths: &[PathBuf], recursive: bool, mut take: impl FnMut(Value) -> Result<()>) -> Result<()> {
    for path in paths {
        for file in expand(path, recursive).with_context(|| format!("cannot use {}", path.display()))? {
            let taken = read(&file).and_then(|all| all.into_iter().try_for_each(|it| unpack(it, &mut take)));
            taken.with_context(|| format!("cannot use {}", file.display()))?;
        }
    }
    Ok(())
}

fn unpack(mut object: Value, take: &mut impl FnMut(Value) -> Result<()>) -> Result<()> {
    if !object["kind"].as_str().is_some_and(|kind| kind.ends_with("List")) || object.get("items").is_none() {
        return take(object);
    }
    serde_json::from_value::<Vec<Value>>(object["items"].take())?.into_iter().try_for_each(|item| unpack(item, take))
}

/// The path itself, or the manifests in it if it is a folder.
fn expand(path: &Path, recursive: bool) -> Result<Vec<PathBuf>> {
    if path == Path::new(STANDARD_INPUT) || !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let entries = WalkDir::new(path).max_depth(if recursive { usize::MAX } else { 1 }).sort_by_file_name();
    let mut files = entries.into_iter().map(|entry| Ok(entry?.into_path())).collect::<Result<Vec<_>>>()?;
    files.retain(|file| {
        file.is_file() && file.extension().is_some_and(|it| it == "yaml" || it == "yml" || it == "json")
    });
    ensure!(!files.is_empty(), "it holds no .yaml, .yml or .json file");
    Ok(files)
}

/// Every document of the file.
fn read(file: &Path) -> Result<Vec<Value>> {
    let mut bytes = Vec::new();
    if file == Path::new(STANDARD_INPUT) {
        io::stdin().read_to_end(&mut bytes)?;
    } else {
        bytes = fs::read(file)?;
    }
    // One JSON object after another, as jq prints them, is no YAML.
    let json: Result<Vec<Value>, _> = serde_json::Deserializer::from_slice(&bytes).into_iter().collect();
    let mut documents = json.or_else(|_| yaml(&bytes))?;
    documents.iter_mut().for_each(drop_zero_fractions);
    Ok(documents)
}

fn yaml(mut bytes: &[u8]) -> Result<Vec<Value>> {
    let options = serde_saphyr::options! {
        legacy_octal_numbers: true,
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        // It would quote the file, credentials included.
        with_snippet: false,
    };
    serde_saphyr::read_with_options(&mut bytes, options).collect::<Result<_, _>>().map_err(|error| anyhow!("{error}"))
}

/// Go writes 2.0 as 2, and so that is what the API server stores and a provider gets.
fn drop_zero_fractions(value: &mut Value) {
    match value {
        Value::Number(number) if number.is_f64() => {
            if let Some(whole) = number.as_f64().and_then(|float| float.to_string().parse::<i64>().ok()) {
                *value = whole.into();
            }
        }
        Value::Array(items) => items.iter_mut().for_each(drop_zero_fractions),
        Value::Object(fields) => fields.values_mut().for_each(drop_zero_fractions),
        _ => {}
    }
}
