//! Images as people keep them become what torchvision would make of them.

use std::fs;
use std::path::{Path, PathBuf};

use image::{DynamicImage, Rgb, RgbImage};
use jpeg_encoder::{ColorType, Encoder};
use qlower::data::{Dataset, Options, Preprocessing, Size};
use qlower::{DType, Tensor};
use tempfile::{TempDir, tempdir};

use crate::data_arrays::{all, floats, refused, takes, takes_floats};

fn preset(name: impl AsRef<Path>) -> Options {
    let mut options = Options::default();
    options.preprocess = Some(Preprocessing::named(name).unwrap());
    options
}

fn raw() -> Options {
    let mut options = Options::default();
    options.raw_pixels = true;
    options
}

fn read(path: &Path, shape: &str, options: &Options) -> Tensor {
    let dataset = Dataset::open(path, &takes_floats(shape), options).unwrap();
    all(&dataset).remove(0).inputs.remove(0)
}

fn save(folder: &TempDir, name: &str, image: impl Into<DynamicImage>) -> PathBuf {
    let path = folder.path().join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    image.into().save(&path).unwrap();
    path
}

/// Each pixel's red is its column and its green is its row.
fn grid(height: u32, width: u32) -> RgbImage {
    RgbImage::from_fn(width, height, |x, y| Rgb([x as u8, y as u8, 255]))
}

fn jpeg(pixels: &[u8], (height, width): (u16, u16), color: ColorType, exif: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut encoder = Encoder::new(&mut bytes, 100);
    if !exif.is_empty() {
        encoder.add_app_segment(1, exif.to_vec()).unwrap();
    }
    encoder.encode(pixels, width, height, color).unwrap();
    bytes
}

#[track_caller]
fn assert_close(actual: &Tensor, expected: &[f32], tolerance: f32) {
    assert_eq!(actual.len(), expected.len());
    let mut pairs = floats(actual).iter().zip(expected);
    assert!(
        pairs.all(|(a, b)| (a - b).abs() <= tolerance),
        "{:?}",
        floats(actual)
    );
}

#[test]
fn an_image_of_the_right_size_is_only_normalized() {
    let folder = tempdir().unwrap();
    let path = save(&folder, "a.png", grid(1, 2));
    let dataset = Dataset::open(path, &takes_floats("n,3,1,2"), &preset("imagenet")).unwrap();
    let (green, blue) = (-0.456 / 0.224, (1.0 - 0.406) / 0.225);
    let expected = [
        -0.485 / 0.229,
        (1.0 / 255.0 - 0.485) / 0.229,
        green,
        green,
        blue,
        blue,
    ];
    assert_eq!(floats(&all(&dataset)[0].inputs[0]), expected);
    let said = "options.mean = Some(vec![0.485, 0.456, 0.406]); options.std = ";
    assert!(dataset.notes()[1].contains(said));
}

#[test]
fn every_depth_and_codec_gives_the_same_values() {
    let folder = tempdir().unwrap();
    let colour = DynamicImage::from(grid(5, 6));
    let grey = DynamicImage::from(colour.to_luma8());
    let values = |name, image: DynamicImage| read(&save(&folder, name, image), "n,3,5,6", &raw());
    let expected = values("rgb.png", colour.clone());
    assert_eq!(values("rgba.png", colour.to_rgba8().into()), expected);
    assert_eq!(values("deep.png", colour.to_rgba16().into()), expected);
    assert_eq!(values("upper.BMP", colour.clone()), expected);
    assert_eq!(values("lossless.webp", colour.clone()), expected);
    let expected = values("grey-as-rgb.png", grey.to_rgb8().into());
    assert_eq!(values("grey.png", grey.clone()), expected);
    assert_eq!(
        values("deep-grey.png", grey.to_luma_alpha16().into()),
        expected
    );
}

#[test]
fn the_input_decides_channels_layout_and_type() {
    let folder = tempdir().unwrap();
    let path = save(
        &folder,
        "a.png",
        RgbImage::from_pixel(6, 5, Rgb([255, 0, 0])),
    );
    assert_close(&read(&path, "n,1,5,6", &preset("unit")), &[0.299; 30], 1e-4);
    assert_eq!(
        floats(&read(&path, "n,5,6,3", &raw())),
        [255., 0., 0.].repeat(30)
    );
    let bytes = takes(&[("x", DType::U8, "n,5,6,3")]);
    let dataset = Dataset::open(&path, &bytes, &Options::default()).unwrap();
    assert_eq!(all(&dataset)[0].inputs[0].bytes(), [255, 0, 0].repeat(30));
    refused(
        Dataset::open(&path, &takes_floats("n,30"), &raw()),
        &["[n, 30]", ".npy"],
    );
}

