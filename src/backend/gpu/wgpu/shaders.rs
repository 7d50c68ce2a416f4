//! Puts each shader together from the files of the folder `kernels`.
//!
//! WGSL cannot pass a buffer to a function, and has no includes or generics. So the files are cut
//! into pieces by lines that begin with `#`:
//!
//! | Line | Meaning |
//! |---|---|
//! | `#kernel name threads` | Begins a kernel, which defines `run` |
//! | `#template name(X, Y)` | Begins a piece, in which `$X` stands for the first argument |
//! | `#use name(a, b)` | Adds a template, once for each list of arguments |
//! | `#takes a: kind, b: kind` | The next parameters, in the order in which a launch gives them |
//! | `#for N count line` | Repeats the line, with `$N` from 0. The count is a number or a constant |
//! | `#across` | The kernel uses blocks along y |
//!
//! A kind is one of [`Kind`], or else a template that is given the parameter's name. A shader is
//! compiled for each set of values of its constants. `{{unary op}}` becomes `unary_gelu` if the
//! constant `op` is that op's number. `binary` and `dtype` are alike, and any other word is
//! followed by the number itself. Parameters must not depend on such a choice.

use std::fmt::Write as _;

use once_cell::race::OnceBox;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::backend::gpu::script::{Arguments, Launch};
use crate::backend::gpu::tensor::Pointer;
use crate::error::{Result, ensure, error};
use crate::graph::{Binary, Unary};
use crate::tensor::{DType, MAX_RANK};

macro_rules! files {
    ($($name:literal)*) => { [$(include_str!(concat!("kernels/", $name, ".wgsl"))),*] };
}

const FILES: [&str; 21] = files!(
    "attention" "attention_backward" "blocks" "chain" "conv" "elementwise" "indexing" "linalg" "loss"
    "math" "norm" "numbers" "positions" "reduce" "routed" "scores" "shape" "sort" "threads" "update"
    "view"
);

/// The binding after those of the arguments and the fault record.
const FIRST_TENSOR: u32 = 2;

/// What a device's shaders are specialised for.
#[derive(Clone, Copy)]
pub struct Traits {
    pub has_subgroups: bool,
    pub is_software: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    /// `u32`, `f32` and `u64`, which is two words.
    Unsigned,
    Float,
    Wide,
    /// `array`: a word for each axis. The name stands for the index of the first among the
    /// arguments.
    Array,
    /// `const`: a word that the shader is compiled for.
    Constant,
    /// `true`: a flag without which the kernel does not exist.
    Required,
    /// `address`: a pointer, for which `_given` and `_binding` are constants, and `_at` is the
    /// offset in bytes within the binding.
    Address,
}

struct Parameter {
    name: String,
    kind: Kind,
    /// Its offset among the arguments.
    at: usize,
}

/// A kernel, for any values of its constants.
pub struct Shader {
    pub name: &'static str,
    pub is_across: bool,
    threads: u32,
    parameters: Vec<Parameter>,
    bytes: usize,
}

/// A kernel, with its module's values and those of its constants.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Variant {
    name: &'static str,
    values: [u32; 2],
    /// By parameter. That of a pointer is whether it is given, and most are zero.
    constants: Vec<u32>,
}

/// The names of its arguments, and its lines.
type Template = (Vec<&'static str>, Vec<&'static str>);

struct Library {
    templates: FxHashMap<&'static str, Template>,
    shaders: FxHashMap<&'static str, Shader>,
}

/// One shader on its way. Without `constants`, it only finds the parameters.
struct Expansion<'a> {
    templates: &'a FxHashMap<&'static str, Template>,
    constants: Option<&'a FxHashMap<String, u32>>,
    used: FxHashSet<String>,
    shader: Shader,
    text: String,
}

fn library() -> Result<&'static Library> {
    static LIBRARY: OnceBox<Library> = OnceBox::new();
    LIBRARY.get_or_try_init(|| Library::parse().map(Box::new))
}

/// The shader of `launch`, if there is one.
pub fn of(launch: &Launch) -> Result<&'static Shader> {
    let (name, arguments) = (launch.kernel.1.to_string_lossy(), &launch.arguments);
    let is_met = |own: &Parameter| own.kind != Kind::Required || word(arguments, own.at) != 0;
    let shader = library()?.shaders.get(&*name);
    let shader = shader.ok_or_else(|| error!(Backend, "there is no shader for {name}"))?;
    ensure!(shader.bytes == arguments.bytes.len(), Internal, "{name} takes other arguments");
    ensure!(shader.parameters.iter().all(is_met), Backend, "there is no such shader for {name}");
    Ok(shader)
}

pub fn end_pass() -> Variant {
    Variant { name: "end_pass", values: [0; 2], constants: Vec::new() }
}

