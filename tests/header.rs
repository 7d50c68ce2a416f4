//! The committed C headers, and the signatures of the op table, are what the source makes of them.

use std::path::Path;
use std::{env, fs};

use cbindgen::{Builder, Config};
use tannin::{OP_TABLE, TableOp};

const TOY_PREAMBLE: &str = "\
// The calls of the `toy` gem's ggml shim that tannin.h does not have. See docs/toy.md.
//
// Shapes here are ggml's: [ne0, ne1, ...], innermost axis first. Strides and offsets are bytes.
// Handles, errors and threads are as in tannin.h, except that an absent optional operand is NULL,
// and that a call which only returns a length or a size gives 0 when it fails.
//
// Generated from src/capi/toy by `make header`. Do not edit.";

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn generate(source: &str, adjust: impl FnOnce(&mut Config)) -> String {
    let (mut config, mut text) = (Config::from_file(root().join("cbindgen.toml")).unwrap(), vec![]);
    adjust(&mut config);
    let builder = Builder::new().with_config(config).with_src(root().join(source));
    builder.generate().unwrap().write(&mut text);
    String::from_utf8(text).unwrap()
}

fn check(name: &str, generated: &str) {
    let header = root().join(name);
    if env::var_os("TANNIN_WRITE_HEADER").is_some() {
        fs::write(&header, generated).unwrap();
    }
    assert!(
        fs::read_to_string(header).unwrap() == generated,
        "{name} has drifted; run `make header`"
    );
}

#[test]
fn the_header_matches_the_source() {
    // cbindgen tags all structs or none, and only this one, which points to its like, needs a tag.
    let generated = generate("src/capi/mod.rs", |_| {})
        .replace("struct {\n  // Its key", "struct tnn_metadata {\n  // Its key")
        .replace("const tnn_metadata *items", "const struct tnn_metadata *items");
    let (before, after) = generated.split_at(generated.find("// a where `condition`").unwrap());
    let calls: String = OP_TABLE.iter().map(declaration).collect();
    check("include/tannin.h", &[before, &calls, after].concat());
}

fn comment(op: &TableOp, mark: &str) -> String {
    op.text.iter().map(|line| format!("{mark}{line}\n")).collect()
}

fn declaration(op: &TableOp) -> String {
    let operands: String = op.operands.iter().map(|name| format!(", tnn_tensor *{name}")).collect();
    format!("{}tnn_tensor *tnn_{}(tnn_session *s{operands});\n\n", comment(op, "//"), op.name)
}

#[test]
fn the_signatures_of_the_op_table_match_the_source() {
    let signature = |op: &TableOp| {
        let other = if op.operands.len() > 1 { "T | Numeric other" } else { "" };
        format!("{}      def {}: ({other}) -> T\n", comment(op, "      #"), op.name)
    };
    let methods: Vec<_> = OP_TABLE.iter().filter(|op| !op.gives_bool).map(signature).collect();
    let text = format!(
        "# Generated from src/op_table.rs by `make header`. Do not edit.\n\
         module Tannin\n  module Ops[T]\n    module Table[T]\n{}    end\n  end\nend\n",
        methods.join("\n")
    );
    check("bindings/ruby/sig/op_table.rbs", &text);
}

#[test]
fn the_header_for_toy_matches_the_source() {
    let generated = generate("src/capi/toy/mod.rs", |config| {
        config.header = Some(TOY_PREAMBLE.into());
        config.include_guard = Some("TANNIN_TOY_H".into());
        (config.sys_includes, config.includes) = (vec![], vec!["tannin.h".into()]);
    });
    check("include/tannin_toy.h", &generated);
}
