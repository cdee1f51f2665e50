//! The exact constants that a model adds to its float64 inputs, or subtracts.

use std::collections::BTreeMap;

use qgraph::{Graph, ValueId};

use super::nodes::Node;
use super::proto;
use super::tensors::Reader;

const INT64: i32 = 7;
const DOUBLE: i32 = 11;

pub(super) fn find(
    (stored, nodes): (&proto::Graph, &[Node]),
    graph: &Graph,
    reader: &mut Reader<'_>,
) -> BTreeMap<ValueId, Vec<f64>> {
    let is_double = |input: &&proto::ValueInfo| {
        let tensor = input
            .kind
            .as_ref()
            .and_then(|kind| kind.tensor_type.as_ref());
        tensor.is_some_and(|tensor| tensor.elem_type == DOUBLE)
    };
    let doubles = stored.input.iter().filter(is_double);
    let doubles = doubles.filter_map(|input| Some((input.name.as_str(), graph.find(&input.name)?)));
    let doubles = BTreeMap::from_iter(doubles.filter(|&(_, id)| graph.constant(id).is_none()));
    if doubles.is_empty() {
        return BTreeMap::new();
    }
    let nodes = nodes.iter().map(|node| &node.stored);
    let in_nodes = nodes.clone().filter(|node| node.op_type == "Constant");
    let in_nodes = in_nodes.filter_map(|node| {
        let tensor = proto::decode(node.attribute.first()?.t.as_ref()?).ok()?;
        Some((node.output.first()?, tensor))
    });
    let initializers = stored.initializer.iter().map(|it| (&it.name, it.clone()));
    let constants: BTreeMap<&String, proto::Tensor> = initializers.chain(in_nodes).collect();

    let shifts = nodes.filter(|node| matches!(&*node.op_type, "Add" | "Sub"));
    let offsets = shifts.filter_map(|node| {
        let input = node
            .input
            .iter()
            .find_map(|name| doubles.get(name.as_str()))?;
        let offset = node.input.iter().find_map(|name| constants.get(name))?;
        Some((*input, elements(offset, reader)?))
    });
    offsets.collect()
}

fn elements(stored: &proto::Tensor, reader: &mut Reader<'_>) -> Option<Vec<f64>> {
    if !stored.double_data.is_empty() {
        return Some(stored.double_data.clone());
    }
    let mut bits = stored.clone();
    bits.data_type = INT64;
    let bits = reader.read(&bits).ok()?;
    let bits = bits.as_slice::<i64>()?.iter();
    Some(bits.map(|&bits| f64::from_bits(bits as u64)).collect())
}
