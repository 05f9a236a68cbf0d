//! Reads every import in src/, and fails on one that goes against the layers or closes a cycle.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use syn::visit::Visit;

/// The modules in the order of docs/architecture.md. Each may import only those before it.
const LAYERS: [(&str, &[&str]); 8] = [
    (
        "wire",
        &[
            "lsn",
            "timestamp",
            "sqlstate",
            "pgoutput",
            "error",
            "connect",
            "replication",
        ],
    ),
    ("model", &["model", "plan"]),
    (
        "logic",
        &["workload", "verify", "tracker", "measure", "diagnose"],
    ),
    ("servers", &["cluster", "server", "preflight", "diff"]),
    (
        "actors",
        &["actor", "load", "consumer", "monitor", "faults"],
    ),
    ("run", &["run"]),
    ("callers", &["capacity", "rehearse", "experiment", "hunt"]),
    ("output", &["runfile", "render", "metrics", "cli"]),
];

/// A path from the crate's root, such as `["model", "units", "Size"]`.
type ItemPath = Vec<String>;

/// What one file refers to.
#[derive(Default)]
struct Imports {
    /// The file's module, or the inline module within it that is being read.
    module: ItemPath,
    /// The paths as they are written, each with the module that it is written in.
    paths: Vec<(ItemPath, ItemPath)>,
    /// Those of `paths` that a `use` at the top of the file names, by the name that they get.
    names: BTreeMap<String, ItemPath>,
    file_depth: usize,
}

impl Imports {
    fn add_tree(&mut self, mut prefix: ItemPath, tree: &syn::UseTree) {
        let (last, name) = match tree {
            syn::UseTree::Path(path) => {
                prefix.push(path.ident.to_string());
                return self.add_tree(prefix, &path.tree);
            }
            syn::UseTree::Group(group) => {
                for item in &group.items {
                    self.add_tree(prefix.clone(), item);
                }
                return;
            }
            syn::UseTree::Name(name) => (name.ident.to_string(), name.ident.to_string()),
            syn::UseTree::Rename(rename) => (rename.ident.to_string(), rename.rename.to_string()),
            syn::UseTree::Glob(_) => ("*".into(), "*".into()),
        };
        prefix.push(last);
        if self.module.len() == self.file_depth {
            self.names.insert(name, prefix.clone());
        }
        self.paths.push((self.module.clone(), prefix));
    }
}

impl Visit<'_> for Imports {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.add_tree(Vec::new(), &item.tree);
    }

    fn visit_item_mod(&mut self, item: &syn::ItemMod) {
        self.module.push(item.ident.to_string());
        syn::visit::visit_item_mod(self, item);
        self.module.pop();
    }

    fn visit_path(&mut self, path: &syn::Path) {
        let segments = path
            .segments
            .iter()
            .map(|segment| segment.ident.to_string());
        self.paths.push((self.module.clone(), segments.collect()));
        syn::visit::visit_path(self, path);
    }
}

/// Every file of the library, by its module.
struct Crate(BTreeMap<ItemPath, Imports>);

impl Crate {
    fn read() -> Crate {
        let mut files = Crate(BTreeMap::new());
        files.add_directory(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), &[]);
        assert!(files.0.len() > 100);
        files
    }

    fn add_directory(&mut self, directory: &Path, parent: &[String]) {
        for entry in fs::read_dir(directory).unwrap() {
            let path = entry.unwrap().path();
            let name = path.file_stem().unwrap().to_str().unwrap();
            let mut module = parent.to_vec();
            if name != "mod" && name != "lib" {
                module.push(name.into());
            }
            if path.is_dir() {
                self.add_directory(&path, &module);
            } else if path.extension().is_some_and(|extension| extension == "rs") && name != "main"
            {
                let mut imports = Imports {
                    module: module.clone(),
                    file_depth: module.len(),
                    ..Imports::default()
                };
                imports.visit_file(&syn::parse_file(&fs::read_to_string(&path).unwrap()).unwrap());
                self.0.insert(module, imports);
            }
        }
    }

    /// Returns the file that defines what `path` names in `module`, following re-exports. It is
    /// `None` for what belongs to another crate.
    fn resolve(&self, module: &[String], path: &[String]) -> Option<ItemPath> {
        let mut file = module.to_vec();
        for (index, segment) in path.iter().enumerate() {
            let child = [&file[..], std::slice::from_ref(segment)].concat();
            match segment.as_str() {
                "crate" => file.clear(),
                "super" => _ = file.pop(),
                "self" => {}
                _ if self.0.contains_key(&child) => file = child,
                _ if index == 0 => return None,
                _ => {
                    let reexport = self
                        .0
                        .get(&file)
                        .and_then(|imports| imports.names.get(segment));
                    return reexport
                        .and_then(|path| self.resolve(&file, path))
                        .or(Some(file));
                }
            }
        }
        Some(file)
    }

    /// Returns each pair of a file and a file that it uses.
    fn edges(&self) -> BTreeSet<(ItemPath, ItemPath)> {
        let mut edges = BTreeSet::new();
        for (file, imports) in &self.0 {
            for (module, path) in &imports.paths {
                // A lone name is a variable or a type, even if a module has that name too.
                if path.len() > 1
                    && let Some(used) = self.resolve(module, path)
                {
                    edges.insert((file.clone(), used));
                }
            }
        }
        edges
    }
}

