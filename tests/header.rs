//! The committed C headers, and the signatures of the op table, are what the source makes of them.

use std::path::Path;
use std::{env, fs};

use cbindgen::{Builder, Config};
use tannin::{Gives, OP_TABLE, Setting, TableOp};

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
    let (before, after) =
        generated.split_at(generated.find("// A TNN_F32 constant with no axes").unwrap());
    let calls: String = OP_TABLE.iter().map(declaration).collect();
    check("include/tannin.h", &[before, &calls, after].concat());
}

fn comment(op: &TableOp, mark: &str) -> String {
    op.text.iter().map(|line| format!("{mark}{line}\n")).collect()
}

fn declaration(op: &TableOp) -> String {
    let mut parameters = vec!["tnn_session *s".to_string()];
    let (mut text, mut note) = (comment(op, "//"), String::new());
    parameters.extend(op.operands.iter().chain(op.optional).map(|x| format!("tnn_tensor *{x}")));
    for (name, default, _) in op.settings {
        parameters.push(match default {
            Setting::Real(_) => format!("double {name}"),
            Setting::Axes(_) => format!("const int *{name}, size_t count"),
            Setting::Count(_) => format!("int64_t {name}"),
            Setting::Pair(_) => format!("int {name}_h, int {name}_w"),
            Setting::Wholes(_) => format!("const int64_t *{name}, size_t {name}_count"),
            Setting::Factors(_) => format!("const double *{name}, size_t {name}_count"),
            Setting::Generator(_) => format!("tnn_generator *{name}"),
            _ => format!("int {name}"),
        });
        note += &match default {
            Setting::Keep(_) => {
                format!("// `dim` has `count` axes, and `{name}` is 0 or TNN_KEEP_AXES.\n")
            }
            Setting::Loss(_) => format!("// `{name}` is a TNN_REDUCE_*.\n"),
            Setting::Padding(_) => format!("// `{name}` is a TNN_PAD_*.\n"),
            Setting::Interpolation(_) => format!("// `{name}` is a TNN_INTERPOLATE_*.\n"),
            _ => String::new(),
        };
    }
    if !op.optional.is_empty() {
        text += "// TNN_NONE leaves an operand out.\n";
    }
    for name in op.more_results {
        parameters.push(format!("tnn_tensor **{name}"));
        text +=
            &format!("// Unless `{name}` is NULL, it receives that tensor, or NULL on failure.\n");
    }
    let start = format!("tnn_tensor *{}(", op.symbol);
    let fits = start.len() + parameters.join(", ").len() + 2 <= 100;
    let between = if fits { ", ".into() } else { format!(",\n{}", " ".repeat(start.len())) };
    format!("{text}{note}{start}{});\n\n", parameters.join(&between))
}

/// The parameters and the result of an op's method.
fn signature(op: &TableOp, receiver: Option<&str>) -> String {
    let type_of = |setting: &Setting| match setting {
        Setting::Real(_) => "Numeric",
        Setting::Axis(_) | Setting::Whole(_) | Setting::Count(_) => "Integer",
        Setting::Pair(_) => "pair",
        Setting::Factors(_) => "(Array[Numeric] | Numeric)?",
        Setting::Padding(_) | Setting::Interpolation(_) => "(Symbol | String)",
        Setting::Loss(_) => "reduction",
        Setting::Axes(_) | Setting::Wholes(_) => "dims?",
        Setting::Flag(_) | Setting::Keep(_) => "bool",
        Setting::Generator(_) => "Generator",
    };
    let settings = op.settings.iter().map(|(name, default, _)| (*name, type_of(default)));
    let named: Vec<_> =
        op.optional.iter().map(|&x| (x, "(T | Numeric)?")).chain(settings).collect();

    let operands = op.operands[1..].iter().map(|name| format!("T | Numeric {name}"));
    let parameters: Vec<_> = (receiver.map(String::from).into_iter().chain(operands))
        .chain(named[..op.positional()].iter().map(|(name, type_)| format!("?{type_} {name}")))
        .chain(named.iter().map(|(name, type_)| format!("?{name}: {type_}")))
        .collect();
    let result = match (op.gives, op.more_results) {
        (Gives::Bool, _) => "(T | bool)",
        (_, []) => "T",
        _ => "[T, T]",
    };
    format!("({}) -> {result}", parameters.join(", "))
}

#[test]
fn the_signatures_of_the_op_table_match_the_source() {
    let (mut functions, mut methods) = (String::new(), Vec::new());
    for op in OP_TABLE.iter().filter(|op| op.has_method()) {
        let (name, text) = (op.name, comment(op, "      #"));
        functions += &format!("  def self.{name}: [T] {}\n", signature(op, Some("T x")));
        methods.push(format!("{text}      def {name}: {}\n", signature(op, None)));
    }
    let text = format!(
        "# Generated from src/op_table.rs by `make header`. Do not edit.\n\
         module Tannin\n{functions}\n  module Ops[T]\n    module Table[T]\n{}    end\n  end\nend\n",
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
