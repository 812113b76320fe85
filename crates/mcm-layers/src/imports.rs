//! Finds out which files of a crate use which others.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use syn::{
    UseTree, Visibility,
    visit::{self, Visit},
};

/// A file, as the path of its module from the crate's root.
pub type Module = Vec<String>;
/// For each file, those that define something that it names.
pub type Graph = BTreeMap<Module, BTreeSet<Module>>;

type Path = Vec<String>;

/// The paths in one file, outside its tests and macro calls.
#[derive(Default)]
struct Paths {
    used: Vec<Path>,
    /// A re-export is no use. Whoever names it uses the file that it comes from.
    exported: Vec<Path>,
}

impl Visit<'_> for Paths {
    fn visit_item_mod(&mut self, item: &syn::ItemMod) {
        if item.ident != "tests" {
            visit::visit_item_mod(self, item);
        }
    }

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        let list = if matches!(item.vis, Visibility::Inherited) { &mut self.used } else { &mut self.exported };
        list.extend(leaves(&item.tree));
    }

    fn visit_visibility(&mut self, _: &Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        if path.segments.len() > 1 {
            self.used.push(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        }
        visit::visit_path(self, path);
    }
}

fn leaves(tree: &UseTree) -> Vec<Path> {
    match tree {
        UseTree::Path(path) => {
            leaves(&path.tree).into_iter().map(|rest| [vec![path.ident.to_string()], rest].concat()).collect()
        }
        UseTree::Name(syn::UseName { ident }) | UseTree::Rename(syn::UseRename { ident, .. }) => {
            vec![vec![ident.to_string()]]
        }
        UseTree::Glob(_) => vec![Path::new()],
        UseTree::Group(group) => group.items.iter().flat_map(leaves).collect(),
    }
}

pub fn graph(texts: &[(Module, String)]) -> Result<Graph> {
    let mut files = BTreeMap::<Module, Paths>::new();
    for (module, text) in texts {
        let syntax = syn::parse_file(text).with_context(|| format!("cannot parse {}", module.join("::")))?;
        files.entry(module.clone()).or_default().visit_file(&syntax);
    }
    let imported = |(module, paths): (&Module, &Paths)| {
        let others = paths.used.iter().filter_map(|path| resolve(&files, module, path));
        (module.clone(), others.filter(|other| other != module).collect())
    };
    Ok(files.iter().map(imported).collect())
}

/// The file that defines what the path names, if that is in this crate.
fn resolve(files: &BTreeMap<Module, Paths>, from: &Module, path: &[String]) -> Option<Module> {
    let Some((first, rest)) = path.split_first() else { return files.contains_key(from).then(|| from.clone()) };
    let child = [from.as_slice(), std::slice::from_ref(first)].concat();
    match first.as_str() {
        "crate" => resolve(files, &Module::new(), rest),
        "super" => resolve(files, &from.split_last()?.1.to_vec(), rest),
        "self" => resolve(files, from, rest),
        _ if files.contains_key(&child) => resolve(files, &child, rest),
        _ => match files.get(from)?.exported.iter().find(|export| export.len() > 1 && export.last() == Some(first)) {
            Some(export) => resolve(files, from, export),
            None => Some(from.clone()),
        },
    }
}
