//! Float layers, under their reasons.

use std::collections::BTreeMap;

use super::{amount, plain};
use crate::FloatLayer;

/// Groups that share a reason and its advice. Those that are float by design come first.
pub(crate) fn by_reason(layers: &[FloatLayer]) -> impl Iterator<Item = Vec<&FloatLayer>> {
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for layer in layers {
        let key = (!layer.by_design, &layer.reason, &layer.advice);
        groups.entry(key).or_default().push(layer);
    }
    groups.into_values()
}

/// A paragraph for each reason, each after an empty line.
pub fn float_layers(layers: &[FloatLayer]) -> String {
    let mut lines = Vec::new();
    for group in by_reason(layers) {
        lines.push(String::new());
        if group[0].by_design {
            let mut counts = BTreeMap::new();
            for layer in group {
                *counts.entry(&layer.op).or_insert(0) += 1;
            }
            let counts: Vec<_> = counts.iter().map(|(op, n)| format!("{n} {op}")).collect();
            lines.push(format!(
                "In float by design, for accuracy: {}",
                counts.join(", ")
            ));
            continue;
        }
        lines.push(format!("In float: {}", group[0].reason));
        lines.extend(group.iter().map(|layer| match layer.macs {
            0 => format!("  {} ({})", layer.name, layer.op),
            macs => format!(
                "  {} ({}, {} multiply-adds)",
                layer.name,
                layer.op,
                amount(macs)
            ),
        }));
        lines.push(format!("What to do: {}", group[0].advice));
    }
    lines.iter().map(|line| plain(line) + "\n").collect()
}
