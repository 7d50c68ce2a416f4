//! Files that are large enough to stay open, and what may happen to them meanwhile.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use tannin::{Array, Checkpoint, DType, ErrorKind, SaveOptions, TensorFile};

use crate::common::{assert_refused, floats, input, on_each_backend, read};
use crate::scratch;

/// Several pieces long, and no piece ends with a row.
const SHAPE: [usize; 2] = [1001, 1203];

fn value(index: usize) -> f32 {
    (index % 13) as f32
}

fn saved() -> PathBuf {
    let path = scratch().join("w.safetensors");
    let w = Array::from_fn(&SHAPE, value).unwrap();
    tannin::save(&path, &[("w", &w)], &SaveOptions::default()).unwrap();
    path
}

#[track_caller]
fn assert_as_saved(array: &Array) {
    assert!(floats(array).into_iter().eq((0..SHAPE[0] * SHAPE[1]).map(value)));
}

#[test]
fn a_loaded_weight_multiplies_and_then_reads_and_saves_as_it_was() {
    let (path, [n, k]) = (saved(), SHAPE);
    let x: Vec<_> = (0..k).map(|column| (column % 3) as f32).collect();
    let row = |row| (0..k).map(|column| value(row * k + column) * x[column]).sum::<f32>();
    on_each_backend(|s| {
        let w = TensorFile::open(&path)?.get("w")?;
        let (x, weight) = (input(s, &[1, k], &x), s.bind(&w, false)?);
        let y = s.linear(x, weight)?;
        s.realize(y)?;
        s.compute()?;
        assert_eq!(read(s, y), (0..n).map(row).collect::<Vec<_>>());
        assert_as_saved(&w);
        tannin::save(&path, &[("w", &w)], &SaveOptions::default())
    });
    assert_as_saved(&TensorFile::open(&path).unwrap().get("w").unwrap());
}

#[test]
fn no_kind_of_write_reaches_the_file_or_another_array() {
    let file = TensorFile::open(saved()).unwrap();
    let [set, lent, planned, bystander] = [(); 4].map(|()| file.get("w").unwrap());
    set.set_bytes(4, &[0; 4]).unwrap();
    lent.bytes_mut().unwrap()[4..8].fill(0);
    assert_eq!([&floats(&set)[..3], &floats(&lent)[..3]], [[0.0, 0.0, 2.0]; 2]);

    let mut s = tannin::Session::new().unwrap();
    let w = s.bind(&planned, true).unwrap();
    let step = s.neg(w).and_then(|negated| s.copy_into(w, negated)).unwrap();
    s.plan(&[step]).and_then(|plan| s.run(plan)).unwrap();
    assert_eq!(floats(&planned)[..3], [0.0, -1.0, -2.0]);
    assert_as_saved(&bystander);
    assert_as_saved(&file.get("w").unwrap());
}

#[test]
fn a_file_may_be_replaced_or_removed_while_it_is_open() {
    let path = saved();
    let file = TensorFile::open(&path).unwrap();
    let (early, zeros) = (file.get("w").unwrap(), Array::zeros(DType::F32, &[1]).unwrap());
    tannin::save(&path, &[("w", &zeros)], &SaveOptions::default()).unwrap();
    assert_as_saved(&file.get("w").unwrap());
    fs::remove_file(&path).unwrap();
    drop(file);
    assert_as_saved(&early);
}

#[test]
fn a_file_may_be_moved_linked_or_given_other_permissions_while_it_is_open() {
    let changes: [fn(&Path); 3] = [
        |path| fs::rename(path, path.with_extension("old")).unwrap(),
        |path| fs::hard_link(path, path.with_extension("link")).unwrap(),
        |path| fs::set_permissions(path, Permissions::from_mode(0o400)).unwrap(),
    ];
    for change in changes {
        let path = saved();
        let file = TensorFile::open(&path).unwrap();
        change(&path);
        assert_as_saved(&file.get("w").unwrap());
    }
}

/// Zeroes `len` bytes in the middle of a file. `keeps_time` is as `cp -p` from a file of that age.
fn overwrite(path: &Path, len: usize, keeps_time: bool) {
    let file = File::options().write(true).open(path).unwrap();
    let before = file.metadata().unwrap();
    file.write_all_at(&vec![0; len], 100_002).unwrap();
    if keeps_time {
        file.set_modified(before.modified().unwrap()).unwrap();
    }
}

fn moved(path: &Path) -> PathBuf {
    let other = path.with_extension("old");
    fs::rename(path, &other).map(|()| other).unwrap()
}

#[test]
fn a_file_that_is_written_in_place_gives_no_more_tensors_and_spares_those_that_it_gave() {
    let changes: [fn(&Path); 7] = [
        |path| fs::write(path, "short").unwrap(),
        |path| overwrite(path, 8, false),
        |path| overwrite(path, 8, true),
        |path| overwrite(&moved(path), 8, false),
        |path| overwrite(&moved(path), 1 << 20, true),
        |path| (overwrite(path, 8, false), fs::remove_file(path).unwrap()).1,
        |path| (overwrite(path, 1 << 20, true), fs::remove_file(path).unwrap()).1,
    ];
    for change in changes {
        let path = saved();
        let file = TensorFile::open(&path).unwrap();
        let early = file.get("w").unwrap();
        change(&path);
        assert_refused(file.get("w"), ErrorKind::Io, &["\"w\"", "modified after it was opened"]);
        assert_as_saved(&early);
    }
}

#[test]
fn a_shard_that_is_written_in_place_is_named() {
    let path = saved();
    let index = path.with_file_name("index.json");
    fs::write(&index, r#"{"weight_map": {"w": "w.safetensors"}}"#).unwrap();
    let file = TensorFile::open(&index).unwrap();
    overwrite(&path, 8, true);
    assert_refused(file.get("w"), ErrorKind::Io, &["w.safetensors", "modified"]);
}

#[test]
fn a_checkpoint_that_is_copied_over_again_and_again_loads_whole_or_not_at_all() {
    let path = scratch().join("run.safetensors");
    let filled = |value: f32| Array::from_fn(&[1 << 19], |_| value).unwrap();
    let of = |[a, b]: &[Array; 2]| Checkpoint::new().weight("a", a).weight("b", b);
    let versions = [1.0, 2.0].map(|value| {
        of(&[value; 2].map(filled)).save(&path, &[]).unwrap();
        fs::read(&path).unwrap()
    });
    let (weights, is_done) = ([0.0; 2].map(filled), AtomicBool::new(false));
    thread::scope(|scope| {
        scope.spawn(|| {
            (0..60).for_each(|round| fs::write(&path, &versions[round % 2]).unwrap());
            is_done.store(true, Ordering::Relaxed);
        });
        while !is_done.load(Ordering::Relaxed) {
            if let Err(error) = of(&weights).load(&path) {
                assert!(matches!(error.kind(), ErrorKind::Io | ErrorKind::Format), "{error}");
            }
            let values = weights.each_ref().map(floats).concat();
            assert!(values.iter().all(|&value| value == values[0]));
        }
    });
    of(&weights).load(&path).unwrap();
    assert_eq!(floats(&weights[1])[0], 2.0);
}

#[test]
fn a_tensor_at_an_odd_offset_is_read() {
    let path = saved();
    let whole = fs::read(&path).unwrap();
    let len = usize::from_le_bytes(whole[..8].try_into().unwrap());
    let (header, data) = whole[8..].split_at(len);
    fs::write(&path, [&(len + 1).to_le_bytes(), header, b" ", data].concat()).unwrap();
    assert_as_saved(&TensorFile::open(&path).unwrap().get("w").unwrap());
}
