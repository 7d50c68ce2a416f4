//! What the back end asks of the driver, as the stand-in counts it.

use tannin::nn::Graph;
use tannin::{Array, BufferType, DType, Device, Result, Session, Workspace};

use super::Layer;
use super::common::llama::{Llama, VOCABULARY, text};
use super::common::*;
use super::standin::{count, counted, isolated};

/// What a run that checks indices reads back, to learn whether one was bad.
const FAULT_BYTES: u64 = 16;

/// The product of one row, of a third and then zeros, with a weight of ones of this type.
fn third(x_type: DType, rows: usize, w_type: DType) -> Result<f32> {
    let s = &mut Session::open("cuda")?;
    let values: Vec<_> = (0..rows * 64).map(|at| if at == 0 { 1.0 / 3.0 } else { 0.0 }).collect();
    let (x, w) = (input(s, &[rows, 64], &values), input(s, &[16, 64], &[1.0; 1024]));
    let (x, w) = (s.cast(x, x_type)?, s.cast(w, w_type)?);
    let y = s.linear(x, w)?;
    s.realize(y).and_then(|()| s.compute()).map(|()| read(s, y)[0])
}

isolated! {
    fn work_on_the_host_never_starts_cuda() {
        Layer::on("CPU")?.check(5, 0)?;
        BufferType::pinned_host().allocate(64)?;
        assert_eq!(count(c"inits"), 0);
        Ok(())
    }

    fn a_plan_is_captured_once_and_again_when_its_memory_moves() {
        let counters = [c"launches", c"captures", c"graph_launches", c"compiles", c"allocations"];
        let mut layer = Layer::on("cuda")?;
        let mut runs = |rows, times| {
            counted(counters, || (0..times).try_for_each(|seed| layer.check(rows, seed)))
        };
        assert_eq!(runs(5, 1)[..4], [3, 0, 0, 0]);
        assert_eq!(runs(5, 10), [0, 1, 10, 0, 0]);
        // The input, the arena and the result grow, and stay where they then are.
        assert_eq!(runs(900, 3)[..3], [3, 1, 2]);
        assert_eq!(runs(5, 10), [3, 1, 9, 0, 0]);
        Ok(())
    }

    fn a_function_is_one_graph_launch_wherever_its_arguments_and_results_lie() {
        let (s, workspace) = (&mut Session::open("cuda")?, Workspace::new());
        let x = s.input(DType::F32, &[3, 1])?;
        // The sums keep the additions apart.
        let y = (0..7).try_fold(x, |y, _| s.add(y, x).and_then(|y| s.sum(y, &[1], true)))?;
        let (function, mut held) = (s.function(&[x], &[y])?, Vec::new());
        let mut call = |value: usize| {
            let argument = Array::from_slice(&[3, 1], &[value as f32; 3])?;
            s.call(&function, &[argument], &workspace).map(|results| held.extend(results))
        };
        (0..3).try_for_each(&mut call)?;
        let counters = [c"launches", c"captures", c"graph_launches"];
        assert_eq!(counted(counters, || (3..40).try_for_each(call)), [0, 0, 37]);
        for (value, result) in held.iter().enumerate() {
            assert_eq!(floats(result), [8.0 * value as f32; 3]);
        }
        Ok(())
    }

    fn a_chain_is_one_launch_for_each_16_ops_and_its_constants_take_none() {
        let s = &mut Session::open("cuda")?;
        let (x, one) = (input(s, &[3], &[-1.0, 0.0, 0.5]), s.scalar(1.0)?);
        let y = s.scale(x, 2.0).and_then(|y| s.add(y, one)).and_then(|y| s.relu(y))?;
        let y = s.mul(y, x).and_then(|y| s.exp(y))?;
        for (negations, launches) in [(0, 1), (10, 1), (12, 2), (122, 8)] {
            let root = (0..negations).try_fold(y, |y, _| s.neg(y))?;
            s.realize(root)?;
            assert_eq!(counted([c"launches"], || s.compute()), [launches]);
            assert_close(&read(s, root), &[1.0, 1.0, 1f32.exp()], 1e-6);
        }
        Ok(())
    }

    fn freed_memory_is_used_again_up_to_a_sixteenth_of_the_device() {
        let Device { buffer_type, free_bytes, .. } = Device::named("cuda")?;
        let mut bytes = [1; 1000];
        buffer_type.allocate(1000)?.set_bytes(0, &bytes)?;
        let again = || buffer_type.allocate(1000)?.get_bytes(0, &mut bytes);
        assert_eq!((counted([c"allocations"], again), bytes), ([0], [0; 1000]));

        buffer_type.allocate(32 << 20)?;
        assert_eq!(count(c"live_allocations"), 2);
        assert!(Device::named("cuda")?.free_bytes > free_bytes - 1000);
        buffer_type.allocate(100 << 20)?;
        assert_eq!(count(c"live_allocations"), 2);
        buffer_type.allocate(48 << 20)?;
        assert_eq!(count(c"live_allocations"), 1);
        Ok(())
    }

    fn in_decoding_only_the_inputs_and_the_logits_cross() {
        let mut model = Llama::new("cuda", Some(DType::F16))?;
        let pass = model.pass(1)?;
        assert_eq!(model.session.summary(pass.plan)?.fallbacks, 0);
        let mut step = |at| model.run(&pass, &text()[at..=at], at).map(drop);
        (0..3).try_for_each(&mut step)?;
        let counters = [c"to_device_bytes", c"to_host_bytes", c"launches", c"graph_launches"];
        assert_eq!(counted(counters, || step(3)), [12, 4 * VOCABULARY as u64 + FAULT_BYTES, 0, 1]);
        Ok(())
    }

    fn a_decoded_layer_is_six_launches() {
        let launches = |layers| -> Result<_> {
            let (s, workspace) = (&mut Session::open("cuda")?, Workspace::new());
            let graph = Graph::new(s);
            let at = graph.input(DType::I32, &[1]);
            let lift = |dtype, shape: &[usize]| Array::zeros(dtype, shape).map(|x| graph.lift(&x));
            let mut x = lift(DType::F32, &[1, 64])?;
            for _ in 0..layers {
                let [qkv, out, gate, up, down] = [192, 64, 64, 64, 64].map(|n| lift(DType::Q8_0, &[n, 64]));
                let [keys, values] = [(); 2].map(|()| lift(DType::F16, &[9, 2, 32]));
                x = decoder::forward(&x, &at, [qkv?, out?, gate?, up?, down?], [keys?, values?]);
            }
            let (function, at) = (graph.function(&[&at], &[&x])?, Array::from_slice(&[1], &[3])?);
            Ok(counted([c"launches"], || s.call(&function, &[at], &workspace).map(drop))[0])
        };
        assert_eq!(launches(3)? - launches(1)?, 2 * 6);
        Ok(())
    }

    fn the_writes_to_a_cache_share_a_launch_although_a_chain_has_made_the_keys() {
        let s = &mut Session::open("cuda")?;
        let (k, v) = (input(s, &[1, 2], &[1.0, 2.0]), input(s, &[1, 2], &[5.0, 7.0]));
        let (keys, values) = (s.weight(DType::F16, &[2, 2])?, s.weight(DType::F16, &[2, 2])?);
        let (at, k) = (s.input(DType::I32, &[1])?, s.scale(k, 1.5)?);
        let writes = [s.set_rows(keys, at, k)?, s.set_rows(values, at, v)?];
        let plan = s.upload(at, &[1]).and_then(|()| s.plan(&writes))?;
        // The others are the chain, and the check of the index.
        assert_eq!(counted([c"launches"], || s.run(plan)), [3]);
        for (cache, expected) in [(keys, [0.0, 0.0, 1.5, 3.0]), (values, [0.0, 0.0, 5.0, 7.0])] {
            assert_eq!(s.value(cache)?.to_vec::<tannin::f16>()?, expected.map(tannin::f16::from_f32));
        }
        Ok(())
    }

    fn in_training_the_weights_and_the_optimizers_state_stay_on_the_device() {
        let mut model = Llama::new("cuda", None)?;
        let (pass, _) = model.training(9)?;
        (0..3).try_for_each(|_| model.run(&pass, &text()[..9], 0).map(drop))?;
        let counters = [c"to_device_bytes", c"to_host_bytes", c"allocations", c"graph_launches"];
        assert_eq!(counted(counters, || model.session.run(pass.plan)), [0, FAULT_BYTES, 0, 1]);
        Ok(())
    }

    fn sessions_that_take_turns_share_a_stream_and_leave_nothing_behind() {
        let round = || {
            let mut layers = [Layer::on("cuda:0")?, Layer::on("cuda:0")?, Layer::on("cuda:1")?];
            (0..9).try_for_each(|run| layers[run % 3].check(5, 0))
        };
        // Each device has one more, for small uploads.
        assert_eq!(counted([c"streams", c"live_graphs"], round), [4, 0]);
        assert_eq!(counted([c"streams", c"live_allocations", c"compiles"], round), [0, 0, 0]);
        Ok(())
    }

    fn a_result_goes_from_one_device_to_another_directly() {
        let mut layer = Layer::on("cuda:0")?;
        let expected = layer.run(5, 0)?;
        let (value, other) = (layer.session.value(layer.y)?, &mut Session::open("cuda:1")?);
        let bound = other.bind(&value, false)?;
        let y = other.abs(bound)?;
        let counters = [c"between_devices_bytes", c"to_host", c"to_device"];
        let moved = counted(counters, || other.realize(y).and_then(|()| other.compute()));
        assert_eq!(moved, [value.nbytes() as u64, 0, 0]);
        assert_eq!(read(other, y), Vec::from_iter(expected.iter().map(|x| x.abs())));
        Ok(())
    }

    fn a_transposed_view_crosses_in_one_piece() {
        let (s, values) = (&mut Session::open("cuda")?, random(&[70, 90], 0));
        let w = s.weight(DType::F32, &[90, 70])?;
        let turned = s.transpose(w, 0, 1)?;
        assert_eq!(counted([c"to_device", c"to_host"], || s.assign(turned, &values)), [1, 1]);
        let mut found = Array::zeros(DType::F32, &[])?;
        assert_eq!(counted([c"to_host"], || s.value(turned).map(|value| found = value)), [1]);
        assert_eq!(floats(&found), floats(&values));
        assert_eq!(read(s, w)[1], floats(&values)[90]);
        Ok(())
    }

    fn pinned_memory_is_known_to_the_driver_while_it_lives() {
        Device::named("cuda")?;
        let buffer = BufferType::pinned_host().allocate(5000)?;
        assert_eq!(count(c"registered"), 1);
        drop(buffer);
        assert_eq!(count(c"registered"), 0);
        Ok(())
    }

    fn narrow_weights_go_to_the_tensor_cores_where_rows_keep_22_bits_or_by_quantized_ones_11() {
        let check = |x_type, rows, w_type, expected: f32, calls: [u64; 2]| {
            let product = || third(x_type, rows, w_type).map(|y| assert!((y - expected).abs() < 4e-8));
            assert_eq!(counted([c"gemms", c"tensor_gemms"], product), calls);
        };
        check(DType::F32, 20, DType::F32, 1.0 / 3.0, [1, 0]);
        check(DType::F32, 20, DType::F16, 1.0 / 3.0, [1, 1]);
        check(DType::F32, 1, DType::F16, 1.0 / 3.0, [0, 0]);
        check(DType::F16, 20, DType::F16, 1365.0 / 4096.0, [1, 1]);
        check(DType::BF16, 20, DType::BF16, 171.0 / 512.0, [1, 1]);
        check(DType::F32, 1, DType::Q4_0, 1.0 / 3.0, [0, 0]);
        check(DType::F32, 16, DType::Q4_0, 1.0 / 3.0, [0, 0]);
        check(DType::F32, 20, DType::Q4_0, 1365.0 / 4096.0, [1, 1]);
        check(DType::F32, 20, DType::BF16, 1.0 / 3.0, [1, 1]);
        Ok(())
    }

    #[env("STANDIN_ARCHITECTURE" = "75")]
    fn bfloat16_is_widened_where_there_are_no_tensor_cores_for_it() {
        assert_eq!(third(DType::BF16, 20, DType::BF16)?, 171.0 / 512.0);
        assert_eq!(third(DType::F32, 20, DType::BF16)?, 1.0 / 3.0);
        assert_eq!([c"gemms", c"tensor_gemms"].map(count), [2, 0]);
        Ok(())
    }

    #[env("TANNIN_CUDA_BF16" = "1")]
    fn float32_is_multiplied_as_bfloat16_when_that_is_asked_for() {
        assert_eq!(third(DType::F32, 20, DType::F32)?, 171.0 / 512.0);
        assert_eq!(third(DType::F32, 1, DType::F32)?, 1.0 / 3.0);
        assert_eq!([c"gemms", c"tensor_gemms"].map(count), [1, 1]);
        Ok(())
    }

    #[env("TANNIN_CUDA_TF32" = "1")]
    fn tf32_keeps_ten_bits_when_it_is_asked_for() {
        assert_eq!(third(DType::F32, 20, DType::F32)?, 1365.0 / 4096.0);
        assert_eq!(third(DType::BF16, 20, DType::BF16)?, 171.0 / 512.0);
        Ok(())
    }
}
