use qgraph::free_batch;

use crate::{check, parse};

#[test]
fn a_fixed_batch_becomes_a_symbol() {
    for batch in [1, 2, 4] {
        let freed = check(
            free_batch,
            &format!(
                "input x: f32[{batch},4,2,2]
                input extra: f32[{batch},1]
                const token: f32[1,2]
                const w: f32[3,4]
                flat = reshape(x) shape=[{batch},4,4]
                rows = reshape(flat) shape=[4*{batch},4]
                l = linear(rows, w)
                back = reshape(l) shape=[{batch},12]
                all = slice(back) end={batch}
                tokens = expand(token) shape=[{batch},2]
                y = concat(all, extra, tokens) axis=1"
            ),
            "const token: f32[1,2] = [1.0,2.0]
            flat: f32[batch,4,4] = reshape(x)
            rows: f32[4*batch,4] = reshape(flat)
            l: f32[4*batch,3] = linear(rows, w)
            back: f32[batch,12] = reshape(l)
            all: f32[batch,12] = slice(back) axis=0 start=0 end=batch
            tokens: f32[batch,2] = expand(token)
            y: f32[batch,15] = concat(all, extra, tokens) axis=1
            output out = y",
        );
        assert!(freed.samples_are_independent());
        assert_eq!(freed.fixed_batch(), None);
    }
}

#[test]
fn samples_are_followed_to_other_axes() {
    check(
        free_batch,
        "input x: f32[2,2,2]
        t = permute(x) axes=[1,0,2]
        s = softmax(t) axis=0
        y = mean(s) axes=[0]",
        "t: f32[2,batch,2] = permute(x) axes=[1,0,2]
        s: f32[2,batch,2] = softmax(t) axis=0
        y: f32[batch,2] = mean(s) axes=[0]
        output out = y",
    );
}

#[test]
fn a_graph_that_mixes_samples_keeps_its_batch() {
    for nodes in [
        "y = softmax(x) axis=0",
        "m = mean(x) axes=[0] keep_dims; y = sub(x, m)",
        "y = permute(x) axes=[1,0]",
        "y = matmul(x, x)",
        "y = matmul(square, x)",
        "y = linear(x, x)",
        "y = add(x, square)",
        "t = permute(x) axes=[1,0]; y = add(x, t)",
        "t = permute(x) axes=[1,0]; f = reshape(t) shape=[4]; y = reshape(f) shape=[2,2]",
        "first = slice(x) end=1; y = add(x, first)",
        "j = concat(x, x); y = reshape(j) shape=[2,4]",
        "p = pad(x) before=[2,0] after=[0,0]; y = reshape(p) shape=[2,4]",
        "y = quantize(x) <[1,2],[0,0],axis=0>",
        "input table: f32[1,2]; y = add(x, table)",
        "y = relu(square)",
    ] {
        let graph = parse(&format!(
            "input x: f32[2,2]\n const square: f32[2,2]\n {}",
            nodes.replace(';', "\n")
        ));
        assert!(!graph.samples_are_independent(), "{nodes}");
        assert_eq!(free_batch(&graph).unwrap(), graph, "{nodes}");
        assert_eq!(graph.fixed_batch(), Some(2));
    }
}

#[test]
fn a_batch_of_one_does_not_hide_mixing() {
    for node in [
        "softmax(x) axis=0",
        "mean(x) axes=[0] keep_dims",
        "add(x, rows)",
    ] {
        let graph = parse(&format!(
            "input x: f32[1,2]\n const rows: f32[3,2]\n y = {node}"
        ));
        assert!(!graph.samples_are_independent(), "{node}");
    }
}

#[test]
fn a_symbolic_batch_can_mix_too() {
    let independent =
        |node| parse(&format!("input x: f32[n,8]\n y = {node}")).samples_are_independent();
    assert!(independent("softmax(x) axis=1"));
    assert!(!independent("softmax(x) axis=0"));
    assert!(!independent("slice(x) axis=1 end=n"));
    assert!(!independent("slice(x) axis=1 start=n end=n+1"));
}
