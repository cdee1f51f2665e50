//! A graph in Graphviz's DOT language.

use crate::text::{List, Name};
use crate::{Graph, Op, ValueId};

impl Graph {
    /// The graph as DOT. A user's operator has a double border and lists its body's operators.
    pub fn to_dot(&self) -> String {
        let mut lines = vec!["node [shape=box, fontname=\"sans-serif\"];".to_owned()];
        for id in self.value_ids() {
            let (label, style) = self.describe(id);
            let index = id.index();
            lines.push(format!("v{index} [label={}, {style}];", quote(&label)));
            let inputs = self.producer(id).into_iter().flat_map(|node| &node.inputs);
            lines.extend(inputs.map(|input| format!("v{} -> v{index};", input.index())));
        }
        for (index, output) in self.outputs().iter().enumerate() {
            let label = quote(&[Name(&output.name).to_string()]);
            lines.push(format!("out{index} [label={label}, shape=oval];"));
            lines.push(format!("v{} -> out{index};", output.value.index()));
        }
        format!("digraph model {{\n  {}\n}}\n", lines.join("\n  "))
    }

    /// The lines of a value's label, and its style.
    fn describe(&self, id: ValueId) -> (Vec<String>, &'static str) {
        let value = self.value(id);
        let typed = format!(
            "{}: {}{}",
            Name(&value.name),
            value.dtype,
            List(&value.shape)
        );
        let Some(node) = self.producer(id) else {
            let style = if value.constant.is_some() {
                "shape=plain"
            } else {
                "shape=oval"
            };
            return (vec![typed], style);
        };
        let mut label = vec![title(&node.op)];
        if let Some(body) = node.op.body() {
            let inner = body.graph().nodes().iter().map(|node| title(&node.op));
            label.push(format!("= {}", Vec::from_iter(inner).join(", ")));
        }
        label.extend((!node.module.is_empty()).then(|| Name(&node.module).to_string()));
        label.push(typed);
        let style = match node.op {
            Op::Custom(_) => "peripheries=2",
            _ if node.op.is_integer() => "style=filled, fillcolor=lightblue",
            _ => "style=solid",
        };
        (label, style)
    }
}

fn title(op: &Op) -> String {
    let Op::Integer(integer) = op else {
        return Name(op.name()).to_string();
    };
    let follower = integer.follower().map(|next| format!(" + {}", next.name()));
    format!("int {}{}", op.name(), follower.unwrap_or_default())
}

/// A DOT string that shows these lines as they are. Graphviz reads escapes and entities in labels.
fn quote(lines: &[String]) -> String {
    let escape = |line: &String| {
        line.replace('\\', "\\\\")
            .replace('"', "\\\"")
            .replace('&', "&amp;")
    };
    format!(
        "\"{}\"",
        Vec::from_iter(lines.iter().map(escape)).join("\\n")
    )
}
