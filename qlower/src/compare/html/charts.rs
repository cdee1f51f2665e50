//! The page's charts, as inline SVG. A tooltip is a `title`, so none needs a script.

use std::fmt::{self, Formatter};

use super::Text;
use crate::compare::advice::worst_first;
use crate::compare::display::{decibels, figure};
use crate::compare::{LayerReport, RangeReport};

const WIDTH: f64 = 1000.0;
/// Room for the figures on the vertical axis.
const LEFT: f64 = 52.0;
const TOP: f64 = 20.0;
/// Layers that round next to nothing would squeeze the others into a strip.
const HIGHEST_DB: f64 = 70.0;
const LOWEST_DB: f64 = -20.0;
const LONGEST_LABEL: usize = 44;

/// A chart with a column for each layer.
struct Plot<'a> {
    layers: &'a [LayerReport],
    height: f64,
    low: f64,
    high: f64,
}

impl Plot<'_> {
    fn column(&self) -> f64 {
        (WIDTH - LEFT) / self.layers.len() as f64
    }

    fn x(&self, index: usize) -> f64 {
        LEFT + (index as f64 + 0.5) * self.column()
    }

    fn y(&self, value: f64) -> f64 {
        let share = ((self.high - value) / (self.high - self.low)).clamp(0.0, 1.0);
        TOP + share * self.height
    }

    fn open(&self, f: &mut Formatter<'_>, title: &str, ticks: &[(f64, String)]) -> fmt::Result {
        let (height, foot) = (TOP + self.height + 26.0, TOP + self.height + 20.0);
        writeln!(
            f,
            r#"<div class="wide"><svg class="plot" viewBox="0 0 {WIDTH} {height}" role="img" aria-label="{title}">"#
        )?;
        for (value, label) in ticks {
            let (y, x) = (self.y(*value), LEFT - 6.0);
            write!(f, r#"<path class="grid" d="M{LEFT} {y:.1}H{WIDTH}"/>"#)?;
            writeln!(
                f,
                r#"<text x="{x}" y="{y:.1}" dy="4" text-anchor="end">{label}</text>"#
            )?;
        }
        write!(f, r#"<text x="{LEFT}" y="{foot}">first layer</text>"#)?;
        writeln!(
            f,
            r#"<text x="{WIDTH}" y="{foot}" text-anchor="end">last layer</text>"#
        )
    }

    /// Names a layer above the chart, on the side that has room, and points down to its `value`.
    fn label(&self, f: &mut Formatter<'_>, index: usize, value: f64) -> fmt::Result {
        let (x, y) = (self.x(index), TOP - 7.0);
        write!(
            f,
            r#"<path class="pointer" d="M{x:.1} {}V{:.1}"/>"#,
            y + 3.0,
            self.y(value)
        )?;
        let name = &self.layers[index].name;
        let cut = name.chars().count().saturating_sub(LONGEST_LABEL);
        let ellipsis = if cut > 0 { "…" } else { "" };
        let end: String = name.chars().skip(cut).collect();
        let (x, anchor) = match x {
            x if x < WIDTH / 2.0 => (x - 4.0, "start"),
            x => (x + 4.0, "end"),
        };
        writeln!(
            f,
            r#"<text class="label" x="{x:.1}" y="{y:.1}" text-anchor="{anchor}">{ellipsis}{}</text>"#,
            Text(&end),
        )
    }

    /// Ends the chart with a tooltip over each column.
    fn close(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (width, height) = (self.column(), self.height);
        for (index, layer) in self.layers.iter().enumerate() {
            let x = self.x(index) - width / 2.0;
            let own = layer.own_sqnr_db.map_or("float".into(), decibels);
            let time = layer.ms.map(|ms| format!(", {ms:.3} ms"));
            write!(
                f,
                r#"<rect class="column" x="{x:.1}" y="{TOP}" width="{width:.2}" height="{height}">"#
            )?;
            writeln!(
                f,
                "<title>{} ({})\nown {own}, accumulated {}{}</title></rect>",
                Text(&layer.name),
                Text(&layer.op),
                decibels(layer.accumulated_sqnr_db),
                time.unwrap_or_default(),
            )?;
        }
        writeln!(f, "</svg></div>")
    }
}

pub(super) fn errors(f: &mut Formatter<'_>, layers: &[LayerReport]) -> fmt::Result {
    let ratios = layers
        .iter()
        .flat_map(|l| l.own_sqnr_db.into_iter().chain([l.accumulated_sqnr_db]));
    let ratios = ratios.filter(|&ratio| ratio < HIGHEST_DB);
    let tens = |ratio: f64| (ratio.clamp(LOWEST_DB, HIGHEST_DB) / 10.0).floor() as i32;
    let low = tens(ratios.clone().fold(40.0, f64::min));
    let high = tens(ratios.fold(40.0, f64::max)) + 1;
    let plot = Plot {
        layers,
        height: 210.0,
        low: (low * 10).into(),
        high: (high * 10).into(),
    };
    let ticks: Vec<_> = (low..=high)
        .map(|ten| (f64::from(ten * 10), format!("{} dB", ten * 10)))
        .collect();
    plot.open(
        f,
        "Own and accumulated signal-to-noise ratio by layer",
        &ticks,
    )?;
    write!(f, r#"<polyline class="accumulated" points=""#)?;
    // What no rounding has reached, such as a mask, is not on the way of the error.
    let reached = layers
        .iter()
        .enumerate()
        .filter(|(_, l)| l.accumulated_sqnr_db < HIGHEST_DB);
    for (index, layer) in reached {
        write!(
            f,
            "{:.1},{:.1} ",
            plot.x(index),
            plot.y(layer.accumulated_sqnr_db)
        )?;
    }
    writeln!(f, r#""/>"#)?;
    let radius = (plot.column() / 2.0).clamp(2.0, 4.0);
    for (index, layer) in layers.iter().enumerate() {
        if let Some(own) = layer.own_sqnr_db {
            let (x, y) = (plot.x(index), plot.y(own));
            writeln!(
                f,
                r#"<circle class="own" cx="{x:.1}" cy="{y:.1}" r="{radius:.1}"/>"#
            )?;
        }
    }
    if let Some(&worst) = worst_first(layers).first()
        && let Some(index) = layers.iter().position(|layer| std::ptr::eq(layer, worst))
    {
        plot.label(f, index, worst.own_sqnr_db.unwrap_or_default())?;
    }
    plot.close(f)
}

pub(super) fn times(f: &mut Formatter<'_>, layers: &[LayerReport]) -> fmt::Result {
    let timed = layers
        .iter()
        .enumerate()
        .filter_map(|(index, layer)| Some((index, layer.ms?)));
    let (slowest, longest) = timed
        .clone()
        .max_by(|a, b| a.1.total_cmp(&b.1))
        .unwrap_or_default();
    let plot = Plot {
        layers,
        height: 100.0,
        low: 0.0,
        high: longest.max(f64::MIN_POSITIVE),
    };
    let ticks = [0.0, longest / 2.0, longest].map(|ms| (ms, figure(ms)));
    plot.open(f, "Milliseconds by layer", &ticks)?;
    let width = (plot.column() * 0.75).min(36.0);
    for (index, ms) in timed {
        let class = layers[index].own_sqnr_db.map_or("float", |_| "own");
        let (x, y) = (plot.x(index) - width / 2.0, plot.y(ms));
        let height = plot.y(0.0) - y;
        writeln!(
            f,
            r#"<rect class="{class}" x="{x:.1}" y="{y:.1}" width="{width:.2}" height="{height:.1}"/>"#
        )?;
    }
    plot.label(f, slowest, longest)?;
    plot.close(f)
}

pub(super) fn histogram(f: &mut Formatter<'_>, range: &RangeReport) -> fmt::Result {
    const WIDTH: f64 = 224.0;
    const HEIGHT: f64 = 56.0;
    let span = (range.histogram_high - range.histogram_low).max(f64::MIN_POSITIVE);
    let [start, end] = [range.low, range.high].map(|v| (v - range.histogram_low) / span * WIDTH);
    let [low, high, least, greatest] = [
        range.low,
        range.high,
        range.histogram_low,
        range.histogram_high,
    ]
    .map(figure);
    writeln!(
        f,
        r#"<svg viewBox="0 0 {WIDTH} {}" role="img"><title>The range is {low} to {high}</title>
<rect class="held" x="{start:.1}" width="{:.1}" height="{HEIGHT}"/>"#,
        HEIGHT + 15.0,
        end - start,
    )?;
    let size = |count: u64| libm::log(count as f64 + 1.0);
    let tallest = size(range.histogram.iter().copied().fold(1, u64::max));
    let width = WIDTH / range.histogram.len() as f64;
    for (class, is_held) in [("own", true), ("clipped", false)] {
        write!(f, r#"<path class="{class}" d=""#)?;
        for (bin, &count) in range.histogram.iter().enumerate() {
            let x = bin as f64 * width;
            if count > 0 && (start..=end).contains(&(x + width / 2.0)) == is_held {
                let height = size(count) / tallest * (HEIGHT - 4.0);
                write!(f, "M{x} {HEIGHT}v-{height:.0}h{width}V{HEIGHT}z")?;
            }
        }
        writeln!(f, r#""/>"#)?;
    }
    let (foot, middle) = (HEIGHT + 13.0, WIDTH / 2.0);
    write!(f, r#"<text y="{foot}">{least}</text>"#)?;
    write!(
        f,
        r#"<text class="label" x="{middle}" y="{foot}" text-anchor="middle">{low} to {high}</text>"#
    )?;
    writeln!(
        f,
        r#"<text x="{WIDTH}" y="{foot}" text-anchor="end">{greatest}</text></svg>"#
    )
}
