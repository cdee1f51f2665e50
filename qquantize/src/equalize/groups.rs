//! Disjoint sets of numbers.

/// Each number points towards the least of its set.
#[derive(Default)]
pub(crate) struct Groups(Vec<usize>);

impl Groups {
    /// The numbers below `count`, each alone.
    pub(crate) fn new(count: usize) -> Self {
        Self((0..count).collect())
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    /// Adds the next `count` numbers, each alone.
    pub(crate) fn grow(&mut self, count: usize) -> std::ops::Range<usize> {
        let added = self.len()..self.len() + count;
        self.0.extend(added.clone());
        added
    }

    pub(crate) fn root(&mut self, mut number: usize) -> usize {
        while self.0[number] != number {
            self.0[number] = self.0[self.0[number]];
            number = self.0[number];
        }
        number
    }

    pub(crate) fn join(&mut self, a: usize, b: usize) {
        let (a, b) = (self.root(a), self.root(b));
        self.0[a.max(b)] = a.min(b);
    }
}