#[test]
fn other_sizes_are_scaled_and_centre_cropped() {
    let folder = tempdir().unwrap();
    let path = save(&folder, "a.png", grid(32, 64));
    // 14 with ImageNet's margin is 16, so the picture is halved to 16x32 and cut at (1, 9).
    let cropped = read(&path, "n,3,14,14", &raw());
    let corners = [0, 13, 196].map(|index| floats(&cropped)[index]);
    // Half of a 16-bit level.
    assert_close(
        &Tensor::new([3], corners.into()).unwrap(),
        &[18.5, 44.5, 2.5],
        0.002,
    );

    assert_eq!(read(&path, "n,3,h,w", &raw()).shape(), [1, 3, 32, 64]);
    let mut options = raw();
    options.resize = Some(Size::Side(16));
    assert_eq!(read(&path, "n,3,h,w", &options).shape(), [1, 3, 16, 32]);
    options.crop = Some(Size::Side(14));
    assert_eq!(read(&path, "n,3,h,w", &options), cropped);

    refused(
        Dataset::open(&path, &takes_floats("n,3,8,8"), &options),
        &["options.crop", "14x14"],
    );
    options.resize = Some(Size::Exact(8, 20));
    refused(
        Dataset::open(&path, &takes_floats("n,3,h,w"), &options),
        &["a.png", "8x20"],
    );
}

#[test]
fn jpegs_may_be_grey_cmyk_or_rotated() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("photo.JPG");
    let values = |bytes: Vec<u8>, shape| {
        fs::write(&path, bytes).unwrap();
        read(&path, shape, &raw())
    };
    let cyan = [255, 0, 0, 0].repeat(64);
    for color in [ColorType::Cmyk, ColorType::CmykAsYcck] {
        let decoded = values(jpeg(&cyan, (8, 8), color, &[]), "n,8,8,3");
        assert_close(&decoded, &[0., 255., 255.].repeat(64), 3.0);
    }

    // Orientation 6: the stored left half, which is black, belongs at the top.
    let exif = b"Exif\0\0MM\0\x2a\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0";
    let halves = [[0; 8], [200; 8]].concat().repeat(8);
    let upright = values(jpeg(&halves, (8, 16), ColorType::Luma, exif), "n,1,h,w");
    assert_eq!(upright.shape(), [1, 1, 16, 8]);
    assert_close(&upright, &[[0.; 64], [200.; 64]].concat(), 1.0);
}

#[test]
fn every_exif_orientation_is_applied() {
    use image::{ImageEncoder, codecs::png::PngEncoder, metadata::Orientation};

    let folder = tempdir().unwrap();
    let path = folder.path().join("turned.png");
    for turn in 1..=8 {
        let mut encoder = PngEncoder::new(fs::File::create(&path).unwrap());
        let start = b"II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0";
        let exif = [&start[..], &[turn, 0, 0, 0, 0, 0, 0, 0]].concat();
        encoder.set_exif_metadata(exif).unwrap();
        grid(2, 3).write_with_encoder(encoder).unwrap();
        let mut upright = DynamicImage::from(grid(2, 3));
        upright.apply_orientation(Orientation::from_exif(turn).unwrap());
        let paths = [path.clone(), save(&folder, "upright.png", upright)];
        let [found, expected] = paths.map(|path| read(&path, "n,3,h,w", &raw()));
        assert_eq!(found, expected, "orientation {turn}");
    }
}

#[test]
fn every_kind_of_bitmap_reads_as_in_the_image_crate() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("a.bmp");
    let noise = |len: u32| Vec::from_iter((0..len).map(|at| (at * at * 37 + at * 11) as u8));
    let masks = |masks: [u32; 3]| masks.map(u32::to_le_bytes).concat();
    let runs = |literal: &[u8]| [&[2, 0x5c, 0, 3], literal, &[0, 0]].concat().repeat(3);
    for (bits, compression, height, table, data) in [
        (1, 0, 3, noise(8), noise(12)),
        (4, 0, 3, noise(64), noise(12)),
        (8, 0, -3, noise(1024), noise(24)),
        (16, 0, 3, vec![], noise(36)),
        (24, 0, -3, vec![], noise(48)),
        (16, 3, 3, masks([0xf800, 0x7e0, 0x1f]), noise(36)),
        (32, 3, 3, masks([0xff, 0xff00, 0xff_0000]), noise(60)),
        (8, 1, 3, noise(1024), runs(&[7, 8, 9, 0])),
        (4, 2, 3, noise(64), runs(&[0x78, 0x90])),
    ] {
        let start = 54 + table.len() as i32;
        let header = [
            0,
            0,
            start,
            40,
            5,
            height,
            bits << 16 | 1,
            compression,
            0,
            0,
            0,
            0,
            0,
        ];
        let file = [
            b"BM",
            header.map(i32::to_le_bytes).as_flattened(),
            &table,
            &data,
        ]
        .concat();
        fs::write(&path, &file).unwrap();
        let paths = [
            path.clone(),
            save(&folder, "a.png", image::open(&path).unwrap()),
        ];
        let [found, expected] = paths.map(|path| read(&path, "n,3,h,w", &raw()));
        assert_eq!(found.shape(), expected.shape());
        // Five bits become eight by rounding in one crate, and by repeating in the other.
        let slack = if bits == 16 { 1.0 } else { 0.0 };
        for (found, expected) in found.to_f64_vec().iter().zip(expected.to_f64_vec()) {
            assert!(
                (found - expected).abs() <= slack,
                "{bits} bits, compression {compression}"
            );
        }
        fs::write(&path, &file[..file.len() - 5]).unwrap();
        refused(
            Dataset::open(&path, &takes_floats("n,3,h,w"), &raw()),
            &["a.bmp"],
        );
    }
}

