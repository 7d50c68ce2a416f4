//! Running a stranger's template within bounds.
//!
//! minijinja's fuel pays for instructions and for the bytes that they make. It does not see how deep
//! a value is, nor how large one is that holds the same list many times, and printing or dropping
//! such a value would abort. So the compiled template gets a check after each instruction that can
//! build a value.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use minijinja::machinery::{self, CodeGenerator, Instruction, Instructions, Token};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::ValueKind;
use minijinja::{AutoEscape, Environment, Error, ErrorKind, State, Value};
use rustc_hash::{FxHashMap, FxHashSet};
use serde_json::Map;

use super::python;
use crate::text::{invalid, refusal, without_panics};
use crate::{Reservation, Result, without_forks};

const MAX_SOURCE: usize = 1 << 20;
/// The parser and the compiler recurse for each operator of a chain, bracket and `elif`.
const MAX_CHAIN: usize = 400;
const MAX_BRACKETS: usize = 24;
const MAX_BRANCHES: usize = 100;
/// A call of a macro counts about six.
const MAX_RECURSION: usize = 250;
const MAX_DEPTH: usize = 80;
/// A run that spends its fuel starts again with the next amount, so that the memory which a usual
/// one reserves is small.
const FUEL: [u64; 3] = [1 << 16, 1 << 20, 1 << 23];
pub const BYTES_PER_FUEL: usize = 64;
const BYTES_PER_ITEM: usize = 32;
/// Comparing long strings takes time but little fuel.
const MAX_TIME: Duration = Duration::from_secs(20);
const RENDERING: &str = "to render the chat template";
/// The name of a variable that is 1.
const ONE: &str = "__one";

type Object = Map<String, serde_json::Value>;

fn syntax() -> Result<SyntaxConfig> {
    static IS_READY: AtomicBool = AtomicBool::new(false);
    if !IS_READY.load(Ordering::Acquire) {
        // This makes all of minijinja's lazy statics, so that no fork finds one half made.
        without_forks(|| (Environment::empty(), Environment::new().render_str("{{ 1 }}", ())).1)
            .map_err(faulty)?;
        IS_READY.store(true, Ordering::Release);
    }
    SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build().map_err(faulty)
}

fn describe(error: &Error) -> String {
    let reason = error.detail().map_or_else(|| error.kind().to_string(), str::to_owned);
    let line = error.line().map_or(String::new(), |line| format!(" (line {line})"));
    format!("{reason:.1000}{line}")
}

fn faulty(error: Error) -> crate::Error {
    unusable(&describe(&error))
}

fn unusable(reason: &str) -> crate::Error {
    invalid(format!(
        "the model's chat template cannot be used: {reason}; \
         save another as chat_template.jinja in the model's folder"
    ))
}

/// The source in minijinja's dialect, if it is safe to compile.
pub fn prepare(source: &str) -> Result<String> {
    if source.len() > MAX_SOURCE {
        return Err(unusable(&format!("it has over {MAX_SOURCE} bytes")));
    }
    let source = source.replace("\r\n", "\n").replace('\r', "\n");
    let (mut prepared, mut done) = (String::new(), 0);
    // For each open bracket, the operators since its last comma, and the most before that.
    let mut chains = vec![(0, 0)];
    // For each open `if`, its branches so far.
    let mut branches: Vec<usize> = Vec::new();
    let mut previous = Token::Comma;
    for token in machinery::tokenize(&source, false, syntax()?) {
        let (token, span) = token.map_err(faulty)?;
        let mut replace = |text: &str| {
            prepared.extend([&source[done..span.start_offset as usize], text]);
            done = span.end_offset as usize;
        };
        match (&previous, &token) {
            // This tag only tells `transformers` where the assistant's text is.
            (Token::BlockStart, Token::Ident("generation")) => replace("with"),
            (Token::BlockStart, Token::Ident("endgeneration")) => replace("endwith"),
            (Token::BlockStart, Token::Ident("if")) => branches.push(1),
            (Token::BlockStart, Token::Ident("elif")) => {
                branches.last_mut().into_iter().for_each(|count| *count += 1);
            }
            (Token::BlockStart, Token::Ident("endif")) => drop(branches.pop()),
            (Token::ParenOpen | Token::Comma, Token::Mul) => {}
            // The compiler would work out a product of constants, with no bound.
            (_, Token::Mul) => replace(&format!("* {ONE} *")),
            // It would also join a constant to a string, and not print it as Python does.
            (_, Token::Float(number)) => replace(&format!("({number:?} * {ONE})")),
            _ => {}
        }
        let last = chains.len() - 1;
        match token {
            Token::BlockStart | Token::VariableStart => chains = vec![(0, 0)],
            Token::ParenOpen | Token::BracketOpen | Token::BraceOpen => chains.push((0, 0)),
            Token::ParenClose | Token::BracketClose | Token::BraceClose if last > 0 => {
                chains[last - 1].0 += 1 + chains[last].0.max(chains[last].1);
                chains.pop();
            }
            Token::Comma => chains[last] = (0, chains[last].0.max(chains[last].1)),
            Token::Ident("not" | "and" | "or" | "if" | "is" | "in") => chains[last].0 += 1,
            Token::Ident(_) | Token::Str(_) | Token::String(_) | Token::Int(_) => {}
            _ => chains[last].0 += 1,
        }
        if chains.len() > MAX_BRACKETS
            || chains.iter().map(|chain| chain.0).sum::<usize>() > MAX_CHAIN
            || branches.iter().sum::<usize>() > MAX_BRANCHES
        {
            return Err(unusable(&format!("it is nested too deeply (line {})", span.start_line)));
        }
        previous = token;
    }
    Ok(prepared + &source[done..])
}

