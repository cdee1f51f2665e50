//! A comparison as one page that needs no other file and runs no script.
//!
//! `maud` escapes all text. What may come from a user's file also goes through [`plain`].

mod charts;

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::display::{decibels, layer_rows, small_percent, worst_first};
use super::{Comparison, LayerReport, RangeReport};
use crate::text::{self, count, plain};

const STYLE: &str = include_str!("html/style.css");
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'";
const WORST_LAYERS: usize = 5;
const RANGES_IN_VIEW: usize = 12;

impl Comparison {
    /// The comparison as a self-contained HTML page, with charts.
    pub fn to_html(&self) -> String {
        let grade = self.verdict.grade;
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta http-equiv="Content-Security-Policy" content=(POLICY);
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { (grade) ": " (plain(&self.sources.quantized)) }
                    style { (PreEscaped(STYLE)) }
                }
                body {
                    header class=(grade) { h1 { (grade) } p { (plain(&self.verdict.text)) } }
                    (overview(self))
                    @if !self.layers.is_empty() { (layers(self)) }
                    (ranges(&self.layers))
                    (float_layers(self))
                }
            }
        };
        page.into_string()
    }
}

fn overview(comparison: &Comparison) -> Markup {
    html! {
        dl.sources {
            @for (name, value) in comparison.sources.rows() { dt { (name) } dd { (plain(value)) } }
        }
        dl.facts {
            @for fact in comparison.facts() {
                div { dt { (fact.name) } dd { b { (fact.value.replace("->", "→")) } (fact.detail) } }
            }
        }
        @if !comparison.suggestions.is_empty() {
            h2 { (sentence(&comparison.suggestions_title())) }
            dl.flags {
                @for suggestion in &comparison.suggestions {
                    dt { code { (suggestion.flag) } }
                    dd { (plain(&suggestion.reason)) }
                }
            }
        }
        h2 { "Outputs" }
        (table(2, &comparison.output_rows()))
        @for notice in &comparison.notices { p.hint { "Note: " (plain(notice)) "." } }
    }
}

fn layers(comparison: &Comparison) -> Markup {
    let layers = &comparison.layers;
    html! {
        h2 { "Error by layer" }
        p.hint {
            "Signal-to-noise ratio on " (count(comparison.layer_samples, "sample")) "; higher is better. "
            b.own { "● Own" } " is the layer alone, fed the float model's values. "
            b.accumulated { "━ Accumulated" } " is its result in the whole quantized model."
        }
        (charts::errors(layers))
        @if layers.iter().any(|layer| layer.ms.is_some()) {
            h2 { "Time by layer" }
            p.hint {
                "Milliseconds of " b.own { "■ integer" } " and " b.float { "■ float" }
                " layers, in the same order. A layer without a bar runs as a part of its neighbour."
            }
            (charts::times(layers))
        }
        h2 { "Layers that lose the most" }
        (table(2, &layer_rows(worst_first(layers).into_iter().take(WORST_LAYERS))))
        details {
            summary { "All " (count(layers.len(), "layer")) ", in order" }
            (table(2, &layer_rows(layers)))
        }
    }
}

fn ranges(layers: &[LayerReport]) -> Markup {
    let exact = (layers.iter()).filter(|layer| layer.own_sqnr_db == Some(Comparison::EXACT_DB));
    let ranked = worst_first(layers).into_iter().chain(exact);
    let ranges = Vec::from_iter(ranked.filter_map(|layer| Some((layer, layer.range.as_ref()?))));
    let (first, rest) = ranges.split_at(ranges.len().min(RANGES_IN_VIEW));
    html! {
        @if !first.is_empty() {
            h2 { "Ranges" }
            p.hint {
                "Each range (shaded) over the histogram of its values, on a logarithmic scale and without "
                "exact zeros. What is " b.clipped { "■ outside" } " is clipped. The layers with the most "
                "error come first."
            }
            (figures(first))
        }
        @if !rest.is_empty() { details { summary { (rest.len()) " more" } (figures(rest)) } }
    }
}

fn figures(ranges: &[(&LayerReport, &RangeReport)]) -> Markup {
    const HALF_DB: f64 = 3.0;
    html! {
        div.ranges {
            @for (layer, range) in ranges {
                @let own = layer.own_sqnr_db.unwrap_or_default();
                @let mostly_clips = range.clipped_share > 0.0 && range.clipping_sqnr_db < own + HALF_DB;
                figure {
                    figcaption {
                        b { (plain(&layer.name)) " " i { (plain(&layer.op)) } }
                        (decibels(own)) ", "
                        span.clipped[mostly_clips] { (small_percent(range.clipped_share)) " clipped" }
                    }
                    (charts::histogram(range))
                }
            }
        }
    }
}

fn float_layers(comparison: &Comparison) -> Markup {
    html! {
        h2 { "Float layers" }
        @if comparison.float_layers.is_empty() { p.hint { "None: every layer runs in integers." } }
        @for group in text::by_reason(&comparison.float_layers) {
            details open[!group[0].by_design] {
                summary { (count(group.len(), "layer")) ": " (plain(&group[0].reason)) }
                ul { @for layer in &group { li { (plain(&layer.name)) " (" (plain(&layer.op)) ")" } } }
                p.hint { "What to do: " (sentence(&group[0].advice)) "." }
            }
        }
    }
}

/// One of qlower's own, with commands between backticks.
fn sentence(text: &str) -> Markup {
    html! {
        @for (index, part) in text.split('`').enumerate() {
            @if index % 2 == 0 { (part) } @else { code { (part) } }
        }
    }
}

/// The first row is the header. The first `left` columns are text, and the others figures.
fn table(left: usize, rows: &[Vec<String>]) -> Markup {
    html! {
        div.wide { table {
            @for (index, row) in rows.iter().enumerate() {
                tr {
                    @for (column, cell) in row.iter().enumerate() {
                        @if index == 0 {
                            th.name[column < left] { (cell) }
                        } @else {
                            td.name[column < left] { (plain(cell)) }
                        }
                    }
                }
            }
        } }
    }
}
