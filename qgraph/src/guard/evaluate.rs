//! Python's arithmetic and logic on numbers. All are f64, which holds any real size exactly.

use std::iter::{self, Peekable};

const MAX_NESTING: usize = 64;
const KEYWORDS: [&str; 5] = ["and", "or", "not", "if", "else"];

#[derive(Clone, Copy)]
pub(super) struct Token<'a> {
    /// The blanks before it.
    pub space: &'a str,
    pub text: &'a str,
    is_called: bool,
}

impl<'a> Token<'a> {
    pub fn symbol(self) -> Option<&'a str> {
        let is_name = (self.text).starts_with(|c: char| c.is_ascii_alphabetic() || c == '_');
        (is_name && !self.is_called && !KEYWORDS.contains(&self.text)).then_some(self.text)
    }
}

pub(super) fn tokens(mut rest: &str) -> impl Iterator<Item = Token<'_>> {
    iter::from_fn(move || {
        let (space, text) = rest.split_at(rest.len() - rest.trim_start_matches(' ').len());
        let in_word = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '.';
        let len = match text.len() - text.trim_start_matches(in_word).len() {
            0 if matches!(text.get(..2), Some("//" | "**" | "<=" | ">=" | "==" | "!=")) => 2,
            0 => text.chars().next()?.len_utf8(),
            word => word,
        };
        rest = &text[len..];
        Some(Token {
            space,
            text: &text[..len],
            is_called: rest.starts_with('('),
        })
    })
}

/// `None` if the text is malformed, or `size` lacks one of its symbols. True is 1.
pub(super) fn evaluate(text: &str, size: &dyn Fn(&str) -> Option<f64>) -> Option<f64> {
    let tokens = tokens(text).peekable();
    let mut parser = Parser { tokens, size };
    let value = parser.expression(0, 0)?;
    parser.tokens.next().is_none().then_some(value)
}

type Apply = fn(f64, f64) -> f64;

const CONDITIONAL: u8 = 0;
const NOT: u8 = 3;
const COMPARISON: u8 = 4;
const SIGN: u8 = 7;

/// How tightly an operator binds, and what it does.
fn binary(operator: &str) -> Option<(u8, Apply)> {
    Some(match operator {
        "or" => (1, |a, b| if a != 0.0 { a } else { b }),
        "and" => (2, |a, b| if a != 0.0 { b } else { a }),
        "<" => (COMPARISON, |a, b| (a < b).into()),
        "<=" => (COMPARISON, |a, b| (a <= b).into()),
        ">" => (COMPARISON, |a, b| (a > b).into()),
        ">=" => (COMPARISON, |a, b| (a >= b).into()),
        "==" => (COMPARISON, |a, b| (a == b).into()),
        "!=" => (COMPARISON, |a, b| (a != b).into()),
        "+" => (5, |a, b| a + b),
        "-" => (5, |a, b| a - b),
        "*" => (6, |a, b| a * b),
        "/" => (6, |a, b| a / b),
        "//" => (6, |a, b| (a / b).floor()),
        "%" => (6, |a, b| a - (a / b).floor() * b),
        "**" => (8, power),
        _ => return None,
    })
}

/// Without the system's math library, so that every machine agrees.
fn power(base: f64, exponent: f64) -> f64 {
    match exponent {
        0.5 => base.sqrt(),
        -64.0..0.0 => 1.0 / power(base, -exponent),
        0.0..=64.0 if exponent.fract() == 0.0 => iter::repeat_n(base, exponent as usize).product(),
        _ => f64::NAN,
    }
}

fn call(function: &str, arguments: &[f64]) -> Option<f64> {
    Some(match (function, arguments) {
        ("min", _) => arguments.iter().copied().reduce(f64::min)?,
        ("max", _) => arguments.iter().copied().reduce(f64::max)?,
        ("abs", [x]) => x.abs(),
        ("float", [x]) => *x,
        ("floor", [x]) => x.floor(),
        ("ceil", [x]) => x.ceil(),
        ("int" | "trunc", [x]) => x.trunc(),
        ("round", [x]) => x.round_ties_even(),
        ("sqrt", [x]) => x.sqrt(),
        _ => return None,
    })
}

struct Parser<'a, T: Iterator> {
    tokens: Peekable<T>,
    size: &'a dyn Fn(&str) -> Option<f64>,
}

impl<'a, T: Iterator<Item = Token<'a>>> Parser<'a, T> {
    fn eat(&mut self, text: &str) -> Option<()> {
        self.tokens.next_if(|token| token.text == text).map(drop)
    }

    /// As far as operators bind at least as tightly as `weakest`.
    fn expression(&mut self, weakest: u8, depth: usize) -> Option<f64> {
        let depth = (depth < MAX_NESTING).then_some(depth + 1)?;
        let (mut value, mut last) = (self.operand(depth)?, None);
        while let Some((strength, apply)) = self.tokens.peek().and_then(|token| binary(token.text))
            && strength >= weakest
        {
            // Python reads `a < b < c` as two comparisons, but torch never writes that.
            if last.replace(strength) == Some(COMPARISON) && strength == COMPARISON {
                return None;
            }
            self.tokens.next();
            value = apply(value, self.expression((strength + 1).min(SIGN), depth)?);
        }
        if weakest == CONDITIONAL && self.eat("if").is_some() {
            let condition = self.expression(CONDITIONAL + 1, depth)?;
            self.eat("else")?;
            let otherwise = self.expression(CONDITIONAL, depth)?;
            return Some(if condition != 0.0 { value } else { otherwise });
        }
        Some(value)
    }

    fn operand(&mut self, depth: usize) -> Option<f64> {
        let token = self.tokens.next()?;
        match token.text {
            "not" => Some((self.expression(NOT, depth)? == 0.0).into()),
            "-" => Some(-self.expression(SIGN, depth)?),
            "(" => {
                let value = self.expression(CONDITIONAL, depth)?;
                self.eat(")").map(|()| value)
            }
            function if token.is_called => {
                self.eat("(")?;
                let mut arguments = vec![self.expression(CONDITIONAL, depth)?];
                while self.eat(",").is_some() {
                    arguments.push(self.expression(CONDITIONAL, depth)?);
                }
                self.eat(")").and_then(|()| call(function, &arguments))
            }
            number => token
                .symbol()
                .map_or_else(|| number.parse().ok(), self.size),
        }
    }
}
