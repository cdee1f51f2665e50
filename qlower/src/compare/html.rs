//! A comparison as one page that needs no other file and runs no script.

mod charts;

use std::fmt::{self, Display, Formatter};

use super::advice::{mostly_clips, worst_first};
use super::display::{decibels, layer_rows, small_percent};
use super::{Comparison, LayerReport, RangeReport};
use crate::text::{self, count, plain};

const STYLE: &str = include_str!("html/style.css");
const WORST_LAYERS: usize = 5;
const RANGES_IN_VIEW: usize = 12;

impl Comparison {
    /// The comparison as a self-contained HTML page, with charts.
    pub fn to_html(&self) -> String {
        Page(self).to_string()
    }
}

/// Text that may come from a user's file. It is safe in an element and in a quoted attribute.
struct Text<'a>(&'a str);

impl Display for Text<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        plain(self.0).chars().try_for_each(|c| match c {
            '&' | '<' | '>' | '"' | '\'' => write!(f, "&#{};", u32::from(c)),
            _ => write!(f, "{c}"),
        })
    }
}

/// As [`Text`], for a sentence that may have commands between backticks.
struct Sentence<'a>(&'a str);

impl Display for Sentence<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut rest = self.0;
        while let Some((before, after)) = rest.split_once('`')
            && let Some((code, after)) = after.split_once('`')
        {
            write!(f, "{}<code>{}</code>", Text(before), Text(code))?;
            rest = after;
        }
        Text(rest).fmt(f)
    }
}

struct Page<'a>(&'a Comparison);

impl Display for Page<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let grade = self.0.verdict.grade;
        writeln!(
            f,
            r#"<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>qlower compare: {grade}</title>
<style>
{STYLE}</style>
</head>
<body>
<header class="{grade}"><h1>{grade}</h1><p>{}</p></header>"#,
            Text(&self.0.verdict.text),
        )?;
        self.overview(f)?;
        self.layers(f)?;
        self.ranges(f)?;
        self.float_layers(f)?;
        writeln!(f, "</body>\n</html>")
    }
}

