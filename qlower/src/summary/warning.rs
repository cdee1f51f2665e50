//! What a summary tells its user unasked.

use crate::compare::Grade;
use crate::{Hint, Setting, Summary};

impl Summary {
    /// Which samples were outliers, if the model has just been quantized, and whether it lost accuracy
    /// that its user did not give up.
    pub fn warning(&self) -> Option<String> {
        let parts = [self.data_warning.clone(), self.accuracy_warning()];
        let parts = parts.into_iter().flatten();
        parts.reduce(|first, second| format!("{first}. Also, {second}"))
    }

    fn accuracy_warning(&self) -> Option<String> {
        let (accuracy, options) = self.accuracy.as_ref().zip(self.options.as_ref())?;
        let cause = match accuracy.meets_target {
            true if accuracy.grade < Grade::Poor => return None,
            false if options.has_blocks() && accuracy.grade < Grade::Poor => return None,
            true => "the result meets your target, but is far from the float model",
            false if options.search => "to meet the default target would take a much larger file",
            false => "the result misses the default target",
        };
        let way_out = match options.search {
            true => format!("`{}` measures what would help", Hint::Call("compare")),
            false => format!(
                "without `{}`, the layers that cause it get more precision",
                Hint::Turn(Setting::Search, false)
            ),
        };
        Some(format!("{cause}, so expect to lose accuracy; {way_out}"))
    }
}
