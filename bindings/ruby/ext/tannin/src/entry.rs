//! The ways in from Ruby. They are magnus's, except that a panic is an ordinary exception: one that
//! reached magnus would end the process.

use magnus::{Error, Module, RClass, Ruby, TypedData};

/// Defines the class that wraps `T`, and has magnus look it up now. Left to the first use, that
/// would call Ruby under a lock, for which another thread could wait with the GVL in hand.
pub fn define_class<T: TypedData>(
    ruby: &Ruby,
    parent: impl Module,
    name: &str,
) -> Result<RClass, Error> {
    parent.define_class(name, ruby.class_object()).map(|_| T::class(ruby))
}

/// As [`magnus::method!`].
macro_rules! method {
    ($call:expr, $arity:tt) => {
        seq_macro::seq!(N in $arity..=$arity {
            $crate::entry::guarded!(method(this), [Method~N, RubyMethod~N], $call, $arity)
        })
    };
}

/// As [`magnus::function!`].
macro_rules! function {
    ($call:expr, $arity:tt) => {
        seq_macro::seq!(N in $arity..=$arity {
            $crate::entry::guarded!(function(), [Function~N, RubyFunction~N], $call, $arity)
        })
    };
}

/// Guards `$call` and the conversions round it, which one of magnus's two traits provides.
macro_rules! guarded {
    ($kind:ident($($this:ident)?), [$plain:ident, $with_ruby:ident], $call:expr, $arity:tt) => {
        seq_macro::seq!(N in 0..$arity {{
            use magnus::{Ruby, Value};
            use $crate::error::{Result, guard};

            fn entry(ruby: &Ruby, $($this: Value,)? #(argument~N: Value,)*) -> Result<Value> {
                #[allow(unused_imports)]
                use magnus::method::{$plain, $with_ruby};
                guard(|| Ok($call.call_convert_value(ruby, $($this,)? #(argument~N,)*)?))
            }
            magnus::$kind!(entry, $arity)
        }})
    };
}

pub(crate) use {function, guarded, method};
