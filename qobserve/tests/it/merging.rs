use crate::{Random, observed};
use qobserve::{Histogram, MinMax, Observer, PerChannel, Range};

/// Shards of very different widths, with zeros of both signs, denormals and bin edges.
fn shards(random: &mut Random) -> Vec<Vec<f32>> {
    let mut shards = vec![
        vec![],
        vec![0.0, -0.0, 1e-44, -1e-40],
        (-600..600).map(|i| i as f32 / 8.0).collect(),
        vec![f32::NAN, 2.0, f32::NEG_INFINITY],
    ];
    for _ in 0..4 {
        let width = [1e-30, 1e-3, 1.0, 7.0, 300.0, 1e9][random.bits() as usize % 6];
        let count = random.bits() as usize % 6000;
        let values = random.long_tailed(count);
        shards.push(values.iter().map(|x| x.max(-0.5) * width).collect());
    }
    shards
}

#[test]
fn merging_in_any_order_equals_one_pass() {
    for seed in 0..20 {
        let mut random = Random::new(seed);
        let mut shards = shards(&mut random);
        let whole = observed::<Histogram>(&shards.concat());
        random.0.shuffle(&mut shards);
        let (mut merged, mut streamed) = (Histogram::default(), Histogram::default());
        for shard in &mut shards {
            random.0.shuffle(shard);
            merged.merge(&observed(shard));
            streamed.observe(shard);
        }
        assert!(merged == whole && streamed == whole, "seed {seed}");
        assert!(whole != observed(&shards.concat()[1..]), "seed {seed}");
    }
}

#[test]
fn each_value_is_counted_in_its_own_bin() {
    for seed in 0..20 {
        let values = shards(&mut Random::new(seed)).concat();
        let histogram = observed::<Histogram>(&values);
        let bins: Vec<_> = histogram.bins().collect();
        let mut expected = vec![0; bins.len()];
        for &value in values.iter().filter(|x| x.is_finite() && **x != 0.0) {
            let value = f64::from(value);
            expected[match value > 0.0 {
                true => bins.partition_point(|bin| bin.high <= value),
                false => bins.partition_point(|bin| bin.high < value),
            }] += 1;
        }
        assert!(bins.iter().map(|bin| bin.count).eq(expected), "seed {seed}");
        let zeros = values.iter().filter(|&&x| x == 0.0).count();
        assert_eq!(histogram.zeros(), zeros as u64);
        assert_eq!(histogram.count(), values.len() as u64 - 2);
        assert_eq!(histogram.extremes().non_finite(), 2);
    }
}

#[test]
fn a_far_wider_batch_changes_the_width_and_not_the_size() {
    let mut histogram = observed::<Histogram>(&[0.25, 1.0]);
    assert_eq!(
        (histogram.bins().count(), histogram.bin_width()),
        (8192, 1.0 / 2048.0)
    );
    histogram.observe(&[1e9]);
    assert_eq!(
        (histogram.bins().count(), histogram.bin_width()),
        (8192, 262144.0)
    );
    histogram.observe(&[f32::MIN]);
    assert_eq!(histogram.bins().next().unwrap().count, 1);
    assert_eq!(histogram.count(), 4);
}

#[test]
fn extremes_and_bad_values_are_found_at_every_position() {
    for position in 0..50 {
        let with = |value| {
            let mut values = [1.0; 50];
            values[position] = value;
            let extremes = observed::<MinMax>(&values);
            let Range { min, max } = extremes.range().unwrap();
            (min.to_bits(), max, extremes.non_finite())
        };
        assert_eq!(with(9.0), (1f32.to_bits(), 9.0, 0));
        assert_eq!(with(-0.0), (0, 1.0, 0));
        for bad in [f32::NAN, f32::INFINITY, f32::NEG_INFINITY] {
            assert_eq!(with(bad), (1f32.to_bits(), 1.0, 1));
        }
    }
}

#[test]
fn channels_are_told_apart_in_any_layout() {
    for (stride, rows) in [(1, 700), (5, 300), (100, 4)] {
        let values = Random::new(3).long_tailed(3 * stride * rows);
        let (first, second) = values.split_at(3 * stride);
        let mut observer = PerChannel::<Histogram>::new(3);
        let mut shard = observer.clone();
        observer.observe(first, stride).unwrap();
        shard.observe(second, stride).unwrap();
        observer.merge(&shard).unwrap();
        for (channel, histogram) in observer.channels().iter().enumerate() {
            let own = values.chunks(stride).skip(channel).step_by(3);
            assert!(*histogram == observed(&own.collect::<Vec<_>>().concat()));
        }
    }
}

#[test]
fn a_layout_that_does_not_fit_is_refused() {
    let mut observer = PerChannel::<MinMax>::new(3);
    for stride in [0, 1, usize::MAX] {
        assert!(observer.observe(&[1.0; 4], stride).is_err());
    }
    assert!(observer.merge(&PerChannel::new(2)).is_err());
    assert_eq!(observer.observe(&[], 0), Ok(()));
}