pub struct Program<'a> {
    instructions: Instructions<'a>,
    /// The template's text, its strings, and the names of the attributes that it reads.
    pub literals: FxHashSet<String>,
}

impl<'a> Program<'a> {
    pub fn compile(source: &'a str) -> Result<Self> {
        let _memory = Reservation::new(512 * source.len(), RENDERING)?;
        let mut generator = CodeGenerator::new("", source);
        generator.compile_stmt(&machinery::parse(source, "", syntax()?).map_err(faulty)?);
        let plain = generator.finish().0;
        check_jumps(&plain)?;

        let (mut instructions, mut moved) = (Instructions::new("", source), Vec::new());
        let mut len = 0;
        for (index, instruction) in (0..).map_while(|index| Some((index, plain.get(index)?))) {
            moved.push(len);
            let line = plain.get_line(index).unwrap_or(0) as u16;
            for step in with_checks(instruction.clone())? {
                len = instructions.add_with_line(step, line) + 1;
            }
        }
        moved.push(len);
        for index in 0..len {
            if let Some(
                Instruction::Iterate(target)
                | Instruction::Jump(target)
                | Instruction::JumpIfFalse(target)
                | Instruction::JumpIfFalseOrPop(target)
                | Instruction::JumpIfTrueOrPop(target)
                | Instruction::BuildMacro(_, target, _),
            ) = instructions.get_mut(index)
            {
                *target = *moved.get(*target as usize).ok_or_else(|| unusable("a stray jump"))?;
            }
        }

        let tokens = machinery::tokenize(source, false, syntax()?).map_while(|token| token.ok());
        let literals = tokens.filter_map(|(token, _)| match token {
            Token::TemplateData(text) | Token::Str(text) | Token::Ident(text) => Some(text.into()),
            Token::String(text) => Some(text.into()),
            _ => None,
        });
        Ok(Self { instructions, literals: literals.collect() })
    }

    /// `marker` is a character that the template's escaping must leave as it is.
    pub fn render(&self, tokens: &Object, inputs: &Object, marker: Option<char>) -> Result<String> {
        let variables = tokens.iter().chain(inputs);
        let root = python::dict(variables.map(|(name, value)| (name, python::from_json(value))));
        let deadline = Instant::now() + MAX_TIME;
        for fuel in FUEL {
            // A string doubles as it grows, and is copied when it is done.
            let bytes = fuel as usize * BYTES_PER_FUEL;
            let _memory = Reservation::new(3 * bytes, RENDERING)?;
            let limits = Limits { bytes: bytes / 8, deadline, marker };
            let (environment, blocks) = (environment(limits, fuel), BTreeMap::new());
            let mut text = String::new();
            let out = &mut machinery::make_string_output(&mut text);
            let (program, root) = (&self.instructions, root.clone());
            let run = || {
                machinery::eval(&environment, program, root, &blocks, out, AutoEscape::None)
                    .map(drop)
            };
            match without_panics(|| Ok(run())).map_err(|reason| unusable(&reason.to_string()))? {
                Ok(()) if text.len() <= limits.bytes => return Ok(text),
                Err(error) if error.kind() != ErrorKind::OutOfFuel => {
                    // An interrupt is told from other errors here.
                    Reservation::new(0, RENDERING)?;
                    let reason = describe(&error);
                    return Err(refusal(format!("the chat template refuses this: {reason}")));
                }
                _ if Instant::now() > deadline => break,
                _ => {}
            }
        }
        let message = "the chat template takes more time or memory than it is allowed; \
                       shorten the conversation, or use another template";
        Err(crate::Error::new(crate::ErrorKind::Memory, message))
    }
}

/// minijinja's `break` and `continue` do not end the blocks that they leave, and text is then lost.
fn check_jumps(program: &Instructions) -> Result<()> {
    use Instruction::*;
    let all = || (0..).map_while(|index| program.get(index));
    let mut depths = vec![0];
    for instruction in all() {
        let change = match instruction {
            PushLoop(_) | PushWith | BeginCapture(_) => 1,
            PopLoopFrame | PopFrame | EndCapture => -1,
            _ => 0,
        };
        depths.push(depths[depths.len() - 1] + change);
    }
    let leaves = |(instruction, depth): (&Instruction, &i32)| matches!(instruction, Jump(target) if depths.get(*target as usize) != Some(depth));
    match all().zip(&depths).any(leaves) {
        true => Err(unusable("break and continue cannot leave a with, a filter or a set")),
        false => Ok(()),
    }
}

