//! Data goes down the table of modules in docs/architecture.md once: each imports only those above.

use std::fs;
use std::path::{Path, PathBuf};

const MODULES: [&str; 15] = [
    "error", "op_table", "process", "fallible", "tensor", "graph", "autograd", "plan", "backend",
    "formats", "session", "nn", "text", "models", "generate",
];
/// The modules that a user can name. Those from `text` on import no others, which proves that API.
const PUBLIC: [&str; 5] = ["backend", "nn", "text", "models", "generate"];
const BACKENDS: [&str; 3] = ["cpu", "gpu", "reference"];

fn sources(path: PathBuf) -> Vec<PathBuf> {
    match fs::read_dir(&path) {
        _ if path.file_stem().is_some_and(|stem| stem == "tests") => vec![],
        Ok(entries) => entries.flat_map(|entry| sources(entry.unwrap().path())).collect(),
        Err(_) => Some(path).into_iter().filter(|path| path.extension().unwrap() == "rs").collect(),
    }
}

/// The paths from the crate's root that a file names, less its comments and its tests.
fn imports(text: &str, file: &Path) -> Vec<Vec<String>> {
    let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let code = code.replace("#[cfg(doc)]\n", "//");
    let lines: Vec<_> = code.lines().map(|line| line.split("//").next().unwrap()).collect();
    let code = lines.join(" ");
    let own = file.with_extension("");
    let own = own.iter().map(|part| part.to_string_lossy().into_owned());
    let own: Vec<_> = own.filter(|part| part != "mod").collect();

    let words = code.split(|c: char| !(c.is_alphanumeric() || "_:{".contains(c)));
    let resolve = |word: &str| {
        let mut path = own.clone();
        for part in word.trim_start_matches('{').split("::") {
            match part {
                "crate" => path.clear(),
                "super" => _ = path.pop(),
                name => path.push(name.trim_start_matches('{').into()),
            }
        }
        path
    };
    words.filter(|word| word.contains("crate::") || word.contains("super::")).map(resolve).collect()
}

/// What `file`, a path from `src`, imports and must not.
fn trespasses(text: &str, file: &Path) -> Vec<String> {
    let own: Vec<_> = file.with_extension("").iter().map(|part| part.to_owned()).collect();
    let rank = |name: &str| match name {
        "Error" | "ErrorKind" | "Result" => Some(0),
        _ => MODULES.iter().position(|&module| module == name),
    };
    let Some(own_rank) = rank(own[0].to_str().unwrap()) else { return vec![] };
    let in_backend = own.len() > 2 && BACKENDS.iter().any(|&backend| own[1] == backend);
    let is_user = Some(own_rank) >= rank("text");
    let is_wrong = |path: &Vec<String>| {
        if is_user && path[0] != "capi" && !MODULES.contains(&path[0].as_str()) {
            return false; // The crate's root exports it.
        }
        let sibling = path.get(1).filter(|&name| in_backend && own[1] != **name);
        rank(&path[0]).is_none_or(|rank| rank > own_rank)
            || is_user && !PUBLIC.contains(&path[0].as_str())
            || sibling.is_some_and(|name| BACKENDS.contains(&name.as_str()))
    };
    imports(text, file).into_iter().filter(is_wrong).map(|path| path.join("::")).collect()
}

#[test]
fn a_module_imports_only_those_above_it_and_no_back_end_imports_another() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let files = sources(root.clone());
    assert!(files.len() > 100);
    for file in files {
        let (text, file) = (fs::read_to_string(&file).unwrap(), file.strip_prefix(&root).unwrap());
        assert_eq!(trespasses(&text, file), [""; 0], "in {}", file.display());
    }
}

#[test]
fn each_kind_of_trespass_is_found() {
    for (file, text, found) in [
        ("graph/op.rs", "use crate::plan::Plan;", "plan::Plan"),
        ("plan/mod.rs", "fn f(_: crate::Session) {}", "Session"),
        ("tensor/mod.rs", "use super::graph;", "graph"),
        ("session/run.rs", "use crate::capi::table;", "capi::table"),
        ("text/mod.rs", "use crate::process::Reservation;", "process::Reservation"),
        ("text/files.rs", "use crate::models::Model;", "models::Model"),
        ("backend/gpu/mod.rs", "use super::cpu::Cpu;", "backend::cpu::Cpu"),
    ] {
        assert_eq!(trespasses(text, Path::new(file)), [found]);
    }
}
