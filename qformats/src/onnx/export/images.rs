//! Convolutions, and moving channels to pixels.

use qgraph::{Conv, Dim};

use super::writer::{Writer, int, ints};
use crate::Result;
use crate::onnx::proto::Attribute;

pub(super) fn conv_attributes(conv: &Conv, kernel: &[usize]) -> Vec<Attribute> {
    vec![
        ints("kernel_shape", kernel),
        ints("strides", &conv.stride),
        ints("dilations", &conv.dilation),
        ints("pads", &[&conv.pad_before[..], &conv.pad_after].concat()),
        int("group", conv.groups),
    ]
}

impl Writer<'_> {
    pub fn depth_to_space(
        &mut self,
        x: &str,
        block: &[usize],
        shape: &[Dim],
        result: &[Dim],
    ) -> Result<String> {
        let order: &[usize] = match *block {
            [rows, columns] if rows == columns => {
                return Ok(self.node("DepthToSpace", &[x], vec![int("blocksize", rows)]));
            }
            [_, _] => &[0, 3, 4, 1, 5, 2],
            _ => &[0, 2, 3, 1],
        };
        let split = [&shape[..1], &Dim::shape(block), &result[1..2], &shape[2..]].concat();
        let split = self.reshape(x, &split)?;
        let spread = self.node("Transpose", &[&split], vec![ints("perm", order)]);
        self.reshape(&spread, result)
    }
}
