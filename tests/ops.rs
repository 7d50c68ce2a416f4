//! Every op against PyTorch. `fixtures/ops_pytorch.py` makes the cases.

mod common;

use common::*;
use serde_json::{Value, from_value};
use tannin::{
    Array, AttentionOptions, Bool, ConvOptions, CrossEntropyOptions, DType, LossReduction, Pairing,
    Result, RopeOptions, Session, SoftmaxOptions, Tensor, bf16, f16,
};

/// An option of `case`, if it is given. Its type is the one that the call asks for.
macro_rules! option {
    ($case:ident.$name:ident) => {
        $case.get(stringify!($name)).map(|value| from_value(value.clone()).unwrap())
    };
}

/// The [`ConvOptions`] of `case`, for as many axes as the call asks for.
macro_rules! sliding {
    ($case:ident) => {
        ConvOptions::default()
            .stride(option!($case.stride).unwrap_or([1; _]))
            .padding(option!($case.padding).unwrap_or([0; _]))
            .dilation(option!($case.dilation).unwrap_or([1; _]))
            .groups(option!($case.groups).unwrap_or(1))
    };
}

fn array(tensor: &Value) -> Result<Array> {
    let shape: Vec<usize> = option!(tensor.shape).unwrap();
    let words = tensor["values"].as_str().unwrap().split_whitespace();
    let values: Vec<f64> = words.map(|word| word.parse().unwrap()).collect();
    match tensor["dtype"].as_str().unwrap().parse()? {
        DType::I32 => Array::from_fn(&shape, |i| values[i] as i32),
        DType::Bool => Array::from_fn(&shape, |i| Bool::from(values[i] != 0.0)),
        DType::F16 => Array::from_fn(&shape, |i| f16::from_f64(values[i])),
        DType::BF16 => Array::from_fn(&shape, |i| bf16::from_f64(values[i])),
        _ => Array::from_fn(&shape, |i| values[i] as f32),
    }
}

fn build(s: &mut Session, case: &Value, operands: &[Option<Tensor>]) -> Result<Tensor> {
    let optional = |position: usize| operands.get(position).copied().flatten();
    let x = |position: usize| optional(position).unwrap();
    let [axes, lengths]: [Vec<isize>; 2] =
        [option!(case.axes), option!(case.lengths)].map(Option::unwrap_or_default);
    let [keep, log, causal, adjacent] =
        ["keep", "log", "causal", "adjacent"].map(|flag| case[flag] == true);
    let (axis, k) = (option!(case.axis).unwrap_or(0), option!(case.k).unwrap_or(0));
    let (eps, scale) = (option!(case.eps).unwrap_or(0.0), option!(case.scale));
    let window = || [option!(case.kernel), option!(case.stride), option!(case.padding)];
    let by = match case["reduction"].as_str() {
        Some("sum") => LossReduction::Sum,
        Some("none") => LossReduction::None,
        _ => LossReduction::Mean,
    };

    match case["op"].as_str().unwrap() {
        "neg" => s.neg(x(0)),
        "abs" => s.abs(x(0)),
        "exp" => s.exp(x(0)),
        "log" => s.log(x(0)),
        "sqrt" => s.sqrt(x(0)),
        "rsqrt" => s.rsqrt(x(0)),
        "tanh" => s.tanh(x(0)),
        "sigmoid" => s.sigmoid(x(0)),
        "relu" => s.relu(x(0)),
        "softplus" => s.softplus(x(0)),
        "silu" => s.silu(x(0)),
        "gelu" => s.gelu(x(0)),
        "gelu_erf" => s.gelu_erf(x(0)),
        "scale" => s.scale(x(0), scale.unwrap()),
        "add" => s.add(x(0), x(1)),
        "sub" => s.sub(x(0), x(1)),
        "mul" => s.mul(x(0), x(1)),
        "div" => s.div(x(0), x(1)),
        "pow" => s.pow(x(0), x(1)),
        "maximum" => s.maximum(x(0), x(1)),
        "minimum" => s.minimum(x(0), x(1)),
        "equal" => s.equal(x(0), x(1)),
        "not_equal" => s.not_equal(x(0), x(1)),
        "less" => s.less(x(0), x(1)),
        "less_equal" => s.less_equal(x(0), x(1)),
        "greater" => s.greater(x(0), x(1)),
        "greater_equal" => s.greater_equal(x(0), x(1)),
        "select" => s.select(x(0), x(1), x(2)),

        "matmul" => s.matmul(x(0), x(1)),
        "linear" => s.linear(x(0), x(1)),

        "sum" => s.sum(x(0), &axes, keep),
        "mean" => s.mean(x(0), &axes, keep),
        "max" => s.max(x(0), &axes, keep),
        "argmax" => s.argmax(x(0), &axes, keep),
        "top_k" => Ok(s.top_k(x(0), k)?.0),
        "top_k_places" => Ok(s.top_k(x(0), k)?.1),

        "softmax" => s.softmax(x(0), axis),
        "log_softmax" => s.log_softmax(x(0), axis),
        "softmax_with" => {
            let options = SoftmaxOptions::default().scale(scale.unwrap_or(1.0));
            s.softmax_with(x(0), options.mask(x(1)).log(log))
        }
        "layer_norm" => s.layer_norm(x(0), optional(1), optional(2), eps),
        "rms_norm" => s.rms_norm(x(0), optional(1), eps),

        "causal_mask" => s.causal_mask(x(0), case["past"].as_u64().map(|past| past as usize)),
        "rope" => {
            let options = RopeOptions::default()
                .pairing(if adjacent { Pairing::Adjacent } else { Pairing::Halves })
                .dims(case["dims"].as_u64().map(|dims| dims as usize))
                .factors(optional(2));
            let options = option!(case.base).map_or(options, |base| options.base(base));
            s.rope(x(0), x(1), scale.map_or(options, |scale| options.scale(scale)))
        }
        "attention" => {
            let options = AttentionOptions::default().scale(scale).causal(causal);
            s.attention(x(0), x(1), x(2), options.mask(optional(3)).length(optional(4)))
        }

        "get_rows" => s.get_rows(x(0), x(1)),
        "take_along" => s.take_along(x(0), x(1)),
        "index_add" => s.index_add(x(0), x(1), x(2)),
        "set_rows" => s.set_rows(x(0), x(1), x(2)),

        "concat" => s.concat(&(0..operands.len()).map(x).collect::<Vec<_>>(), axis),
        "reshape" => s.reshape(x(0), &lengths),
        "flatten" => s.flatten(x(0), axes[0], axes[1]),
        "unflatten" => s.unflatten(x(0), axis, &lengths),
        "permute" => s.permute(x(0), &axes),
        "transpose" => s.transpose(x(0), axes[0], axes[1]),
        "slice" => {
            s.slice_by(x(0), axis, option!(case.start).unwrap_or(0).., option!(case.step).unwrap())
        }
        "broadcast_to" => {
            s.broadcast_to(x(0), &lengths.iter().map(|&n| n as usize).collect::<Vec<_>>())
        }
        "copy_into" => s.copy_into(x(0), x(1)),
        "cast" => s.cast(x(0), case["dtype"].as_str().unwrap().parse()?),

        "conv1d" => s.conv1d(x(0), x(1), optional(2), sliding!(case)),
        "conv2d" => s.conv2d(x(0), x(1), optional(2), sliding!(case)),
        "im2col" => s.im2col(x(0), option!(case.kernel).unwrap(), sliding!(case)),
        op @ ("max_pool2d" | "avg_pool2d") => {
            let [kernel, stride, padding] = window().map(Option::unwrap);
            let pool = if op == "max_pool2d" { Session::max_pool2d } else { Session::avg_pool2d };
            pool(s, x(0), kernel, stride, padding)
        }

        "cross_entropy" => {
            let options = CrossEntropyOptions::default().reduction(by);
            let ignored = option!(case.ignore_index);
            s.cross_entropy(
                x(0),
                x(1),
                ignored.map_or(options, |class| options.ignore_index(class)),
            )
        }
        "mse_loss" => s.mse_loss(x(0), x(1), by),
        "binary_cross_entropy_with_logits" => s.binary_cross_entropy_with_logits(x(0), x(1), by),
        op => panic!("the fixture has the unknown op {op}"),
    }
}

