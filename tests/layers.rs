//! The harness's modules import only downwards, so there is no cycle among them.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

/// From the top. `cli` is a crate of its own, above them all.
#[rustfmt::skip]
const LAYERS: [&str; 16] = [
    "explore", "suite", "api", "report", "run", "supervisor", "judge", "scenario", "faults", "space",
    "os", "options", "outcome", "reading", "vocabulary", "text",
];

fn files(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| files(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.into()],
    }
}

/// The layers that `source` names, directly or through what lib.rs exports.
fn imports(source: &str) -> BTreeSet<&str> {
    let code = source.lines().filter(|line| !line.trim_start().starts_with("//"));
    let paths = Regex::new(r"crate::(\w+|\{[^}]*\})").unwrap();
    let names = code
        .flat_map(|line| paths.captures_iter(line))
        .flat_map(|found| found.get(1).unwrap().as_str().trim_matches(['{', '}']).split(", "));
    let layer_of = |name| match name {
        "Assert" | "Error" | "Run" => "api",
        "Backend" | "Isolation" | "Options" => "options",
        "Outcome" => "outcome",
        "Scenario" => "scenario",
        name => name,
    };
    names.map(layer_of).collect()
}

#[test]
fn every_form_of_import_is_seen() {
    let source =
        "use crate::os::maps;\nuse crate::{Outcome, text};\n// crate::api\ncrate::run::f()";
    assert_eq!(imports(source), ["os", "outcome", "run", "text"].into());
}

#[test]
fn each_module_imports_only_those_below_it() {
    let harness = Path::new(env!("CARGO_MANIFEST_DIR")).join("harness");
    for entry in fs::read_dir(harness).unwrap().map(|entry| entry.unwrap().path()) {
        let module = entry.file_stem().unwrap().to_str().unwrap();
        if module == "lib" || module == "cli" {
            continue;
        }
        let level = LAYERS.iter().position(|layer| *layer == module).expect(module);
        for file in files(&entry) {
            let source = fs::read_to_string(&file).unwrap();
            assert!(!source.contains("crate::{\n"), "{}: split the import", file.display());
            for import in imports(&source) {
                assert!(LAYERS[level..].contains(&import), "{} uses {import}", file.display());
            }
        }
    }
}
