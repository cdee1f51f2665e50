//! The page's charts, as inline SVG. A tooltip is a `title`, so none needs a script.

use maud::{Markup, html};

use crate::compare::display::{decibels, figure, worst_first};
use crate::compare::{LayerReport, RangeReport};
use crate::text::plain;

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

    /// The axes, then `marks`, and over them a tooltip for each column.
    fn draw(&self, title: &str, ticks: &[(f64, String)], marks: Markup) -> Markup {
        let (width, foot) = (self.column(), TOP + self.height + 20.0);
        html! {
            div.wide {
                svg.plot viewBox={ "0 0 " (WIDTH) " " (foot + 6.0) } role="img" aria-label=(title) {
                    @for (value, label) in ticks {
                        @let y = short(self.y(*value));
                        path.grid d={ "M" (LEFT) " " (y) "H" (WIDTH) } {}
                        text x=(LEFT - 6.0) y=(y) dy="4" text-anchor="end" { (label) }
                    }
                    text x=(LEFT) y=(foot) { "first layer" }
                    text x=(WIDTH) y=(foot) text-anchor="end" { "last layer" }
                    (marks)
                    @for (index, layer) in self.layers.iter().enumerate() {
                        @let x = short(self.x(index) - width / 2.0);
                        rect.column x=(x) y=(TOP) width=(short(width)) height=(self.height) {
                            title { (tooltip(layer)) }
                        }
                    }
                }
            }
        }
    }

    /// Names a layer above the chart, on the side that has room, and points down to its `value`.
    fn label(&self, index: usize, value: f64) -> Markup {
        let (x, y) = (self.x(index), TOP - 7.0);
        let name = &self.layers[index].name;
        let cut = name.chars().count().saturating_sub(LONGEST_LABEL);
        let end: String = name.chars().skip(cut).collect();
        let (beside, anchor) = match x < WIDTH / 2.0 {
            true => (x - 4.0, "start"),
            false => (x + 4.0, "end"),
        };
        html! {
            path.pointer d={ "M" (short(x)) " " (y + 3.0) "V" (short(self.y(value))) } {}
            text.label x=(short(beside)) y=(y) text-anchor=(anchor) { @if cut > 0 { "…" } (plain(&end)) }
        }
    }
}

/// A coordinate, to a hundredth of a pixel.
fn short(value: f64) -> f64 {
    (value * 100.0).round() / 100.0
}

fn tooltip(layer: &LayerReport) -> String {
    let (name, op) = (plain(&layer.name), plain(&layer.op));
    let own = layer.own_sqnr_db.map_or("float".into(), decibels);
    let accumulated = decibels(layer.accumulated_sqnr_db);
    let time = layer
        .ms
        .map(|ms| format!(", {ms:.3} ms"))
        .unwrap_or_default();
    format!("{name} ({op})\nown {own}, accumulated {accumulated}{time}")
}

pub(super) fn errors(layers: &[LayerReport]) -> Markup {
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
    // What no rounding has reached, such as a mask, is not on the way of the error.
    let accumulated = layers.iter().map(|layer| layer.accumulated_sqnr_db);
    let reached = accumulated.enumerate().filter(|&(_, db)| db < HIGHEST_DB);
    let points = reached.map(|(index, db)| format!("{:.1},{:.1} ", plot.x(index), plot.y(db)));
    let radius = short((plot.column() / 2.0).clamp(2.0, 4.0));
    let worst = worst_first(layers).first().copied();
    let marks = html! {
        polyline.accumulated points=(String::from_iter(points)) {}
        @for (index, layer) in layers.iter().enumerate() {
            @if let Some(own) = layer.own_sqnr_db {
                circle.own cx=(short(plot.x(index))) cy=(short(plot.y(own))) r=(radius) {}
                @if worst.is_some_and(|worst| std::ptr::eq(layer, worst)) { (plot.label(index, own)) }
            }
        }
    };
    plot.draw(
        "Own and accumulated signal-to-noise ratio by layer",
        &ticks,
        marks,
    )
}

pub(super) fn times(layers: &[LayerReport]) -> Markup {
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
    let width = (plot.column() * 0.75).min(36.0);
    let marks = html! {
        @for (index, ms) in timed {
            rect class=(layers[index].own_sqnr_db.map_or("float", |_| "own"))
                x=(short(plot.x(index) - width / 2.0)) y=(short(plot.y(ms)))
                width=(short(width)) height=(short(plot.y(0.0) - plot.y(ms))) {}
        }
        (plot.label(slowest, longest))
    };
    plot.draw("Milliseconds by layer", &ticks, marks)
}

pub(super) fn histogram(range: &RangeReport) -> Markup {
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
    let size = |count: u64| libm::log(count as f64 + 1.0);
    let tallest = size(range.histogram.iter().copied().fold(1, u64::max));
    let width = WIDTH / range.histogram.len() as f64;
    let bars = |is_held: bool| {
        let bar = |(bin, &count): (usize, &u64)| {
            let (x, height) = (bin as f64 * width, size(count) / tallest * (HEIGHT - 4.0));
            (count > 0 && (start..=end).contains(&(x + width / 2.0)) == is_held)
                .then(|| format!("M{x} {HEIGHT}v-{height:.0}h{width}V{HEIGHT}z"))
        };
        String::from_iter(range.histogram.iter().enumerate().filter_map(bar))
    };
    let foot = HEIGHT + 13.0;
    html! {
        svg viewBox={ "0 0 " (WIDTH) " " (foot + 2.0) } role="img" {
            title { "The range is " (low) " to " (high) }
            rect.held x=(short(start)) width=(short(end - start)) height=(HEIGHT) {}
            path.own d=(bars(true)) {}
            path.clipped d=(bars(false)) {}
            text y=(foot) { (least) }
            text.label x=(WIDTH / 2.0) y=(foot) text-anchor="middle" { (low) " to " (high) }
            text x=(WIDTH) y=(foot) text-anchor="end" { (greatest) }
        }
    }
}
