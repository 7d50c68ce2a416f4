//! The core's cache, holding Ruby objects: the traces of a compiled function.

use std::cell::RefCell;

use magnus::prelude::*;
use magnus::rb_sys::AsRawValue;
use magnus::typed_data::{Obj, Writebarrier};
use magnus::value::Opaque;
use magnus::{DataTypeFunctions, RArray, RModule, Ruby, TypedData, Value, gc};
use rustc_hash::FxHashMap;

use crate::entry::{define_class, function, method};

type Result<T> = std::result::Result<T, magnus::Error>;

/// Nothing calls Ruby, or makes an object, while it is borrowed to be changed.
#[derive(TypedData)]
#[magnus(class = "Tannin::Native::Cache", free_immediately, mark, wb_protected)]
struct Cache(RefCell<tannin::Cache<Opaque<Value>>>);

impl DataTypeFunctions for Cache {
    fn mark(&self, marker: &gc::Marker) {
        self.0.borrow().entries().for_each(|(_, &value)| marker.mark(value));
    }
}

impl Cache {
    fn new(capacity: Option<usize>) -> Self {
        Self(tannin::Cache::new(capacity).into())
    }

    /// Those with this `hash`, or all, the most recently used first.
    fn values(ruby: &Ruby, this: &Self, hash: Option<i64>) -> RArray {
        let cache = this.0.borrow();
        let own = cache.entries().filter(|entry| hash.is_none_or(|hash| entry.0 == hash as u64));
        ruby.ary_from_iter(own.map(|entry| *entry.1))
    }

    fn touch(ruby: &Ruby, this: &Self, hash: i64, value: Value) {
        this.0.borrow_mut().get(hash as u64, |own| is(ruby, own, value));
    }

    /// `sizes` has pairs of a value and its bytes.
    fn insert(ruby: &Ruby, this: Obj<Self>, hash: i64, value: Value, sizes: RArray) -> Result<()> {
        let size = |pair| <(Value, usize)>::try_convert(pair).map(|own| (own.0.as_raw(), own.1));
        let sizes: FxHashMap<_, _> = sizes.into_iter().map(size).collect::<Result<_>>()?;
        let bytes =
            |&own: &Opaque<Value>| sizes.get(&ruby.get_inner(own).as_raw()).map_or(0, |n| *n);
        this.0.borrow_mut().insert(hash as u64, value.into(), bytes);
        this.writebarrier(value);
        Ok(())
    }

    fn delete(ruby: &Ruby, this: &Self, value: Value) {
        this.0.borrow_mut().retain(|own| !is(ruby, own, value));
    }

    fn hits(&self) -> u64 {
        self.0.borrow().hits
    }

    fn misses(&self) -> u64 {
        self.0.borrow().misses
    }
}

fn is(ruby: &Ruby, own: &Opaque<Value>, value: Value) -> bool {
    ruby.get_inner(*own).as_raw() == value.as_raw()
}

pub fn define(ruby: &Ruby, native: RModule) -> Result<()> {
    let class = define_class::<Cache>(ruby, native, "Cache")?;
    class.define_singleton_method("new", function!(Cache::new, 1))?;
    class.define_method("values", method!(Cache::values, 1))?;
    class.define_method("touch", method!(Cache::touch, 2))?;
    class.define_method("insert", method!(Cache::insert, 3))?;
    class.define_method("delete", method!(Cache::delete, 1))?;
    class.define_method("hits", method!(Cache::hits, 0))?;
    class.define_method("misses", method!(Cache::misses, 0))
}