fn rank(module: &str) -> usize {
    let mut modules = LAYERS.iter().flat_map(|(_, modules)| modules.iter());
    let found = modules.position(|known| *known == module);
    found.unwrap_or_else(|| {
        panic!("give src/{module} a place in LAYERS and in docs/architecture.md")
    })
}

#[test]
fn each_module_imports_only_from_those_before_it() {
    let edges = Crate::read().edges();
    let mut wrong = Vec::new();
    for (file, used) in &edges {
        if let (Some(from), Some(to)) = (file.first(), used.first())
            && rank(to) > rank(from)
        {
            wrong.push(format!("{} imports {}", file.join("::"), used.join("::")));
        }
    }
    assert_eq!(wrong, [""; 0]);
    // `crate::Error` is a re-export, so finding this shows that those are followed.
    assert!(edges.contains(&(
        vec!["server".into(), "backoff".into()],
        vec!["error".into()]
    )));
}

/// A file may use what its own mod.rs defines. But the files and directories side by side within
/// one directory must have an order.
#[test]
fn no_files_of_a_module_import_each_other() {
    let mut between_siblings = BTreeSet::new();
    for (file, used) in Crate::read().edges() {
        let shared = file.iter().zip(&used).take_while(|(a, b)| a == b).count();
        if shared < file.len() && shared < used.len() {
            between_siblings.insert((file[..=shared].join("::"), used[..=shared].join("::")));
        }
    }
    // An import of a file that imports nothing is on no cycle. What is left in the end is.
    loop {
        let importers: BTreeSet<String> = between_siblings
            .iter()
            .map(|(from, _)| from.clone())
            .collect();
        let before = between_siblings.len();
        between_siblings.retain(|(_, to)| importers.contains(to));
        if between_siblings.len() == before {
            break;
        }
    }
    assert_eq!(between_siblings, BTreeSet::new());
}

#[test]
fn only_the_command_line_uses_clap_and_logic_uses_no_runtime() {
    let mut wrong = Vec::new();
    for (file, imports) in Crate::read().0 {
        let Some(module) = file.first() else {
            continue;
        };
        let is_pure = (rank("model")..=rank("diagnose")).contains(&rank(module));
        for (_, path) in imports.paths.iter().filter(|(_, path)| path.len() > 1) {
            let does_io = path[0] == "tokio"
                || (path[0] == "std" && ["fs", "net", "process", "thread"].contains(&&*path[1]));
            if (path[0] == "clap" && module != "cli") || (is_pure && does_io) {
                wrong.push(format!("{} uses {}", file.join("::"), path.join("::")));
            }
        }
    }
    assert_eq!(wrong, [""; 0]);
}

#[test]
fn the_manual_lists_the_modules_in_this_order() {
    let manual = include_str!("../docs/architecture.md");
    let rows = manual.lines().filter_map(|line| line.split('|').nth(2));
    let listed: Vec<&str> = rows
        .flat_map(|cell| cell.split('`').skip(1).step_by(2))
        .collect();
    let expected: Vec<&str> = LAYERS
        .iter()
        .flat_map(|(_, modules)| modules.iter().copied())
        .collect();
    assert_eq!(listed[..expected.len().min(listed.len())], expected);
}