#[test]
fn subfolders_are_classes() {
    let folder = tempdir().unwrap();
    for name in ["dog/1.png", "cat/2.png", "cat/more/1.png", ".cache/1.png"] {
        save(&folder, name, grid(2, 2));
    }
    let labels = || {
        let dataset = Dataset::open(folder.path(), &takes_floats("n,3,2,2"), &raw()).unwrap();
        all(&dataset).iter().map(|s| s.label).collect::<Vec<_>>()
    };
    assert_eq!(labels(), [Some(0), Some(0), Some(1)]);
    save(&folder, "loose.png", grid(2, 2));
    assert_eq!(labels(), [None; 4]);
}

#[test]
fn a_bad_image_is_named() {
    let photo = jpeg(&grid(64, 64), (64, 64), ColorType::Rgb, &[]);
    let cases: [(&str, &[u8], &str); 5] = [
        ("cut.jpg", &photo[..photo.len() - 100], "cut short"),
        ("empty.png", b"", "cannot be read"),
        ("page.jpg", b"<html>Not found</html>", "cannot be read"),
        (
            "lfs.png",
            b"version https://git-lfs.github.com/spec/v1\n",
            "git lfs pull",
        ),
        ("scan.tiff", b"II*\0", "convert to"),
    ];
    for (name, bytes, cause) in cases {
        let folder = tempdir().unwrap();
        save(&folder, "good.png", grid(2, 2));
        fs::write(folder.path().join(name), bytes).unwrap();
        refused(
            Dataset::open(folder.path(), &takes_floats("n,3,2,2"), &raw()),
            &[name, cause],
        );
    }
}

#[test]
fn senseless_statistics_are_refused() {
    let folder = tempdir().unwrap();
    let path = save(&folder, "a.png", grid(2, 2));
    let cases: [(&[f32], f32, &str); 4] = [
        (&[127.5], 127.5, "by 255"),
        (&[0.5, 0.5], 1.0, "3 channels"),
        (&[f32::NAN], 1.0, "finite"),
        (&[0.5], 0.0, "above 0"),
    ];
    for (mean, std, cause) in cases {
        let mut options = Options::default();
        (options.mean, options.std) = (Some(mean.to_vec()), Some(vec![std]));
        refused(
            Dataset::open(&path, &takes_floats("n,3,2,2"), &options),
            &[cause],
        );
    }
}

#[test]
fn images_that_would_come_out_blank_are_refused() {
    let folder = tempdir().unwrap();
    let read = |image: image::DynamicImage| {
        let (path, mut options) = (save(&folder, "a.png", image), Options::default());
        options.raw_pixels = true;
        let data = Dataset::open(&path, &takes_floats("n,1,4,4"), &options)?;
        qlower::data::Source::samples(&data).next().unwrap()?;
        Ok(data)
    };
    let wide = |step| image::ImageBuffer::from_fn(4, 4, |x, _| image::Luma([x as u16 * step]));
    let drawing = |step| image::RgbaImage::from_fn(4, 4, |x, _| [0, 0, 0, x as u8 * step].into());
    refused(read(drawing(80).into()), &["transparency", "background"]);
    refused(read(wide(1365).into()), &["at most 12", "65535"]);
    for plain in [wide(20000).into(), wide(0).into(), drawing(0).into()] {
        read(plain).unwrap();
    }
}

