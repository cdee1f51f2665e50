//! The step that writes keys or values into a cache.

use qgraph::DType;
use qgraph::ops::position;

use super::builder::{Builder, View};
use super::floats;
use crate::Result;
use crate::layout::row_major;
use crate::program::{Layer, Rows, SlotId};

impl Builder<'_> {
    pub(super) fn cache_bytes(&self, slot: SlotId, rows: Rows) -> Result<usize> {
        let bytes = self
            .target
            .backend
            .cache_bytes(&rows.cache(&self.shape(slot)?));
        self.target.check_memory(bytes).map(|()| bytes)
    }

    pub(super) fn write_cache(&mut self, layer: &Layer, rows: Rows) -> Result<View> {
        let (indices, new) = (
            self.dense(layer.inputs[0], &row_major(4))?,
            self.view(layer.inputs[1])?,
        );
        let (cache, strides) = (
            rows.cache(&self.shape(layer.output)?),
            rows.strides(&new.layout),
        );
        let (backend, dtype, count) = (self.backend(), indices.dtype, indices.layout.len());
        let result = self.allocate(DType::U8, &[self.cache_bytes(layer.output, rows)?], &[0]);
        self.try_step("write cache", [&indices, &new], &result, move |[indices, new], memory, _| {
            let position = |row| {
                position(indices, dtype, row, cache.capacity).map_err(|_| {
                    format!("its cache holds {} positions, and is full; reset the state, or export a longer cache", cache.capacity)
                })
            };
            (0..count).try_for_each(|row| position(row).map(drop))?;
            let mut row = 0;
            while row < count {
                let first = position(row)?;
                let run = (0..count - row).take_while(|step| position(row + step) == Ok(first + step)).count();
                backend.write_cache(&cache, first..first + run, (&floats(new)[row * strides.row..], strides), memory);
                row += run;
            }
            Ok(())
        });
        Ok(result)
    }
}