/// What takes the place of `instruction`. No template can spell the names of these filters.
fn with_checks(instruction: Instruction<'_>) -> Result<Vec<Instruction<'_>>> {
    use Instruction::*;
    let filter = |name, arguments| ApplyFilter(name, Some(arguments), !0);
    let check = filter("#check", 1);
    Ok(match instruction {
        // It keeps its arguments, and so could keep the loop itself.
        CallMethod("changed", _) => return Err(unusable("loop.changed is not supported")),
        PushAutoEscape => return Err(unusable("autoescape is not supported")),
        Add => vec![filter("#add", 2), check],
        StringConcat => vec![filter("#concat", 2), check],
        GetItem => vec![filter("#item", 2), check],
        GetAttr(name) if python::DICT_METHODS.contains(&name) => {
            vec![LoadConst(name.into()), filter("#method", 2)]
        }
        PushLoop(_) => vec![filter("#iterate", 1), instruction],
        SetAttr(name) => vec![Swap, LoadConst(name.into()), filter("#store", 2), Swap, instruction],
        BuildList(_)
        | BuildMap(_)
        | BuildTuple(_)
        | Mul
        | Slice
        | ApplyFilter(..)
        | CallFunction(..)
        | CallMethod(..)
        | CallObject(_)
        | PerformTest(..)
        | Iterate(_)
        | Eq
        | Ne
        | Gt
        | Gte
        | Lt
        | Lte
        | In
        | CompareAndPreserve(_) => vec![instruction, check],
        _ => vec![instruction],
    })
}

fn environment(limits: Limits, fuel: u64) -> Environment<'static> {
    let mut environment = python::environment(limits);
    environment.set_fuel(Some(fuel));
    environment.set_recursion_limit(MAX_RECURSION);
    environment.add_global(ONE, 1);
    environment.add_filter("#check", move |state: &State, value: Value| limits.check(state, value));
    environment.add_filter("#store", move |state: &mut State, value: Value, name: Arc<str>| {
        let bytes = limits.weigh(state, &value, 1)?;
        // A namespace has no more than the largest value that was ever stored under each name.
        let stored = state.get_or_insert_extension_with(Stored::default);
        let most = stored.most.entry(name).or_default();
        stored.total += bytes.saturating_sub(*most);
        *most = bytes.max(*most);
        limits.allow(stored.total).map(|()| value)
    });
    environment
}

#[derive(Default)]
struct Stored {
    most: FxHashMap<Arc<str>, usize>,
    total: usize,
}

#[derive(Clone, Copy)]
pub struct Limits {
    /// The size of the largest value, with all that it holds.
    bytes: usize,
    deadline: Instant,
    pub marker: Option<char>,
}

impl Limits {
    pub fn allow(&self, bytes: usize) -> Result<(), Error> {
        if bytes <= self.bytes { Ok(()) } else { Err(ErrorKind::OutOfFuel.into()) }
    }

    fn check(&self, state: &State, value: Value) -> Result<Value, Error> {
        Reservation::new(0, RENDERING).map_err(python::fail)?;
        if Instant::now() > self.deadline {
            return Err(ErrorKind::OutOfFuel.into());
        }
        if !is_stateful(&value, "Loop") {
            self.weigh(state, &value, 0)?;
        }
        // A lazy sequence hides the ones that it is made of.
        if value.kind() == ValueKind::Iterable {
            let items: Vec<Value> = value.try_iter()?.collect();
            return state.consume_fuel(items.len() as u64).map(|()| items.into());
        }
        Ok(value)
    }

    /// About the bytes of `value` if nothing in it were shared. It lies `depth` deep in another.
    pub fn weigh(&self, state: &State, value: &Value, depth: usize) -> Result<usize, Error> {
        let (mut bytes, mut items) = (0, 0);
        self.walk(value, depth, &mut bytes, &mut items)?;
        state.consume_fuel(items / 8).map(|()| bytes)
    }

    fn walk(
        &self,
        value: &Value,
        depth: usize,
        bytes: &mut usize,
        items: &mut u64,
    ) -> Result<(), Error> {
        *bytes += BYTES_PER_ITEM + value.as_str().map_or(0, str::len);
        *items += 1;
        self.allow(*bytes)?;
        let Some(object) = value.as_object() else { return Ok(()) };
        if depth > MAX_DEPTH {
            return Err(python::fail(format!("a value is nested over {MAX_DEPTH} deep")));
        } else if depth > 0 && (is_stateful(value, "Namespace") || is_stateful(value, "Loop")) {
            return Err(python::fail("a namespace or a loop cannot be kept inside another value"));
        }
        let mut visit = |item: Value| self.walk(&item, depth + 1, bytes, items);
        if value.kind() == ValueKind::Map {
            object
                .try_iter_pairs()
                .into_iter()
                .flatten()
                .flat_map(<[_; 2]>::from)
                .try_for_each(visit)
        } else {
            object.try_iter().into_iter().flatten().try_for_each(&mut visit)
        }
    }
}

/// Whether `value` is minijinja's object of this name, which can change after it is weighed.
pub fn is_stateful(value: &Value, name: &str) -> bool {
    value.as_object().is_some_and(|object| object.type_name().ends_with(name))
}
