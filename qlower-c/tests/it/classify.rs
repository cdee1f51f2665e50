use qlower::data::{Dataset, Source};
use qlower::{Model, Tensor};
use qlower_c::qlower_status::*;
use qlower_c::*;

use crate::support::*;

fn prepare(model: &Handle, file: &[u8], input: &mut qlower_tensor) -> qlower_status {
    unsafe { qlower_prepare_image(model.0, file.as_ptr().cast(), file.len(), input) }
}

#[test]
fn a_picture_gets_the_input_that_the_command_makes_and_its_class() {
    let (model, own) = (
        Handle::demo(),
        Model::load(project("demo/fashion.qmodel")).unwrap(),
    );
    for (name, class) in [
        ("ankle-boot", "Ankle boot"),
        ("bag", "Bag"),
        ("dress", "Dress"),
        ("trouser", "Trouser"),
    ] {
        let (path, mut input) = (
            project(&format!("demo/pictures/{name}.png")),
            qlower_tensor::default(),
        );
        let dataset = Dataset::open(&path, own.graph(), &Default::default()).unwrap();
        let expected = dataset.samples().next().unwrap().unwrap().inputs;
        ok(prepare(&model, &std::fs::read(path).unwrap(), &mut input));

        let (mut scores, mut best, mut found) = ([0f32; 10], [qlower_prediction::default(); 12], 0);
        ok(model.call(&[input], &mut [buffer(&mut scores)]));
        assert_eq!([take(&input)], &contents(&expected)[..]);
        ok(unsafe {
            qlower_top_classes(
                model.0,
                scores.as_ptr(),
                10,
                best.as_mut_ptr(),
                12,
                &mut found,
            )
        });
        assert_eq!((found, text(best[0].name)), (10, class.into()));
        assert!((best.iter().map(|it| it.probability).sum::<f32>() - 1.0).abs() < 1e-5);
    }
}

#[test]
fn pixels_may_be_grey_rgb_or_rgba() {
    let model = Handle::demo();
    let expected = contents(&[Tensor::new([1, 1, 28, 28], vec![0.2f32; 784]).unwrap()]);
    let prepare = |pixels: &[u8], input: &mut qlower_tensor| unsafe {
        qlower_prepare_pixels(model.0, pixels.as_ptr(), pixels.len(), 50, 40, input)
    };
    for pixel in [&[51][..], &[51, 51, 51], &[51, 51, 51, 255]] {
        let mut input = qlower_tensor::default();
        ok(prepare(&pixel.repeat(2000), &mut input));
        assert_eq!([take(&input)], &expected[..]);
    }
    fails(
        prepare(&[0; 1999], &mut Default::default()),
        QLOWER_REFUSED,
        "1999",
    );
}

#[test]
fn what_is_no_picture_or_takes_none_is_refused() {
    let (model, picture) = (
        Handle::demo(),
        std::fs::read(project("demo/pictures/bag.png")).unwrap(),
    );
    for file in [&[][..], b"a bag", &picture[..picture.len() / 2]] {
        fails(
            prepare(&model, file, &mut Default::default()),
            QLOWER_REFUSED,
            "the image",
        );
    }
    let decoder = Handle::load(&project("testdata/qmodel/state/model.qmodel"));
    fails(
        prepare(&decoder, &picture, &mut Default::default()),
        QLOWER_REFUSED,
        "give it tensors",
    );
}