/// One variant of every kernel, with all of its pointers given.
#[cfg(test)]
pub fn samples() -> Result<Vec<Variant>> {
    let sample = |shader: &Shader| {
        let given = shader.parameters.iter().map(|own| u32::from(own.kind == Kind::Address));
        Variant { name: shader.name, values: [2; 2], constants: given.collect() }
    };
    Ok(library()?.shaders.values().map(sample).collect())
}

fn word(arguments: &Arguments, at: usize) -> u32 {
    bytemuck::pod_read_unaligned(&arguments.bytes[at..][..4])
}

/// `name(a, b)`, or a name alone.
fn call(text: &str) -> (&str, Vec<&str>) {
    match text.trim_end_matches(')').split_once('(') {
        Some((name, arguments)) => (name, arguments.split(", ").collect()),
        None => (text, Vec::new()),
    }
}

impl Library {
    fn parse() -> Result<Self> {
        let (mut templates, mut kernels) = (FxHashMap::<_, Template>::default(), Vec::new());
        let lines = FILES.iter().flat_map(|file| file.lines());
        let mut current = "";
        for line in lines.filter(|line| !line.is_empty() && !line.trim_start().starts_with("//")) {
            let arguments;
            if let Some(rest) = line.strip_prefix("#template ") {
                (current, arguments) = call(rest);
            } else if let Some((name, threads)) =
                line.strip_prefix("#kernel ").and_then(|rest| rest.split_once(' '))
            {
                (current, arguments) = (name, Vec::new());
                kernels.push((name, threads.parse().unwrap_or(0)));
            } else {
                templates.entry(current).or_default().1.push(line);
                continue;
            }
            let is_new = templates.insert(current, (arguments, Vec::new())).is_none();
            ensure!(is_new, Internal, "two pieces of WGSL are named {current}");
        }
        let shader =
            |(name, threads)| Ok((name, Expansion::of(&templates, name, threads, None)?.shader));
        let shaders = kernels.into_iter().map(shader).collect::<Result<_>>()?;
        Ok(Self { templates, shaders })
    }
}

impl<'a> Expansion<'a> {
    fn of(
        templates: &'a FxHashMap<&'static str, Template>,
        name: &'static str,
        threads: u32,
        constants: Option<&'a FxHashMap<String, u32>>,
    ) -> Result<Self> {
        let shader = Shader { name, is_across: false, threads, parameters: Vec::new(), bytes: 0 };
        let mut this =
            Self { templates, constants, used: Default::default(), shader, text: String::new() };
        this.add("entry").and_then(|()| this.add(name)).map(|()| this)
    }

    fn add(&mut self, used: &str) -> Result<()> {
        if !self.used.insert(used.into()) {
            return Ok(());
        }
        let (name, arguments) = call(used);
        let found = self.templates.get(name).filter(|(names, _)| names.len() == arguments.len());
        let (names, lines) =
            found.ok_or_else(|| error!(Internal, "no piece of WGSL suits {used}"))?;
        lines.iter().try_for_each(|line| {
            let fill = |line: String, (name, argument): (_, &&str)| {
                line.replace(&format!("${name}"), argument)
            };
            self.add_line(&names.iter().zip(&arguments).fold(line.to_string(), fill))
        })
    }

    /// A line that depends on a constant is left out while those are not known.
    fn add_line(&mut self, line: &str) -> Result<()> {
        if let ["#for", name, count, rest] = Vec::from_iter(line.splitn(4, ' '))[..] {
            let count =
                count.parse().or_else(|_| self.constant(count).map(Option::unwrap_or_default))?;
            let name = format!("${name}");
            return (0..count)
                .try_for_each(|at| self.add_line(&rest.replace(&name, &at.to_string())));
        }
        if let Some((before, rest)) = line.split_once("{{")
            && let Some((choice, after)) = rest.split_once("}}")
        {
            let Some(chosen) = self.chosen(choice)? else { return Ok(()) };
            return self.add_line(&format!("{before}{chosen}{after}"));
        }
        match line.split_once(' ').unwrap_or((line, "")) {
            ("#use", used) => self.add(used)?,
            ("#takes", list) => list.split(", ").try_for_each(|parameter| self.take(parameter))?,
            ("#across", _) => self.shader.is_across = true,
            _ => self.text.extend([line, "\n"]),
        }
        Ok(())
    }

    fn constant(&self, name: &str) -> Result<Option<u32>> {
        let missing = || error!(Internal, "{} has no constant {name}", self.shader.name);
        self.constants.map(|all| all.get(name).copied().ok_or_else(missing)).transpose()
    }

    fn chosen(&self, choice: &str) -> Result<Option<String>> {
        let (family, constant) = choice.split_once(' ').unwrap_or((choice, ""));
        let Some(value) = self.constant(constant)? else { return Ok(None) };
        let label = match family {
            "unary" => Unary::ALL.get(value as usize).map(|op| op.name()),
            "binary" => Binary::ALL.get(value as usize).map(|op| op.name()),
            "dtype" => DType::from_code(value as i32).ok().map(DType::name),
            _ => return Ok(Some(format!("{family}_{value}"))),
        };
        let label = label.ok_or_else(|| error!(Internal, "there is no {family} {value}"))?;
        Ok(Some(format!("{family}_{label}")))
    }

