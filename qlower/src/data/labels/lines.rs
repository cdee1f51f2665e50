//! The lines of a text file of labels: a table, or a list with a class at the end of each line.

const DELIMITERS: [u8; 3] = *b"\t;,";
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

pub(super) struct Line {
    pub number: usize,
    /// Empty where the class stands alone.
    pub name: String,
    pub class: i64,
}

/// The lines with one column taken for the names.
pub(super) struct Reading {
    pub title: String,
    /// Whether the title speaks of files.
    pub is_likely: bool,
    pub lines: Vec<Line>,
}

struct Row {
    number: usize,
    cells: Vec<String>,
}

/// At least one reading, the likely ones first.
pub(super) fn parse(text: &str) -> Result<Vec<Reading>, String> {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let tables = DELIMITERS.map(|delimiter| rows(&text, delimiter));
    match tables.iter().find_map(|rows| Some((rows, header(rows)?))) {
        Some((rows, at)) => table(&rows[at], &rows[at + 1..]),
        None => Ok(vec![Reading {
            title: String::new(),
            is_likely: true,
            lines: list(&text)?,
        }]),
    }
}

/// Without blank rows and comments.
fn rows(text: &str, delimiter: u8) -> Vec<Row> {
    let mut format = csv::ReaderBuilder::new();
    format
        .delimiter(delimiter)
        .has_headers(false)
        .flexible(true)
        .trim(csv::Trim::All);
    // With valid text and any number of cells, no record fails.
    let records = format.from_reader(text.as_bytes()).into_records().flatten();
    let row = |record: csv::StringRecord| {
        let (line, start) = record
            .position()
            .map_or((0, 0), |at| (at.line() as usize, at.byte() as usize));
        Row {
            // A record's position is before the blank lines that precede it.
            number: line
                + text[start..]
                    .bytes()
                    .take_while(|&byte| byte == b'\n')
                    .count(),
            cells: record.iter().map(String::from).collect(),
        }
    };
    let is_filled =
        |row: &Row| row.cells.iter().any(|cell| !cell.is_empty()) && !row.cells[0].starts_with('#');
    records.map(row).filter(is_filled).collect()
}

/// Among the rows above the first with a number: one with the title of a class, or else the last, if it has several.
fn header(rows: &[Row]) -> Option<usize> {
    let has_number = |row: &&Row| row.cells.iter().any(|cell| class_number(cell).is_some());
    let above = &rows[..rows.iter().take_while(|row| !has_number(row)).count()];
    let is_titled =
        |row: &Row| row.cells.len() > 1 && row.cells.iter().any(|cell| is_class_title(cell));
    let has_columns = |&at: &usize| {
        at + 1 < rows.len()
            && above[at]
                .cells
                .iter()
                .filter(|cell| !cell.is_empty())
                .count()
                > 2
    };
    above
        .iter()
        .position(is_titled)
        .or(above.len().checked_sub(1).filter(has_columns))
}

fn is_class_title(title: &str) -> bool {
    CLASS_TITLES
        .iter()
        .any(|known| title.eq_ignore_ascii_case(known))
}

fn table(header: &Row, rows: &[Row]) -> Result<Vec<Reading>, String> {
    if rows.is_empty() {
        return Err(format!("holds no labels; {FORMS}"));
    }
    let titles = &header.cells;
    let cell = |row: &'_ Row, column: usize| row.cells.get(column).cloned().unwrap_or_default();
    let numbers = |column: usize| -> Result<Vec<i64>, String> {
        rows.iter()
            .map(|row| class_of(row.number, &cell(row, column)))
            .collect()
    };
    let titled =
        Vec::from_iter((0..titles.len()).filter(|&column| is_class_title(&titles[column])));
    let considered = if titled.is_empty() {
        Vec::from_iter(0..titles.len())
    } else {
        titled
    };
    let candidates = Vec::from_iter(
        considered
            .iter()
            .filter_map(|&column| Some((column, numbers(column).ok()?))),
    );
    let Some((class, classes)) = candidates.first() else {
        return Err(numbers(considered[considered.len() - 1])
            .err()
            .unwrap_or_default());
    };
    if !is_class_title(&titles[*class]) || candidates.iter().any(|(_, other)| other != classes) {
        let names = Vec::from_iter(
            candidates
                .iter()
                .map(|&(column, _)| format!("{:?}", titles[column])),
        );
        return Err(format!(
            "does not say which column has the classes; of {}, title that one `label`, and any other something else",
            names.join(" and "),
        ));
    }
    let reading = |column: usize| Reading {
        title: titles[column].clone(),
        is_likely: NAME_WORDS
            .iter()
            .any(|word| titles[column].to_lowercase().contains(word)),
        lines: (rows.iter().zip(classes))
            .map(|(row, &class)| Line {
                number: row.number,
                name: cell(row, column),
                class,
            })
            .collect(),
    };
    let mut readings = Vec::from_iter(
        (0..titles.len())
            .filter(|column| column != class)
            .map(reading),
    );
    readings.sort_by_key(|reading| !reading.is_likely);
    Ok(readings)
}

/// A name may hold spaces and commas here, so only the end of a line is split off.
fn list(text: &str) -> Result<Vec<Line>, String> {
    let is_filled = |row: &str| !bare(row).is_empty() && !bare(row).starts_with('#');
    let mut rows = (1..)
        .zip(text.lines())
        .filter(|(_, row)| is_filled(row))
        .peekable();
    rows.next_if(|(_, row)| {
        class_number(name_and_class(row).1).is_none() && bare(row).starts_with(char::is_alphabetic)
    });
    if rows.peek().is_none() {
        return Err(format!("holds no labels; {FORMS}"));
    }
    let line = |(number, row)| {
        let (name, class) = name_and_class(row);
        Ok(Line {
            number,
            name: name.into(),
            class: class_of(number, class)?,
        })
    };
    rows.map(line).collect()
}

fn is_separator(c: char) -> bool {
    c.is_whitespace() || DELIMITERS.iter().any(|&delimiter| c == delimiter.into())
}

fn name_and_class(row: &str) -> (&str, &str) {
    let row = bare(row);
    let (name, class) = row.rsplit_once(is_separator).unwrap_or(("", row));
    (bare(name), bare(class))
}

fn bare(text: &str) -> &str {
    text.trim_matches(|c| c == '"' || is_separator(c))
}

fn class_of(line: usize, text: &str) -> Result<i64, String> {
    class_number(text).ok_or_else(|| format!("line {line} has {text:?} for its class; {FORMS}"))
}

/// `numpy.savetxt` writes whole numbers as floats.
fn class_number(text: &str) -> Option<i64> {
    let number: f64 = text.parse().ok()?;
    (number == f64::from(number as i32)).then_some(number as i64)
}
