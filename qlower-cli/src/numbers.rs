//! The lists that `--mean` and `--std` take, as people type or paste them.

use std::ffi::OsString;
use std::str::FromStr;

/// Numbers between commas or spaces, perhaps in brackets.
#[derive(Clone, Debug, PartialEq)]
pub struct Numbers(pub Vec<f32>);

impl FromStr for Numbers {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let words = text.trim_matches(['[', ']', '(', ')']).split([',', ' ']);
        let numbers = words.filter(|word| !word.is_empty()).map(str::parse);
        match numbers.collect::<Result<Vec<_>, _>>() {
            Ok(numbers) if !numbers.is_empty() => Ok(Self(numbers)),
            _ => Err("expected a number, or one for each channel, such as 0.485,0.456,0.406"),
        }
    }
}

/// Makes one argument of `--mean 0.485 0.456 0.406`. A flag that took several would also swallow
/// a model's name after it.
pub fn join_lists(arguments: impl Iterator<Item = OsString>) -> Vec<OsString> {
    let is_list = |word: &OsString| word.to_str().is_some_and(|w| w.parse::<Numbers>().is_ok());
    let mut joined: Vec<OsString> = Vec::new();
    for argument in arguments {
        match &mut joined[..] {
            [.., flag, list] if (flag == "--mean" || flag == "--std") && is_list(&argument) => {
                list.push(",");
                list.push(argument);
            }
            _ => joined.push(argument),
        }
    }
    joined
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_usual_spelling_is_one_list() {
        for list in ["0.5,-1,2", "0.5 -1 2", "[0.5, -1, 2]"] {
            let line = format!("--mean {list} model.pt2");
            let joined = join_lists(line.split(' ').map(OsString::from));
            assert_eq!(joined[2..], ["model.pt2"]);
            let parsed = joined[1].to_str().unwrap().parse();
            assert_eq!(parsed, Ok(Numbers(vec![0.5, -1.0, 2.0])));
        }
    }
}
