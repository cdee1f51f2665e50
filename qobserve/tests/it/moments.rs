use qobserve::{ChannelMoments, Range};

#[test]
fn layout_order_and_sharding_change_no_bit() {
    // Two channels of three values in each sample, of sizes that an ordinary sum would lose.
    let samples = [
        [1e20, 0.0, -3.0, 0.1, 0.2, f32::NAN],
        [1.0, 2.0, 3.0, 0.0, 0.0, 0.7],
        [-1e20, 0.0, 0.0, 0.0, 0.0, 0.0],
    ];
    let mut whole = ChannelMoments::new(2);
    samples
        .iter()
        .for_each(|sample| whole.observe(sample, 3).unwrap());
    let mut merged = ChannelMoments::new(2);
    for sample in samples.iter().rev() {
        let mut shard = ChannelMoments::new(2);
        shard
            .observe(&[0, 3, 1, 4, 2, 5].map(|at| sample[at]), 1)
            .unwrap();
        merged.merge(&shard).unwrap();
    }
    assert_eq!(merged.channels(), whole.channels());
    let [first, second] = whole.channels()[..] else {
        panic!()
    };
    assert_eq!((first.count, first.mean), (9, 6.0 / 9.0));
    assert_eq!((second.count, second.nonzero_share), (8, 3.0 / 8.0));
    assert_eq!(second.range, Range { min: 0.0, max: 0.7 });
    assert!(whole.observe(&[1.0; 3], 1).is_err() && whole.merge(&ChannelMoments::new(3)).is_err());
}
