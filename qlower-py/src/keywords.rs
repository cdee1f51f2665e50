//! The library's messages name flags of the command, which are keywords here.

/// Flags that take no value, and what they are in Python.
const SWITCHES: [(&str, &str); 7] = [
    ("--calib DATA", "qlower.quantize(model, data)"),
    ("--dynamic", "dynamic=True"),
    ("--effort high", "effort=\"high\""),
    ("--no-search", "search=False"),
    ("--per-tensor", "per_tensor=True"),
    ("--preprocess imagenet", "preprocess=\"imagenet\""),
    ("--raw-pixels", "raw_pixels=True"),
];

const VALUED: [&str; 15] = [
    "--config",
    "--crop",
    "--effort",
    "--interpolation",
    "--keep-float",
    "--labels",
    "--max-drop",
    "--max-kl",
    "--mean",
    "--min-sqnr",
    "--observer",
    "--percentile",
    "--preprocess",
    "--resize",
    "--std",
];

/// `message` with each flag as a keyword: `--mean 0.5,0.4` becomes `mean=(0.5,0.4)`.
pub fn in_message(message: &str) -> String {
    let message = message.replace(
        "`qlower quantize MODEL --calib DATA`",
        "qlower.quantize(model, data)",
    );
    let message = with_functions(&message);
    let message = SWITCHES
        .iter()
        .fold(message, |text, (flag, keyword)| text.replace(flag, keyword));
    VALUED.iter().fold(message, |text, flag| {
        let keyword = flag[2..].replace('-', "_");
        let mut pieces = text.split(flag);
        let start = pieces.next().unwrap_or_default().to_owned();
        pieces.fold(start, |text, after| text + &keyword + &with_value(after))
    })
}

/// `text` with the package's functions in place of the commands.
fn with_functions(text: &str) -> String {
    ["compare", "lower", "quantize"]
        .iter()
        .fold(text.to_owned(), |text, name| {
            text.replace(&format!("qlower {name}"), &format!("qlower.{name}"))
        })
}

/// What follows a flag, with any numbers at its start as the keyword's value.
fn with_value(after: &str) -> String {
    let Some(rest) = after.strip_prefix(' ') else {
        return after.into();
    };
    let end = rest
        .find(|c: char| !matches!(c, '0'..='9' | '.' | ','))
        .unwrap_or(rest.len());
    let (value, rest) = rest.split_at(rest[..end].trim_end_matches(['.', ',']).len());
    match value {
        "" => after.into(),
        list if list.contains(',') => format!("=({list}){rest}"),
        number => format!("={number}{rest}"),
    }
}
