//! Summaries, drawings, profiles and the search for NaN.

mod common;

use std::io::Write;
use std::process::{Command, Stdio};

use common::*;
use tannin::{DType, ErrorKind, Result, Session, Tensor};

const AWKWARD: &str = "a \"b\" \\N\n&lt; <c> é";

/// `relu(x w + 1)`, pinned, and then two steps more.
fn model(s: &mut Session) -> Result<(Tensor, Tensor)> {
    let (x, w) = (input(s, &[16, 2], &[1.0; 32]), input(s, &[2, 4], &[1.0; 8]));
    let (product, one) = (s.matmul(x, w)?, s.scalar(1.0)?);
    let hidden = s.add(product, one).and_then(|pre| s.relu(pre))?;
    let turned = s.transpose(hidden, 0, 1)?;
    let out = s.neg(turned).and_then(|y| s.sum(y, &[], false))?;
    s.set_name(hidden, AWKWARD)?;
    s.set_name(out, "out")?;
    s.set_output(hidden)?;
    s.realize(out).map(|()| (hidden, out))
}

#[test]
fn a_summary_counts_steps_fusions_pins_and_bytes() -> Result<()> {
    let mut s = Session::new()?;
    assert_refused(s.summary(None), ErrorKind::State, &["realize"]);
    model(&mut s)?;
    let (stats, summary) = (s.stats(), s.summary(None)?);
    let ops: Vec<_> = summary.steps.iter().map(|step| &step.ops).collect();
    assert_eq!(ops, ["matmul+add+relu", "neg", "sum"]);
    assert_eq!((summary.fused, summary.fallbacks, summary.copies), (2, 0, 0));
    assert_eq!(summary.pins, [&format!("'{}'", AWKWARD.replace('\n', "\\n")), "'out'"]);
    // 256 bytes each for the product, the sum and the negation.
    let bytes = (summary.arena_bytes, summary.peak_live_bytes, summary.unplanned_bytes);
    assert_eq!(bytes, (256, 256, 3 * 256));
    assert_eq!((stats.arena_bytes, s.stats()), (256 + summary.scratch_bytes, stats));

    let text = summary.to_string();
    assert_eq!(text.lines().count(), 6, "{text}");
    assert!(text.contains("   3  cpu  sum              'out' [] <- neg #7 [4, 16]\n"), "{text}");
    assert!(text.contains("arena: 256 B (peak live 256 B, unplanned 768 B)"), "{text}");
    Ok(())
}

#[test]
fn a_drawing_marks_pins_and_fused_groups_and_keeps_names_as_text() -> Result<()> {
    let mut s = Session::new()?;
    model(&mut s)?;
    let dot = s.to_dot(None)?;
    assert_eq!(dot.matches("peripheries=2").count(), 2, "{dot}");
    assert!(dot.contains("{ label=fused; n2; n4; n5; }") && dot.contains("n5 -> n6;"), "{dot}");

    let mut graphviz = Command::new("dot");
    let graphviz = graphviz.arg("-Tsvg").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
    let mut graphviz = graphviz.expect("this test needs Graphviz; `make test` installs it");
    graphviz.stdin.take().unwrap().write_all(dot.as_bytes()).unwrap();
    let svg = String::from_utf8(graphviz.wait_with_output().unwrap().stdout).unwrap();
    assert!(svg.contains(r"a &quot;b&quot; \N\n&amp;lt; &lt;c&gt; é"), "{svg}");
    Ok(())
}

#[test]
fn a_name_brings_no_character_that_xml_forbids() -> Result<()> {
    let mut s = Session::new()?;
    let x = s.input(DType::F32, &[1])?;
    s.set_name(x, "\u{1}\u{ffff}")?;
    s.neg(x).and_then(|y| s.realize(y))?;
    assert!(s.to_dot(None)?.contains(r"'\\u{1}\\u{ffff}'"));
    Ok(())
}