#[test]
fn no_normalization_is_assumed() {
    let folder = tempdir().unwrap();
    let path = save(&folder, "a.png", grid(4, 4));
    for shape in ["n,3,4,4", "n,1,4,4"] {
        let mut options = Options::default();
        let open = |options: &Options| Dataset::open(&path, &takes_floats(shape), options);
        refused(
            open(&options),
            &["options.preprocess", "options.raw_pixels"],
        );
        options.mean = Some(vec![0.5]);
        refused(open(&options), &["options.std"]);
    }
}

#[test]
fn configuration_files_name_the_preprocessing() {
    let folder = tempdir().unwrap();
    let named = |json: &str| {
        fs::write(folder.path().join("config.json"), json).unwrap();
        Preprocessing::named(folder.path())
            .map(|named| qlower::Interface::Command.scope(|| named.to_string()))
            .map_err(|error| error.to_string())
    };
    let half = r#""image_mean": [0.5], "image_std": [0.25]"#;
    let levels = "--mean 0.5 --std 0.25";
    for (fields, sizes) in [
        (
            r#""size": 224, "resample": 2"#,
            "--resize 224x224 --interpolation bilinear",
        ),
        (
            r#""size": {"height": 20, "width": 30}, "resample": 3"#,
            "--resize 20x30 --interpolation bicubic",
        ),
        (
            r#""size": {"shortest_edge": 256}, "crop_size": {"height": 224, "width": 224}, "resample": 3"#,
            "--resize 256 --crop 224x224 --interpolation bicubic",
        ),
        (
            r#""size": 224, "crop_pct": 0.875, "resample": 3"#,
            "--resize 256 --crop 224 --interpolation bicubic",
        ),
        (
            r#""size": 384, "crop_pct": 0.875, "resample": 3"#,
            "--resize 384x384 --interpolation bicubic",
        ),
        (
            r#""do_resize": false, "size": 9, "crop_size": 8"#,
            "--crop 8",
        ),
    ] {
        assert_eq!(
            named(&format!("{{{half}, {fields}}}")),
            Ok(format!("{levels} {sizes}"))
        );
    }
    let unscaled = r#"{"do_rescale": false, "image_mean": [127.5], "image_std": [63.75]}"#;
    assert_eq!(named(unscaled).unwrap(), levels);
    let timm = r#"{"pretrained_cfg": {"input_size": [3, 224, 224], "mean": [0.5], "std": [0.25],
        "interpolation": "bicubic", "crop_pct": 0.95, "crop_mode": "center"}}"#;
    assert_eq!(
        named(timm).unwrap(),
        format!("{levels} --resize 235 --crop 224x224 --interpolation bicubic")
    );

    for (fields, word) in [
        (r#""do_flip_channel_order": true"#, "do_flip_channel_order"),
        (
            r#""size": {"shortest_edge": 800, "longest_edge": 1333}"#,
            "shortest_edge alone",
        ),
        (r#""size": 224, "resample": 0"#, "filter 0"),
    ] {
        let refusal = named(&format!("{{{half}, {fields}}}")).unwrap_err();
        assert!(
            refusal.contains(word) && refusal.contains("options.mean"),
            "{refusal}"
        );
    }
    assert!(
        named(r#"{"hidden_size": 8}"#)
            .unwrap_err()
            .contains("describes no images")
    );
}

#[test]
fn a_jpeg_has_the_pixels_of_a_cpu_without_vectors() {
    use jpeg_encoder::SamplingFactor::{F_1_1, F_1_2, F_2_1, F_2_2};
    use zune_jpeg::zune_core::{bytestream::ZCursor, options::DecoderOptions};

    let (folder, mut random) = (tempdir().unwrap(), fastrand::Rng::with_seed(0));
    let path = folder.path().join("a.jpg");
    for sampling in [F_1_1, F_1_2, F_2_1, F_2_2].repeat(6) {
        let (height, width) = (random.u16(9..70), random.u16(9..150));
        let area = usize::from(height * width);
        let pixels = Vec::from_iter((0..3 * area).map(|_| random.u8(..)));
        let mut bytes = Vec::new();
        let mut encoder = Encoder::new(&mut bytes, random.u8(5..=100));
        encoder.set_sampling_factor(sampling);
        encoder.set_progressive(random.bool());
        encoder
            .encode(&pixels, width, height, ColorType::Rgb)
            .unwrap();
        fs::write(&path, &bytes).unwrap();

        let scalar = DecoderOptions::default().set_use_unsafe(false);
        let mut decoder = zune_jpeg::JpegDecoder::new_with_options(ZCursor::new(bytes), scalar);
        let levels = decoder.decode().unwrap();
        let planes =
            Vec::from_iter((0..3 * area).map(|at| f32::from(levels[at % area * 3 + at / area])));
        assert_close(
            &read(&path, &format!("n,3,{height},{width}"), &raw()),
            &planes,
            0.01,
        );
    }
}