    fn take(&mut self, parameter: &str) -> Result<()> {
        let (name, kind) = parameter.split_once(": ").unwrap_or((parameter, ""));
        // They lie as in C.
        let (kind, size, alignment) = match kind {
            "u32" => (Kind::Unsigned, 4, 4),
            "f32" => (Kind::Float, 4, 4),
            "u64" => (Kind::Wide, 8, 8),
            "array" => (Kind::Array, 4 * MAX_RANK, 4),
            "const" => (Kind::Constant, 4, 4),
            "true" => (Kind::Required, 4, 4),
            "address" => (Kind::Address, 8, 8),
            template => return self.add(&format!("{template}({name})")),
        };
        let at = self.shader.bytes.next_multiple_of(alignment);
        self.shader.parameters.push(Parameter { name: name.into(), kind, at });
        self.shader.bytes = at + size;
        Ok(())
    }
}

impl Shader {
    /// The size of its uniform buffer, whose last word stays zero.
    pub fn argument_bytes(&self) -> usize {
        (self.bytes + 4).next_multiple_of(16)
    }

    /// The pointers that get a binding, in order, each with its offset among the arguments.
    pub fn bound(&self, arguments: &Arguments) -> impl Iterator<Item = (usize, Pointer)> {
        let is_address =
            |at| self.parameters.iter().any(|own| own.at == at && own.kind == Kind::Address);
        arguments
            .pointers
            .iter()
            .copied()
            .filter(move |&(at, own)| !own.is_null() && is_address(at))
    }

    pub fn variant(&self, Launch { kernel, arguments, .. }: &Launch) -> Variant {
        let bound: Vec<_> = self.bound(arguments).map(|(at, _)| at).collect();
        let constants = self.parameters.iter().map(|own| match own.kind {
            Kind::Constant => word(arguments, own.at),
            Kind::Address => bound.contains(&own.at).into(),
            _ => 0,
        });
        Variant { name: self.name, values: kernel.0.values, constants: constants.collect() }
    }
}

impl Variant {
    pub fn shader(&self) -> Result<&'static Shader> {
        Ok(&library()?.shaders[self.name])
    }

    #[cfg(test)]
    pub fn with(&self, constant: &str, value: u32) -> Self {
        let (mut other, all) = (self.clone(), &self.shader().unwrap().parameters);
        other.constants[all.iter().position(|own| own.name == constant).unwrap()] = value;
        other
    }

    /// Its WGSL, and how many bindings that has.
    pub fn source(&self, traits: Traits) -> Result<(String, u32)> {
        let (shader, mut bindings) = (self.shader()?, FIRST_TENSOR);
        let mut constants: FxHashMap<String, u32> = [
            ("THREADS", shader.threads),
            ("ARGUMENT_ROWS", shader.argument_bytes() as u32 / 16),
            ("FIRST_VARIANT", self.values[0]),
            ("SECOND_VARIANT", self.values[1]),
            ("HAS_SUBGROUPS", traits.has_subgroups.into()),
            ("IS_SOFTWARE", traits.is_software.into()),
        ]
        .into_iter()
        .map(|(name, value)| (name.into(), value))
        .collect();
        let (mut text, mut reading) = (String::new(), String::new());
        let mut declare = |name: &str, of_type: &str, value: String| {
            let _ = writeln!(text, "var<private> {name}: {of_type};");
            let _ = writeln!(reading, "  {name} = {value};");
        };
        for (Parameter { name, kind, at }, &constant) in
            shader.parameters.iter().zip(&self.constants)
        {
            let [first, second] = [0, 1].map(|more| format!("argument({}u)", at / 4 + more));
            match kind {
                Kind::Unsigned => declare(name, "u32", first),
                Kind::Float => declare(name, "f32", format!("bitcast<f32>({first})")),
                Kind::Wide => declare(name, "vec2u", format!("vec2u({first}, {second})")),
                Kind::Array => _ = constants.insert(name.clone(), *at as u32 / 4),
                Kind::Constant => _ = constants.insert(name.clone(), constant),
                Kind::Required => {}
                Kind::Address => {
                    declare(&format!("{name}_at"), "u32", first);
                    constants.insert(format!("{name}_given"), constant);
                    constants.insert(format!("{name}_binding"), bindings);
                    bindings += constant;
                }
            }
        }
        for (name, value) in &constants {
            let _ = writeln!(text, "const {name} = {value}u;");
        }
        let body =
            Expansion::of(&library()?.templates, self.name, shader.threads, Some(&constants))?.text;
        Ok((format!("{text}fn read_arguments() {{\n{reading}}}\n{body}"), bindings))
    }
}