impl Page<'_> {
    fn overview(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, r#"<dl class="facts">"#)?;
        for fact in self.0.facts() {
            let value = fact.value.replace("->", "→");
            let (name, value, detail) = (fact.name, Text(&value), Text(&fact.detail));
            writeln!(
                f,
                "<div><dt>{name}</dt><dd><b>{value}</b>{detail}</dd></div>"
            )?;
        }
        writeln!(f, "</dl>")?;
        if !self.0.suggestions.is_empty() {
            let title = Sentence(self.0.suggestions_title());
            writeln!(f, r#"<h2>{title}</h2><dl class="flags">"#)?;
            for suggestion in &self.0.suggestions {
                let (flag, reason) = (Text(&suggestion.flag), Sentence(&suggestion.reason));
                writeln!(f, "<dt><code>{flag}</code></dt><dd>{reason}</dd>")?;
            }
            writeln!(f, "</dl>")?;
        }
        writeln!(f, "<h2>Outputs</h2>")?;
        table(f, 1, &self.0.output_rows())?;
        let mut notices = self.0.notices.iter();
        notices.try_for_each(|notice| {
            writeln!(f, r#"<p class="hint">Note: {}.</p>"#, Sentence(notice))
        })
    }

    fn layers(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let layers = &self.0.layers;
        if layers.is_empty() {
            return Ok(());
        }
        writeln!(
            f,
            r#"<h2>Error by layer</h2>
<p class="hint">Signal-to-noise ratio on {}; higher is better. <b class="own">● Own</b> is the layer alone, fed the
float model's values. <b class="accumulated">━ Accumulated</b> is its result in the whole quantized model.</p>"#,
            count(self.0.layer_samples, "sample"),
        )?;
        charts::errors(f, layers)?;
        if layers.iter().any(|layer| layer.ms.is_some()) {
            writeln!(
                f,
                r#"<h2>Time by layer</h2>
<p class="hint">Milliseconds of <b class="own">■ integer</b> and <b class="float">■ float</b> layers, in the same
order. A layer without a bar runs as a part of its neighbour.</p>"#
            )?;
            charts::times(f, layers)?;
        }
        writeln!(f, "<h2>Layers that lose the most</h2>")?;
        table(
            f,
            2,
            &layer_rows(worst_first(layers).into_iter().take(WORST_LAYERS)),
        )?;
        let all = count(layers.len(), "layer");
        writeln!(f, "<details><summary>All {all}, in order</summary>")?;
        table(f, 2, &layer_rows(layers))?;
        writeln!(f, "</details>")
    }

    fn ranges(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let layers = worst_first(&self.0.layers);
        let exact = (self.0.layers.iter()).filter(|l| l.own_sqnr_db == Some(Comparison::EXACT_DB));

        let ranges: Vec<_> = layers
            .into_iter()
            .chain(exact)
            .filter_map(|layer| Some((layer, layer.range.as_ref()?)))
            .collect();
        if ranges.is_empty() {
            return Ok(());
        }
        writeln!(
            f,
            r#"<h2>Ranges</h2>
<p class="hint">Each range (shaded) over the histogram of its values, on a logarithmic scale and without exact zeros.
What is <b class="clipped">■ outside</b> is clipped. The layers with the most error come first.</p>"#
        )?;
        let (first, rest) = ranges.split_at(ranges.len().min(RANGES_IN_VIEW));
        figures(f, first)?;
        if !rest.is_empty() {
            writeln!(f, "<details><summary>{} more</summary>", rest.len())?;
            figures(f, rest)?;
            writeln!(f, "</details>")?;
        }
        Ok(())
    }

    fn float_layers(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "<h2>Float layers</h2>")?;
        if self.0.float_layers.is_empty() {
            return writeln!(
                f,
                r#"<p class="hint">None: every layer runs in integers.</p>"#
            );
        }
        for group in text::by_reason(&self.0.float_layers) {
            let (layers, reason) = (count(group.len(), "layer"), Text(&group[0].reason));
            let open = if group[0].by_design { "" } else { " open" };
            writeln!(
                f,
                "<details{open}><summary>{layers}: {reason}</summary><ul>"
            )?;
            for layer in &group {
                writeln!(f, "<li>{} ({})</li>", Text(&layer.name), Text(&layer.op))?;
            }
            let advice = Sentence(&group[0].advice);
            writeln!(
                f,
                r#"</ul><p class="hint">What to do: {advice}.</p></details>"#
            )?;
        }
        Ok(())
    }
}

fn figures(f: &mut Formatter<'_>, ranges: &[(&LayerReport, &RangeReport)]) -> fmt::Result {
    writeln!(f, r#"<div class="ranges">"#)?;
    for (layer, range) in ranges {
        let (name, op) = (Text(&layer.name), Text(&layer.op));
        let own = decibels(layer.own_sqnr_db.unwrap_or_default());
        let clipped = small_percent(range.clipped_share);
        let class = if mostly_clips(layer) { "clipped" } else { "" };
        writeln!(
            f,
            r#"<figure><figcaption><b>{name} <i>{op}</i></b>{own}, <span class="{class}">{} clipped</span></figcaption>"#,
            Text(&clipped),
        )?;
        charts::histogram(f, range)?;
        writeln!(f, "</figure>")?;
    }
    writeln!(f, "</div>")
}

/// The first row is the header. The first `left` columns are text, and the others figures.
fn table(f: &mut Formatter<'_>, left: usize, rows: &[Vec<String>]) -> fmt::Result {
    writeln!(f, r#"<div class="wide"><table>"#)?;
    for (index, row) in rows.iter().enumerate() {
        let tag = if index == 0 { "th" } else { "td" };
        write!(f, "<tr>")?;
        for (column, cell) in row.iter().enumerate() {
            let class = if column < left {
                r#" class="name""#
            } else {
                ""
            };
            write!(f, "<{tag}{class}>{}</{tag}>", Text(cell))?;
        }
        writeln!(f, "</tr>")?;
    }
    writeln!(f, "</table></div>")
}
