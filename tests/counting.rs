//! Ops whose shapes depend on values, and those that give lists, against PyTorch's fixture.

mod common;

use common::*;
use serde_json::Value;
use tannin::nn::Graph;
use tannin::{Array, DType, ErrorKind, Result, Session, Workspace};

fn cases(op: &str) -> Vec<Value> {
    let all: Value = serde_json::from_str(include_str!("fixtures/table_pytorch.json")).unwrap();
    let own = all["cases"].as_array().unwrap().iter().filter(|case| case["op"] == op);
    let own: Vec<_> = own.cloned().collect();
    assert!(!own.is_empty(), "{op} has no case");
    own
}

fn array(encoded: &Value) -> Array {
    let shape: Vec<usize> = serde_json::from_value(encoded["shape"].clone()).unwrap();
    let dtype: DType = encoded["dtype"].as_str().unwrap().parse().unwrap();
    let bytes =
        encoded["values"].as_str().unwrap().split_whitespace().flat_map(|word| match dtype {
            DType::F32 => word.parse::<f32>().unwrap().to_ne_bytes(),
            _ => word.parse::<i32>().unwrap().to_ne_bytes(),
        });
    Array::from_bytes(dtype, &shape, &Vec::from_iter(bytes)).unwrap()
}

/// A keyword of a case. The fixture writes a float as text.
fn number(case: &Value, keyword: &str) -> Option<f64> {
    let value = &case["keywords"][keyword];
    value.as_f64().or_else(|| value["number"].as_str()?.parse().ok())
}

/// The values of these cases are exact in float32.
fn check(op: &str, run: impl Fn(&Array, &Value) -> Result<Vec<Array>>) {
    let describe = |x: &Array| {
        format!("{x:?} {:?}", Vec::from_iter(x.bytes().unwrap().numbers().map(|x| x + 0.0)))
    };
    for case in cases(op) {
        let found = run(&array(&case["arguments"][0]), &case).unwrap();
        let wanted = case["results"].as_array().unwrap().iter().map(|x| describe(&array(x)));
        assert_eq!(Vec::from_iter(found.iter().map(describe)), Vec::from_iter(wanted), "{case}");
    }
}

#[test]
fn arrays_are_selected_from_and_counted_as_in_pytorch() {
    check("masked_select", |x, case| Ok(vec![x.masked_select(&array(&case["arguments"][1]))?]));
    check("nonzero", |x, _| Ok(vec![x.nonzero()?]));
    check("unique", |x, case| {
        let (values, inverse, counts) = x.unique()?;
        let asked = [("return_inverse", inverse), ("return_counts", counts)].into_iter();
        let asked = asked.filter(|(name, _)| case["keywords"][name] == true);
        Ok([values].into_iter().chain(asked.map(|(_, array)| array)).collect())
    });
    check("bincount", |x, case| {
        let weights = case["keywords"].get("weights").map(array);
        Ok(vec![x.bincount(weights.as_ref(), number(case, "minlength").unwrap_or(0.0) as usize)?])
    });
    check("histc", |x, case| {
        let [bins, min, max] = ["bins", "min", "max"].map(|name| number(case, name).unwrap_or(0.0));
        Ok(vec![x.histc(bins as usize, min, max)?])
    });
}

#[test]
fn chunk_and_unbind_give_the_parts_that_pytorch_does() {
    for (op, axis_at) in [("chunk", 2), ("unbind", 1)] {
        check(op, |x, case| {
            let (mut session, arguments) = (Session::new()?, &case["arguments"]);
            let axis = arguments[axis_at].as_f64().or(number(case, "dim")).unwrap_or(0.0) as isize;
            let graph = Graph::new(&mut session);
            let parts = match op {
                "chunk" => graph.lift(x).chunk(arguments[1].as_u64().unwrap() as usize, axis),
                _ => graph.lift(x).unbind(axis),
            };
            let function = graph.function(&[], &Vec::from_iter(&parts))?;
            session.call(&function, &[], &Workspace::new())
        });
    }
}

#[test]
fn bad_operands_are_refused_with_the_cure() -> Result<()> {
    let (x, classes) =
        (Array::from_slice(&[2], &[1.0, f32::NAN])?, Array::from_slice(&[1], &[-3])?);
    let mask = Array::zeros(DType::Bool, &[3])?;
    assert_refused(x.masked_select(&x), ErrorKind::DType, &["cast it to bool"]);
    assert_refused(x.masked_select(&mask), ErrorKind::Shape, &["[2]", "[3]"]);
    assert_refused(classes.bincount(None, 0), ErrorKind::Argument, &["-3"]);
    let zero = Array::zeros(DType::I32, &[1])?;
    assert_refused(zero.bincount(Some(&x), 0), ErrorKind::Shape, &["one weight for each"]);
    assert_refused(x.histc(4, 0.0, 0.0), ErrorKind::Argument, &["NaN", "finite min"]);
    assert_refused(x.histc(4, 2.0, 1.0), ErrorKind::Argument, &["greater max"]);
    assert_refused(x.histc(0, 0.0, 1.0), ErrorKind::Argument, &["1 or more"]);
    assert_refused(x.histc(1 << 60, 0.0, 1.0), ErrorKind::Memory, &["histc"]);

    let mut s = Session::new()?;
    let node = s.bind(&x, false)?;
    assert_refused(s.chunk(node, 0, 0), ErrorKind::Argument, &["1 or more"]);
    assert_refused(s.unbind(node, 1), ErrorKind::Shape, &["unbind", "no axis 1"]);
    Ok(())
}