#[test]
fn a_profile_computes_but_writes_nothing_and_exports_a_chrome_trace() -> Result<()> {
    let mut s = Session::new()?;
    let (_, out) = model(&mut s)?;
    let total = s.weight(DType::F32, &[])?;
    let write = s.add(total, out).and_then(|sum| s.copy_into(total, sum))?;
    let plan = s.plan(&[write])?;
    let profile = s.profile(plan)?;
    assert_eq!([read(&mut s, out), read(&mut s, total)], [[-192.0], [0.0]]);
    assert_eq!(profile.to_string().lines().count(), 6);

    let trace: serde_json::Value = serde_json::from_str(&profile.to_chrome_trace()).unwrap();
    let events = trace["traceEvents"].as_array().unwrap();
    let names: Vec<_> = events.iter().map(|event| event["name"].as_str().unwrap()).collect();
    assert_eq!(names, ["matmul+add+relu", "neg", "sum", "add", "copy_into"]);
    assert!(events[0]["args"]["description"].as_str().unwrap().contains(r#"a "b" \N"#));
    for pair in events.windows(2) {
        let [start, length, next] =
            [&pair[0]["ts"], &pair[0]["dur"], &pair[1]["ts"]].map(|time| time.as_f64().unwrap());
        assert!(pair[0]["ph"] == "X" && (start + length - next).abs() < 0.01);
    }
    Ok(())
}

#[test]
fn looking_at_a_training_step_changes_nothing() {
    use tannin::{AdamW, Generator, Optimizer};
    on_each_backend(|s| {
        let (array, generator) = (random(&[4, 4], 1), Generator::new(7)?);
        let placed = [s.weight(DType::F32, &[4, 4])?, s.weight(DType::F32, &[4])?];
        s.assign(placed[0], &random(&[4, 4], 2)).and(s.assign(placed[1], &random(&[4], 3)))?;
        s.allocate_weights(None)?;
        let weights = [s.bind(&array, true)?, placed[1], input(s, &[], &[2.0])];
        let hidden = s.linear(placed[0], weights[0]).and_then(|y| s.add(y, weights[1]))?;
        let hidden = s.dropout(hidden, 0.5, &generator).and_then(|y| s.mul(y, weights[2]))?;
        let loss = s.sum(hidden, &[], false)?;
        let optimizer =
            Optimizer::new(AdamW::default(), 0.1, &weights.map(|w| s.shape(w).unwrap()))?;
        let roots = [optimizer.accumulate(s, loss, &weights)?, optimizer.step(s, &weights)?];
        let after = s.sum(weights[0], &[], false)?;
        let plan = s.plan(&[roots[0], roots[1], loss, after])?;
        let state = |s: &mut Session| -> Vec<Vec<u8>> {
            let kept = optimizer.state().into_iter().map(|(_, array)| array);
            let all =
                kept.chain([generator.state().clone()]).chain(weights.map(|w| s.value(w).unwrap()));
            all.map(|array| array.bytes().unwrap().to_vec()).collect()
        };

        s.run(plan)?;
        let before = state(s);
        s.summary(plan).and(s.to_dot(plan)).and(s.find_non_finite(plan))?;
        s.first_difference(plan, "REF", None).and(s.profile(plan))?;
        assert_eq!(state(s), before);
        let profiled = [read(s, loss), read(s, after)];
        s.run(plan)?;
        assert_eq!([read(s, loss), read(s, after)], profiled);
        assert_ne!(state(s), before);
        Ok(())
    });
}

#[test]
fn a_profile_loses_no_write_of_another_thread() -> Result<()> {
    let count = tannin::Array::zeros(DType::I32, &[])?;
    let counter = || -> Result<Session> {
        let mut s = Session::new()?;
        let (own, one) = (s.bind(&count, true)?, s.scalar(1)?);
        let write = s.add(own, one).and_then(|next| s.copy_into(own, next))?;
        s.realize(write).map(|()| s)
    };
    let (mut writer, mut profiler) = (counter()?, counter()?);
    let mut runs = 0;
    std::thread::scope(|scope| {
        let thread =
            scope.spawn(move || (0..300).try_for_each(|_| profiler.profile(None).map(drop)));
        while !thread.is_finished() {
            writer.compute()?;
            runs += 1;
        }
        thread.join().unwrap()
    })?;
    assert_eq!(count.to_vec::<i32>()?, [runs]);
    Ok(())
}

#[test]
fn the_first_node_to_produce_a_nan_or_an_infinity_is_named() {
    on_each_backend(|s| {
        let (x, w) = (input(s, &[2, 1], &[1.0, 2.0]), input(s, &[1, 2], &[3.0, 4.0]));
        s.set_name(x, "x")?;
        let product = s.matmul(x, w)?;
        let logarithm = s.log(product)?;
        let out = s.causal_mask(logarithm, None).and_then(|y| s.log_softmax(y, -1))?;
        s.realize(out)?;
        assert!(s.find_non_finite(None)?.is_none(), "a mask's minus infinity is no fault");

        let cases = [
            (-1.0, logarithm, "log(matmul #2 float32 [2, 2]) -> float32 [2, 2] is NaN at [1, 0]"),
            (0.0, logarithm, "is -inf at [1, 0]"),
            (1e38, product, "is inf at [1, 1]"),
            (f32::NAN, product, "is NaN at [1, 0]; 'x' was not finite already"),
        ];
        for (value, culprit, ending) in cases {
            s.upload(x, &[1.0, value])?;
            let found = s.find_non_finite(None)?.unwrap();
            assert!(found.tensor == culprit && found.to_string().ends_with(ending), "{found}");
        }
        assert_refused(s.value(out), ErrorKind::State, &["compute it first"]);
        Ok(())
    });
}

#[test]
fn a_write_is_blamed_only_for_what_it_writes() {
    on_each_backend(|s| {
        let (cache, at) = (s.weight(DType::F16, &[2])?, s.input(DType::I32, &[1])?);
        s.upload(cache, &[tannin::f16::NAN; 2])?;
        s.upload(at, &[1])?;
        let row = input(s, &[1], &[1.0]);
        let write = s.set_rows(cache, at, row)?;
        s.realize(write)?;
        assert!(s.find_non_finite(None)?.is_none());
        s.upload(row, &[f32::INFINITY])?;
        let found = s.find_non_finite(None)?.unwrap();
        assert_eq!((found.op, found.position, found.value), ("set_rows", vec![1], f32::INFINITY));
        Ok(())
    });
}
