use std::fs;
use std::ptr::{NonNull, null, null_mut};

use qlower_c::qlower_status::*;
use qlower_c::*;

use crate::support::*;

fn from_memory(file: &[u8], options: &qlower_options) -> (qlower_status, Handle) {
    let mut model = NonNull::dangling().as_ptr();
    let status =
        unsafe { qlower_load_memory(file.as_ptr().cast(), file.len(), options, &mut model) };
    assert_eq!(model.is_null(), status != QLOWER_OK);
    (status, Handle(model))
}

fn demo_file() -> Vec<u8> {
    fs::read(project("demo/fashion.qmodel")).unwrap()
}

#[test]
fn a_model_describes_itself() {
    let model = Handle::demo();
    let info = model.info();
    let describe = |port: *const qlower_port| unsafe {
        let shape = std::slice::from_raw_parts((*port).shape, (*port).rank);
        (text((*port).name), (*port).dtype, shape.to_vec())
    };
    assert_eq!(
        (info.input_count, info.output_count, info.has_state),
        (1, 1, false)
    );
    assert_eq!(
        describe(info.inputs),
        ("image".into(), QLOWER_F32, vec![-1, 1, 28, 28])
    );
    assert_eq!(
        describe(info.outputs),
        ("output".into(), QLOWER_F32, vec![-1, 10])
    );
    assert_eq!((info.class_name_count, info.score_count), (10, 10));
    assert_eq!(text(unsafe { *info.class_names.add(9) }), "Ankle boot");
    let json: serde_json::Value = serde_json::from_str(&text(info.json)).unwrap();
    assert_eq!(json["backend"], text(info.backend));
    assert_eq!(text(qlower_version()), env!("CARGO_PKG_VERSION"));
}

#[test]
fn options_are_followed_and_change_no_bit() {
    let options = qlower_options {
        threads: 3,
        backend: c"reference".as_ptr(),
        compact: true,
        ..Default::default()
    };
    let (status, model) = from_memory(&demo_file(), &options);
    ok(status);
    assert_eq!(
        (model.info().threads, text(model.info().backend)),
        (3, "reference".into())
    );
    assert_eq!(model.run(&[images(2)]), Handle::demo().run(&[images(2)]));
}

#[test]
fn wrong_options_are_refused() {
    let backend = qlower_options {
        backend: c"gpu".as_ptr(),
        ..Default::default()
    };
    fails(from_memory(&demo_file(), &backend).0, QLOWER_REFUSED, "gpu");
    let threads = qlower_options {
        threads: usize::MAX,
        ..Default::default()
    };
    fails(
        from_memory(&demo_file(), &threads).0,
        QLOWER_REFUSED,
        "threads",
    );
    for (name, status, part) in [
        (c"nodes", QLOWER_BAD_FILE, "nodes"),
        (c"knots", QLOWER_REFUSED, "max_arena_bytes"),
    ] {
        let limit = qlower_limit {
            name: name.as_ptr(),
            value: 3,
        };
        let options = qlower_options {
            limits: &limit,
            limit_count: 1,
            ..Default::default()
        };
        fails(from_memory(&demo_file(), &options).0, status, part);
    }
}

#[test]
fn a_file_that_is_no_whole_qmodel_is_refused() {
    let (whole, float) = (demo_file(), fs::read(project("demo/fashion.pt2")).unwrap());
    let mut flipped = whole.clone();
    flipped[whole.len() - 9] ^= 4;
    for (file, part) in [
        (&[][..], "empty"),
        (&whole[..whole.len() / 2], "damaged"),
        (&flipped, "checksum"),
        (&float, "qlower quantize"),
        (b"<!DOCTYPE html><p>Not found", "web page"),
    ] {
        fails(
            from_memory(file, &Default::default()).0,
            QLOWER_BAD_FILE,
            part,
        );
    }
    let status = unsafe { qlower_load(c"absent.qmodel".as_ptr(), null(), &mut null_mut()) };
    fails(status, QLOWER_BAD_FILE, "absent.qmodel");
}

#[test]
fn null_is_refused_or_ignored() {
    unsafe {
        fails(
            qlower_load(null(), null(), &mut null_mut()),
            QLOWER_REFUSED,
            "`path` is NULL",
        );
        fails(
            qlower_load(c"a".as_ptr(), null(), null_mut()),
            QLOWER_REFUSED,
            "`model` is NULL",
        );
        fails(
            qlower_load_memory(null(), 9, null(), &mut null_mut()),
            QLOWER_REFUSED,
            "`data` is NULL",
        );
        fails(
            qlower_run(null(), null(), 0, null_mut(), 0),
            QLOWER_REFUSED,
            "`model` is NULL",
        );
        fails(
            qlower_step(null_mut(), null(), 0),
            QLOWER_REFUSED,
            "`state` is NULL",
        );
        assert!(qlower_model_info(null()).is_null() && qlower_alloc(usize::MAX).is_null());
        qlower_model_free(null_mut());
        qlower_state_free(null_mut());
        qlower_free(null_mut());
    }
}
