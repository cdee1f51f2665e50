//! The lines of a text file of labels.

const SEPARATORS: [char; 4] = ['\t', ';', ',', ' '];
const CLASS_TITLES: [&str; 7] = [
    "label",
    "labels",
    "class",
    "class_id",
    "class_index",
    "target",
    "y",
];
const NAME_WORDS: [&str; 4] = ["file", "path", "image", "name"];
const FORMS: &str = "a line holds a class number, alone or after the name of a file or folder";

pub(super) struct Line<'a> {
    pub number: usize,
    /// Empty where the class stands alone.
    pub name: &'a str,
    pub class: i64,
}

/// Where a table with a header has the name and the class.
struct Columns {
    separator: char,
    name: usize,
    class: usize,
}

pub(super) fn parse(text: &str) -> Result<Vec<Line<'_>>, String> {
    let rows = (1..).zip(text.lines().flat_map(|line| line.split('\r')));
    let is_filled = |row: &str| !cell(row).is_empty() && !cell(row).starts_with('#');
    let rows: Vec<(usize, &str)> = rows.filter(|(_, row)| is_filled(row)).collect();

    let is_label = |row: &str| class_number(name_and_class(row).1).is_some();
    let above_labels = rows.iter().take_while(|(_, row)| !is_label(row));
    let header = above_labels
        .enumerate()
        .find_map(|(at, (_, row))| Some((at, Columns::of(row)?)));
    let has_title = |row: &str| !is_label(row) && cell(row).starts_with(char::is_alphabetic);
    let first = match &header {
        Some((at, _)) => at + 1,
        None => usize::from(rows.first().is_some_and(|(_, row)| has_title(row))),
    };
    if rows.len() == first {
        return Err(format!("holds no labels; {FORMS}"));
    }
    let lines = rows[first..].iter().map(|&(number, row)| {
        let (name, class) = match &header {
            Some((_, columns)) => columns.name_and_class(row),
            None => name_and_class(row),
        };
        match class_number(class) {
            Some(class) => Ok(Line {
                number,
                name,
                class,
            }),
            None => Err(format!(
                "line {number} has {class:?} for its class; {FORMS}"
            )),
        }
    });
    lines.collect()
}

impl Columns {
    /// A name may hold spaces, so a table between spaces is read as if it had no header.
    fn of(header: &str) -> Option<Self> {
        let separator = *SEPARATORS[..3].iter().find(|&&c| header.contains(c))?;
        let titles: Vec<String> = cells(header, separator).map(str::to_lowercase).collect();
        let class = titles
            .iter()
            .position(|title| CLASS_TITLES.contains(&title.as_str()))?;
        let others = (0..titles.len()).filter(|&column| column != class);
        let named = |word: &&str| others.clone().find(|&column| titles[column].contains(word));
        let name = NAME_WORDS
            .iter()
            .find_map(named)
            .or(others.clone().next())?;
        Some(Self {
            separator,
            name,
            class,
        })
    }

    fn name_and_class<'a>(&self, row: &'a str) -> (&'a str, &'a str) {
        let column = |index| cells(row, self.separator).nth(index).unwrap_or_default();
        (column(self.name), column(self.class))
    }
}

fn name_and_class(row: &str) -> (&str, &str) {
    let row = cell(row);
    let (name, class) = row.rsplit_once(SEPARATORS).unwrap_or(("", row));
    (cell(name), cell(class))
}

fn cells(row: &str, separator: char) -> impl Iterator<Item = &str> {
    let mut is_quoted = false;
    let ends_cell = move |c: char| {
        is_quoted ^= c == '"';
        c == separator && !is_quoted
    };
    row.split(ends_cell).map(cell)
}

fn cell(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || c == '"' || SEPARATORS.contains(&c))
}

/// `numpy.savetxt` writes whole numbers as floats.
fn class_number(text: &str) -> Option<i64> {
    let number: f64 = text.parse().ok()?;
    (number == f64::from(number as i32)).then_some(number as i64)
}
