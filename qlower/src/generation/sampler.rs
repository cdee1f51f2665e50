//! From logits to a token. Every order is total and every sum is in order, so all platforms choose alike.

use std::cmp::Ordering;

use qruntime::FloatEnvironment;

use super::{GenerationOptions, refusal};
use crate::Result;

/// A token whose logit is so far below the best, after the temperature, would be drawn once in 10^13 times.
const NEGLIGIBLE: f32 = 30.0;
const LANES: usize = 16;

/// A token with its logit, and later with its unnormalized probability.
#[derive(Clone, Copy)]
struct Candidate {
    score: f32,
    token: usize,
}

fn likeliest_first(a: &Candidate, b: &Candidate) -> Ordering {
    b.score.total_cmp(&a.score).then(a.token.cmp(&b.token))
}

/// It has all its memory from the start.
pub(super) struct Sampler {
    vocabulary: usize,
    scores: Vec<f32>,
    candidates: Vec<Candidate>,
    random: u64,
}

impl Sampler {
    pub fn new(vocabulary: usize, seed: u64) -> Self {
        Self {
            vocabulary,
            scores: Vec::new(),
            candidates: Vec::new(),
            random: seed,
        }
    }

    /// The token after `tokens`, of which so many are `new`. That is `None` within the prompt, where nothing is drawn.
    pub fn choose(
        &mut self,
        logits: &[f32],
        tokens: &[i64],
        new: Option<usize>,
        options: &GenerationOptions,
    ) -> Result<i64> {
        let _environment = FloatEnvironment::standard();
        let logits = &logits[logits.len().saturating_sub(self.vocabulary)..];
        logits.clone_into(&mut self.scores);
        self.penalize(logits, tokens, new, options);
        let best = maximum(&self.scores);
        if !best.is_finite() {
            return Err(refusal(match best == f32::NEG_INFINITY {
                true => "no token is left to choose; suppress fewer",
                false => "the model's logits hold NaN or infinity; compare it with the float model",
            }));
        }
        let token = match options.do_sample && options.temperature > 0.0 && new.is_some() {
            true => self.draw(best, options),
            false => first_of(&self.scores, best),
        };
        Ok(token as i64)
    }

    fn penalize(
        &mut self,
        logits: &[f32],
        tokens: &[i64],
        new: Option<usize>,
        options: &GenerationOptions,
    ) {
        let known = |&token: &i64| {
            usize::try_from(token)
                .ok()
                .filter(|&token| token < logits.len())
        };
        let penalty = options.repetition_penalty;
        if penalty != 1.0 {
            for token in tokens.iter().filter_map(known) {
                let logit = logits[token];
                self.scores[token] = if logit < 0.0 {
                    logit * penalty
                } else {
                    logit / penalty
                };
            }
        }
        let mut ban = |banned: &[i64]| {
            banned
                .iter()
                .filter_map(known)
                .for_each(|token| self.scores[token] = f32::NEG_INFINITY)
        };
        ban(&options.suppress_tokens);
        if new == Some(0) {
            ban(&options.begin_suppress_tokens);
        }
        if new.is_none_or(|new| new < options.min_new_tokens) {
            ban(&options.eos_token_id);
        }
        if let size @ 1.. = options.no_repeat_ngram_size {
            for (begun, last) in tokens.windows(size).map(|run| run.split_at(size - 1)) {
                if tokens.ends_with(begun) {
                    ban(last);
                }
            }
        }
    }

    fn draw(&mut self, best: f32, options: &GenerationOptions) -> usize {
        self.gather(best - NEGLIGIBLE * options.temperature, options.top_k);
        let candidates = &mut self.candidates;
        for candidate in candidates.iter_mut() {
            candidate.score = libm::expf((candidate.score - best) / options.temperature);
        }
        if options.top_p < 1.0 {
            keep_nucleus(candidates, options.top_p.into());
        }
        candidates.retain(|it| it.score >= options.min_p);
        let mut left = uniform(&mut self.random) * total(candidates);
        let drawn = candidates.iter().find(|it| {
            left -= f64::from(it.score);
            left < 0.0
        });
        drawn.unwrap_or(&candidates[0]).token
    }

    /// Makes candidates of the `most` likeliest tokens whose logits reach `floor`.
    fn gather(&mut self, floor: f32, most: usize) {
        let (candidates, mut floor) = (&mut self.candidates, floor.max(f32::MIN));
        let most = if most == 0 { usize::MAX } else { most };
        candidates.clear();
        candidates.reserve(self.scores.len());
        for (token, &score) in self.scores.iter().enumerate() {
            if score >= floor {
                candidates.push(Candidate { score, token });
                if candidates.len() / 4 > most {
                    floor = candidates
                        .select_nth_unstable_by(most - 1, likeliest_first)
                        .1
                        .score;
                    candidates.truncate(most);
                }
            }
        }
        if most < self.scores.len() {
            candidates.sort_unstable_by(likeliest_first);
            candidates.truncate(most);
        }
    }
}

fn total(candidates: &[Candidate]) -> f64 {
    candidates.iter().map(|it| f64::from(it.score)).sum()
}

/// Keeps the fewest candidates that have this share of the probability.
fn keep_nucleus(candidates: &mut Vec<Candidate>, share: f64) {
    let all = total(candidates);
    // All that lie under this have less than the rest between them, so they need no sorting.
    let least = (1.0 - share) * all / candidates.len() as f64;
    candidates.retain(|it| f64::from(it.score) >= least);
    candidates.sort_unstable_by(likeliest_first);
    let mut sum = 0.0;
    let last = candidates.iter().position(|it| {
        sum += f64::from(it.score);
        sum >= share * all
    });
    candidates.truncate(last.map_or(usize::MAX, |last| last + 1));
}

