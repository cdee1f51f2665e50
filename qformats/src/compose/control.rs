//! Branches and loops, from graphs that an importer has built.

use super::*;

type Join<'f> = &'f dyn for<'i> Fn(&[Term<'i>], &[Term<'i>]) -> Vec<Term<'i>>;

fn ids(terms: &[Term]) -> Vec<ValueId> {
    terms.iter().map(|term| term.id).collect()
}

fn output_shapes(graph: &Graph) -> Vec<&[Dim]> {
    graph
        .outputs()
        .iter()
        .map(|output| &graph.value(output.value).shape[..])
        .collect()
}

impl<'t> Term<'t> {
    pub fn all(self, ids: &[ValueId]) -> Vec<Self> {
        ids.iter().map(|&id| self.of(id)).collect()
    }

    /// The outputs of a copy of `graph`.
    pub fn splice(self, graph: &Graph, inputs: &[Self]) -> Result<Vec<Self>> {
        Ok(self.all(&self.compose(|composer| composer.splice(graph, &ids(inputs)))?))
    }

    /// The outputs of the first branch if this bool holds, and else of the second. `known` is the bool as a size.
    pub fn branch(
        self,
        known: Option<Dim>,
        operands: &[Self],
        branches: &[Graph; 2],
    ) -> Result<Vec<Self>> {
        let [a, b] = branches.each_ref().map(output_shapes);
        let finds_sizes = branches.iter().any(Graph::finds_sizes);
        if a == b && !finds_sizes {
            return Ok(
                self.all(&self.compose(|graph| graph.choose(self.id, &ids(operands), branches))?)
            );
        }
        if !a
            .iter()
            .map(|shape| shape.len())
            .eq(b.iter().map(|shape| shape.len()))
        {
            return refuse(format!(
                "its branches give other numbers of axes, {a:?} and {b:?}"
            ));
        }
        let holds = known.map_or_else(|| self.measure(), Ok)?;
        let either = |a: &[Dim], b: &[Dim]| {
            a.iter()
                .zip(b)
                .map(|(a, b)| holds.choose(a, b))
                .collect::<Result<Vec<_>, _>>()
        };
        if finds_sizes {
            // A plan cannot wait for sizes within a branch, so both run.
            let pick = |(a, b): (Self, Self)| {
                let (shape, both) = (
                    either(&a.shape()?, &b.shape()?)?,
                    Self::concat(&[a.flat()?, b.flat()?], 0)?,
                );
                let start = holds.choose(&0.into(), &a.count()?)?;
                Ok(both
                    .slice(0, &start, start.add(&Dim::product(&shape)?)?)
                    .reshape(shape))
            };
            return (self.splice(&branches[0], operands)?.into_iter())
                .zip(self.splice(&branches[1], operands)?)
                .map(pick)
                .collect();
        }
        let shapes = a
            .iter()
            .zip(b)
            .map(|(a, b)| either(a, b))
            .collect::<Result<Vec<_>, _>>()?;
        let operands = [&[self], operands].concat();
        let [a, b] = branches.each_ref().map(|branch| {
            self.subgraph(&operands, &|given| {
                let results = given[0]
                    .splice(branch, &given[1..])?
                    .into_iter()
                    .zip(&shapes);
                Ok(results
                    .map(|(result, shape)| result.reshape(shape.clone()))
                    .collect())
            })
        });
        self.branch(None, &operands, &[a?, b?])
    }

    /// See [`Composer::repeat`](qgraph::Composer::repeat).
    pub fn repeat(
        self,
        state: &[Self],
        operands: &[Self],
        graphs: [&Graph; 2],
    ) -> Result<Vec<Self>> {
        Ok(self.all(&self.compose(|graph| graph.repeat(&ids(state), &ids(operands), graphs))?))
    }

    /// The states after each of `count` rounds. `step` gets the state, the round's number and the operands.
    pub fn scan(
        self,
        count: &Dim,
        state: &[Self],
        operands: &[Self],
        step: &dyn for<'i> Fn(&[Term<'i>]) -> Result<Vec<Term<'i>>>,
    ) -> Result<Vec<Self>> {
        let step = self.subgraph(&[state, &[self.long().like(0)], operands].concat(), step)?;
        Ok(self.all(
            &self.compose(|graph| graph.scan(count.clone(), &ids(state), &ids(operands), &step))?,
        ))
    }

    /// The last state, and then the stacks of what else `step` gives in each round after the next state.
    pub fn collect(
        self,
        count: &Dim,
        state: &[Self],
        operands: &[Self],
        step: &Graph,
    ) -> Result<Vec<Self>> {
        let mut all = state.to_vec();
        for output in step
            .outputs()
            .iter()
            .skip(state.len())
            .map(|output| step.value(output.value))
        {
            all.push(self.cast(output.dtype).like(0).expand(output.shape.clone()));
        }
        let (own, whole) = (state.len(), all.len());
        let mut stacks = self.scan(count, &all, operands, &|given| {
            given[0].splice(step, &[&given[..own], &given[whole..]].concat())
        })?;
        for (stack, first) in stacks.iter_mut().zip(state) {
            *stack = match count.least() {
                Some(1..) => stack.at(0, count.plus(-1)?)?,
                _ => Self::concat(&[first.unsqueeze(0)?, *stack], 0)?.at(0, count)?,
            };
        }
        Ok(stacks)
    }

    /// The same for a `step` that takes a row of each of the first `rows` operands, and no number.
    pub fn collect_rows(
        state: &[Self],
        operands: &[Self],
        rows: usize,
        step: &Graph,
    ) -> Result<Vec<Self>> {
        let (x, own) = (operands[0], state.len());
        let numbered = x.subgraph(&[state, &[x.long().like(0)], operands].concat(), &|given| {
            let (whole, others) = given[own + 1..].split_at(rows);
            let rows = Vec::from_iter(whole.iter().map(|all| all.gather(0, given[own])));
            given[0].splice(step, &[&given[..own], &rows, others].concat())
        })?;
        x.collect(&x.len(0)?, state, operands, &numbered)
    }

    /// Along an axis, `join` of what it last gave and the next elements. These terms have one shape.
    pub fn running(terms: &[Self], axis: usize, first: &[Self], join: Join) -> Result<Vec<Self>> {
        let (count, mut shape) = (terms[0].len(axis)?, terms[0].shape()?);
        shape.remove(axis);
        let (own, first) = (
            terms.len(),
            Vec::from_iter(first.iter().map(|term| term.expand(shape.clone()))),
        );
        let stacks = terms[0].scan(&count, &first, terms, &|given| {
            Ok(join(
                &given[..own],
                &Vec::from_iter(
                    given[own + 1..]
                        .iter()
                        .map(|all| all.gather(axis, given[own])),
                ),
            ))
        })?;
        Ok(stacks
            .into_iter()
            .map(|stack| stack.moved(0, axis))
            .collect())
    }

    pub fn log_cumsum_exp(self, axis: usize) -> Result<Self> {
        Ok(Self::running(
            &[self],
            axis,
            &[self.like(f64::NEG_INFINITY)],
            &|sum, next| vec![sum[0].log_add_exp(next[0])],
        )?[0])
    }
}
