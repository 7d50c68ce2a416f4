//! The core's op table, as Ruby sees and calls it.

use magnus::prelude::*;
use magnus::{RArray, RModule, Ruby, Value};
use tannin::{
    ErrorKind, Generator, Interpolation, LossReduction, OP_TABLE, Padding, Setting, TableOp, Tensor,
};

use crate::argument::Argument;
use crate::error::{Result, refuse};
use crate::ops::{Nodes, Op};

/// The arguments are all of the row's operands and settings, in order. A setting of nil is any default.
pub fn read(name: &str, arguments: RArray) -> Result<Op> {
    let Some(op) = OP_TABLE.iter().find(|op| op.name == name) else {
        return refuse(ErrorKind::Internal, format!("there is no op named {name}"));
    };
    let mut indices = 0..;
    let mut next = || arguments.entry::<Value>(indices.next().unwrap_or_default());
    let (mut operands, mut settings) = (Vec::new(), Vec::new());
    for name in op.operands {
        operands.push(Some(Tensor::read(name_in_ruby(op, name), next()?)?));
    }
    for name in op.optional {
        operands.push(Option::read(name, next()?)?);
    }
    for (name, like, is_default) in op.settings {
        let value = next()?;
        settings.push(if *is_default && value.is_nil() {
            like.clone()
        } else {
            setting(name, like, *is_default, value)?
        });
    }
    Ok(Box::new(move |s| {
        (op.apply)(s, &operands, &settings).map(|nodes| match *nodes {
            [node] => Nodes::One(node),
            _ => Nodes::Many(nodes),
        })
    }))
}

fn name_in_ruby(op: &TableOp, operand: &'static str) -> &'static str {
    match (op.operands, operand) {
        (["a", "b"], "a") => "x",
        (["a", "b"], _) => "other",
        (_, own) => own,
    }
}

fn setting(name: &str, like: &Setting, has_default: bool, value: Value) -> Result<Setting> {
    Ok(match like {
        Setting::Count(_) => Setting::Count(usize::read(name, value)?),
        Setting::Pair(_) => Setting::Pair(Argument::read(name, value)?),
        Setting::Wholes(_) => Setting::Wholes(Vec::read(name, value)?),
        Setting::Factors(_) => Setting::Factors(Vec::read(name, value)?),
        Setting::Padding(_) => Setting::Padding(Padding::read(name, value)?),
        Setting::Interpolation(_) => Setting::Interpolation(Interpolation::read(name, value)?),
        Setting::Real(_) => Setting::Real(f32::read(name, value)?),
        Setting::Whole(_) => Setting::Whole(i32::read(name, value)?),
        Setting::Loss(_) => Setting::Loss(LossReduction::read(name, value)?),
        Setting::Axis(_) => Setting::Axis(isize::read(name, value)?),
        Setting::Flag(_) => Setting::Flag(bool::read(name, value)?),
        Setting::Keep(_) => Setting::Keep(bool::read(name, value)?),
        Setting::Generator(_) => Setting::Generator(Some(Generator::read(name, value)?)),
        Setting::Axes(_) => match Vec::read(name, value)? {
            // NumPy takes it for no axes, and PyTorch for all.
            axes if axes.is_empty() && has_default => {
                let message = format!("{name} is empty; name an axis, or give nil for all");
                return refuse(ErrorKind::Argument, message);
            }
            axes => Setting::Axes(axes),
        },
    })
}

/// `Native::OP_TABLE` has each op that is a method under its own name: how many operands follow the
/// receiver, the names of the optional ones and of the settings, and how many of those are positional.
pub fn define(ruby: &Ruby, native: RModule) -> std::result::Result<(), magnus::Error> {
    let row = |op: &TableOp| {
        let optional = ruby.ary_from_iter(op.optional.iter().map(|name| ruby.to_symbol(name)));
        let settings = ruby.ary_from_iter(op.settings.iter().map(|own| ruby.to_symbol(own.0)));
        (ruby.to_symbol(op.name), (op.operands.len() - 1, optional, settings, op.positional()))
    };
    let table = ruby.hash_from_iter(OP_TABLE.iter().filter(|op| op.has_method()).map(row));
    table.freeze();
    native.const_set("OP_TABLE", table)
}