/// NaN if any score is. The lanes become vectors.
fn maximum(scores: &[f32]) -> f32 {
    let (mut most, mut has_nan) = ([f32::NEG_INFINITY; LANES], [0u32; LANES]);
    let mut take = |part: &[f32]| {
        for ((most, has_nan), &score) in most.iter_mut().zip(&mut has_nan).zip(part) {
            *most = if score > *most { score } else { *most };
            *has_nan |= u32::from(score.is_nan());
        }
    };
    let (whole, rest) = scores.as_chunks::<LANES>();
    whole.iter().for_each(|part| take(part));
    take(rest);
    match has_nan == [0; LANES] {
        true => most.into_iter().fold(f32::NEG_INFINITY, f32::max),
        false => f32::NAN,
    }
}

fn first_of(scores: &[f32], wanted: f32) -> usize {
    let lacks = |part: &&[f32; LANES]| {
        part.iter()
            .fold(true, |lacks, &score| lacks & (score != wanted))
    };
    let start = scores.as_chunks().0.iter().take_while(lacks).count() * LANES;
    start
        + scores[start..]
            .iter()
            .take_while(|&&score| score != wanted)
            .count()
}

/// In `[0, 1)`, by SplitMix64. A library's generator may change its numbers between versions.
fn uniform(state: &mut u64) -> f64 {
    *state = state.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let mut bits = *state;
    bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    ((bits ^ bits >> 31) >> 11) as f64 / (1u64 << 53) as f64
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// The probabilities are 0.1, 0.4, 0.2 and 0.3 at these tokens, among a thousand unlikely ones.
    const TOKENS: [usize; 4] = [3, 500, 777, 1002];

    fn logits() -> Vec<f32> {
        let mut logits = Vec::from_iter((0..1003).map(|token| -25.0 + token as f32 / 200.0));
        for (token, share) in TOKENS.into_iter().zip([0.1, 0.4, 0.2, 0.3]) {
            logits[token] = libm::logf(share);
        }
        logits
    }

    fn choices(changes: Value, before: &[i64], count: usize) -> Vec<i64> {
        let options = GenerationOptions::default().changed(changes).unwrap();
        let (logits, mut sampler) = (logits(), Sampler::new(1003, options.seed));
        Vec::from_iter(
            (0..count).map(|_| sampler.choose(&logits, before, Some(0), &options).unwrap()),
        )
    }

    #[test]
    fn draws_follow_the_probabilities_that_the_options_leave() {
        for (changes, weights) in [
            (json!({"top_k": 0}), [1.0, 4.0, 2.0, 3.0]),
            (json!({"temperature": 0.5}), [1.0, 16.0, 4.0, 9.0]),
            (json!({"top_k": 3}), [0.0, 4.0, 2.0, 3.0]),
            (json!({"top_k": 0, "top_p": 0.69}), [0.0, 4.0, 0.0, 3.0]),
            (json!({"top_p": 0.71}), [0.0, 4.0, 2.0, 3.0]),
            (json!({"min_p": 0.6}), [0.0, 4.0, 0.0, 3.0]),
            (json!({"top_p": 0.0}), [0.0, 1.0, 0.0, 0.0]),
            (json!({"temperature": 0.0}), [0.0, 1.0, 0.0, 0.0]),
            (json!({"temperature": 1e-30}), [0.0, 1.0, 0.0, 0.0]),
        ] {
            let drawn = choices(changes.clone(), &[], 1500);
            for (token, weight) in TOKENS.into_iter().zip(weights) {
                let share = drawn.iter().filter(|&&it| it == token as i64).count() as f64 / 1500.0;
                let error = (share - weight / weights.iter().sum::<f64>()).abs();
                assert!(error <= weight.min(0.04), "{changes}: {share} of {token}");
            }
        }
    }

    #[test]
    fn a_seed_decides_the_draws() {
        let drawn = choices(json!({"do_sample": true, "seed": 0}), &[], 6);
        assert_eq!(drawn, [777, 1002, 500, 3, 500, 500]);
        assert_ne!(
            drawn,
            choices(json!({"do_sample": true, "seed": 1}), &[], 6)
        );
    }

    #[test]
    fn penalties_and_bans_move_the_likeliest_token() {
        for (changes, before, token) in [
            (json!({}), &[500][..], 500),
            (json!({"repetition_penalty": 1.2}), &[500, 500], 500),
            (json!({"repetition_penalty": 1.4}), &[500], 1002),
            (
                json!({"suppress_tokens": [500, -1, 5000], "begin_suppress_tokens": [1002]}),
                &[],
                777,
            ),
            (
                json!({"eos_token_id": [500], "min_new_tokens": 1}),
                &[],
                1002,
            ),
            (
                json!({"no_repeat_ngram_size": 2}),
                &[7, 500, 8, 1002, 7],
                1002,
            ),
            (json!({"no_repeat_ngram_size": 3}), &[7, 500, 7], 500),
        ] {
            assert_eq!(choices(changes.clone(), before, 1), [token], "{changes}");
        }
    }

    #[test]
    fn ties_go_to_the_first_token_and_nan_is_an_error() {
        let choose =
            |logits: &[f32]| Sampler::new(40, 0).choose(logits, &[], Some(0), &Default::default());
        for at in [0, 15, 16, 35] {
            let mut logits = [0.0; 40];
            (logits[at], logits[39]) = (1.0, 1.0);
            assert_eq!(choose(&logits).unwrap(), at as i64);
            logits[at] = f32::NAN;
            assert!(choose(&logits).unwrap_err().to_string().contains("NaN"));
        }
    }
}
