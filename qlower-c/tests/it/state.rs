use std::ptr::{null, null_mut};

use qlower::{Model, Tensor};
use qlower_c::qlower_status::*;
use qlower_c::*;

use crate::support::*;

fn output(state: *const qlower_state) -> qlower_tensor {
    let mut output = qlower_tensor::default();
    ok(unsafe { qlower_state_output(state, 0, &mut output) });
    output
}

fn step(state: *mut qlower_state, input: &Tensor) -> Vec<u8> {
    ok(unsafe { qlower_step(state, &lend(input), 1) });
    read(&output(state)).2
}

fn tokens(ids: &[i64]) -> Tensor {
    Tensor::new([1, ids.len()], ids.to_vec()).unwrap()
}

#[test]
fn a_sequence_gives_its_recorded_bits_however_it_is_cut() {
    let case = project("testdata/qmodel/state");
    let ports = Model::load(case.join("model.qmodel")).unwrap();
    let inputs = arrays(&case.join("input.npz"), &ports.inputs());
    let expected = arrays(&case.join("expected.npz"), &ports.outputs()).remove(0);
    let (ids, whole) = (inputs[1].as_slice::<i64>().unwrap(), expected.bytes());
    let row = whole.len() / ids.len();

    let (model, mut state, mut copy) = (
        Handle::load(&case.join("model.qmodel")),
        null_mut(),
        null_mut(),
    );
    let info = model.info();
    unsafe {
        assert!(info.has_state && (*info.inputs).fixed && !(*info.inputs.add(1)).fixed);
        fails(
            qlower_state_new(model.0, null(), 0, &mut state),
            QLOWER_REFUSED,
            "memory",
        );
        ok(qlower_state_new(model.0, &lend(&inputs[0]), 1, &mut state));
        let too_long = tokens(&vec![0; info.context]);
        // A state outlives its model's handle.
        drop(model);
        assert_eq!(output(state).size, 0);
        assert_eq!(step(state, &tokens(&ids[..1])), whole[..row]);
        fails(
            qlower_step(state, &lend(&too_long), 1),
            QLOWER_REFUSED,
            "context",
        );
        fails(
            qlower_state_output(state, 9, &mut Default::default()),
            QLOWER_REFUSED,
            "`index` is 9",
        );

        ok(qlower_state_clone(state, &mut copy));
        assert_eq!(step(state, &tokens(&ids[1..])), whole[row..]);
        assert_eq!(
            [state, copy].map(|it| qlower_state_position(it)),
            [ids.len(), 1]
        );
        ok(qlower_step_last(copy, &lend(&tokens(&ids[1..])), 1));
        assert_eq!(read(&output(copy)).2, whole[whole.len() - row..]);

        ok(qlower_state_reset(state));
        assert_eq!(step(state, &inputs[1]), whole);
        qlower_state_free(state);
        qlower_state_free(copy);
    }
}

#[test]
fn an_output_can_be_the_next_input() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("counter.qmodel");
    let counter = Model::load(project("testdata/state/counter.pt2")).unwrap();
    counter.save(&path).unwrap();
    let shape = counter.inputs()[0]
        .shape
        .iter()
        .map(|it| it.to_string().parse().unwrap())
        .collect::<Vec<usize>>();
    let (model, mut state) = (Handle::load(&path), null_mut());
    let filled = |value: f32| Tensor::new(shape.clone(), vec![value; 4]).unwrap();
    fails(
        model.call(&[lend(&filled(1.0))], &mut [Default::default()]),
        QLOWER_REFUSED,
        "qlower_state_new",
    );
    unsafe {
        ok(qlower_state_new(model.0, null(), 0, &mut state));
        assert_eq!(step(state, &filled(1.0)), filled(2.0).bytes());
        ok(qlower_step(state, &output(state), 1));
        assert_eq!(read(&output(state)).2, filled(5.0).bytes());
        qlower_state_free(state);
    }
}