fn agrees(found: &Array, expected: &Array, tolerance: f32) -> Result<bool> {
    if (found.dtype(), found.shape()) != (expected.dtype(), expected.shape()) {
        return Ok(false);
    }
    if found.dtype() != DType::F32 {
        return found.with_bytes(|found| expected.with_bytes(|expected| found == expected))?;
    }
    Ok(floats(found).into_iter().zip(floats(expected)).all(|(found, expected)| {
        let is_near = (found - expected).abs() / expected.abs().max(1.0) <= tolerance;
        is_near || found == expected || (found.is_nan() && expected.is_nan())
    }))
}

fn check(backend: &str, tolerance: f32) -> Result<()> {
    let fixture: Value = serde_json::from_str(include_str!("fixtures/ops_pytorch.json")).unwrap();
    for case in fixture["cases"].as_array().unwrap() {
        let s = &mut Session::open(backend)?;
        let load = |number: &Value| {
            let Some(number) = number.as_u64() else { return Ok(None) };
            let value = array(&fixture["tensors"][number as usize])?;
            let tensor = s.input(value.dtype(), &value.shape())?;
            s.assign(tensor, &value).map(|()| Some(tensor))
        };
        let operands: Result<Vec<_>> =
            case["operands"].as_array().unwrap().iter().map(load).collect();
        let root = build(s, case, &operands?)?;
        s.realize(root).and_then(|()| s.compute())?;
        let found = s.value(root)?;
        let is_right = agrees(&found, &array(&case["result"])?, tolerance)?;
        assert!(is_right, "{case}\ngives {found:?} {:?}", found.to_vec::<f32>());
    }
    Ok(())
}

#[test]
fn the_reference_gives_what_pytorch_gives_to_the_last_place() -> Result<()> {
    check("REF", f32::EPSILON)
}

#[test]
fn the_cpu_gives_what_pytorch_gives_within_rounding() -> Result<()> {
    check("CPU", 5e-6)
}
