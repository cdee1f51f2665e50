//! Weights in blocks, as `DequantizeLinear` with a `block_size`.

use qgraph::{Blocks, Data, Node, Op, Tensor, ValueId};

use super::writer::{Writer, int};
use crate::Result;
use crate::onnx::translation::refuse;

/// ONNX's number for the type.
const UINT4: i32 = 21;

impl Writer<'_> {
    pub fn on_blocks(&mut self, node: &Node, position: usize, blocks: Blocks) -> Result<String> {
        let (graph, id) = (self.graph, node.inputs[position]);
        let Some(stored) = graph.constant(id) else {
            return refuse("a weight in blocks can be exported only if it is a constant");
        };
        // Runtimes have kernels for a product with columns in blocks, but a table must keep its rows.
        let is_table = self.block_tables.contains(&id);
        let key = format!("blocks {id:?} {blocks:?}");
        if !self.shared.contains_key(&key) {
            let real = self.dequantize_blocks(id, stored, blocks, !is_table)?;
            self.shared.insert(key.clone(), real);
        }
        let (mut weight, other) = (self.shared[&key].clone(), node.inputs[1 - position]);
        let other = self.operand(other);
        if let Op::BlockGather(_) = node.op {
            return Ok(self.plain("Gather", &[&weight, &other]));
        }
        if is_table {
            weight = self.plain("Transpose", &[&weight]);
        }
        self.changes.blocks += 1;
        let bias = node.inputs.get(2).map(|&bias| self.operand(bias));
        Ok(self.matmul_plus(&other, &weight, bias.as_deref()))
    }

    fn dequantize_blocks(
        &mut self,
        id: ValueId,
        stored: &Tensor,
        blocks: Blocks,
        is_transposed: bool,
    ) -> Result<String> {
        let (mut codes, mut scales, mut zeros) = (Vec::new(), Vec::new(), Vec::new());
        // OpenVINO takes only whole blocks.
        let padded = blocks.count() * blocks.block;
        for row in stored.bytes().chunks(blocks.row_bytes()) {
            blocks.for_each_run(row, |_, _, run| codes.extend(run));
            codes.resize(codes.len().next_multiple_of(padded), 0);
            for grid in blocks.grids(row) {
                scales.push(grid.scale);
                zeros.push(grid.zero_point);
            }
        }
        let fits_four_bits = codes.iter().chain(&zeros).all(|&code| code < 16);
        let parts = [
            ("", padded, Data::U8(codes)),
            (".scale", blocks.count(), Data::F32(scales)),
            (".zero_point", blocks.count(), Data::U8(zeros)),
        ];
        let mut names = Vec::new();
        for (suffix, width, data) in parts {
            let mut matrix = Tensor::from_data([stored.shape()[0], width], data)?;
            if is_transposed {
                matrix = Op::Permute { axes: vec![1, 0] }.evaluate(&[&matrix])?;
            }
            let name = format!("{}{suffix}", self.graph.value(id).name);
            names.push(self.initializer(&name, &matrix));
            if let Some(bytes) = matrix.as_slice::<u8>().filter(|_| fits_four_bits)
                && let Some(written) = self.initializers.last_mut()
            {
                let pair = |pair: &[u8]| pair[0] | pair.get(1).unwrap_or(&0) << 4;
                written.raw_data = Some(bytes.chunks(2).map(pair).collect());
                written.data_type = UINT4;
            }
        }
        let axis = usize::from(!is_transposed);
        let attributes = vec![int("axis", axis), int("block_size", blocks.block)];
        let names = Vec::from_iter(names.iter().map(String::as_str));
        let real = self.node("DequantizeLinear", &names, attributes);
        if padded == blocks.depth {
            return Ok(real);
        }
        let [start, end, axis] = [0, blocks.depth, axis].map(|number| self.axes(&[number]));
        Ok(self.plain("Slice", &[&real, &start, &end, &axis]))
    }
}
