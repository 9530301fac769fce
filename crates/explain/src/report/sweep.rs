//! The report of a sweep over message sizes.

use khumbu_core::format_seconds;
use maud::html;

use super::{page, round};

/// A method's name, and its seconds at each size.
pub type Curve = (String, Vec<Option<f64>>);

/// A page with the winner for each range of sizes, and each method's time relative to the first
/// method's. Each of `sizes` is a label, its winner, and the winner's speed-up.
pub fn sweep_report(name: &str, sizes: &[(String, String, f64)], curves: &[Curve]) -> String {
    /// The plot runs from this many halvings of the first method's speed to as many doublings.
    const OCTAVES: i32 = 3;
    let x = |size: usize| round(70.0 + 920.0 * (size as f64 + 0.5) / sizes.len() as f64);
    let y = |speedup: f64| round(170.0 - 160.0 * (speedup.log2() / f64::from(OCTAVES)).clamp(-1.0, 1.0));
    let points = |(_, times): &Curve| {
        let point = |(size, (first, own)): (usize, (&Option<f64>, &Option<f64>))| Some((size, y((*first)? / (*own)?)));
        curves[0].1.iter().zip(times).enumerate().filter_map(point).collect::<Vec<_>>()
    };
    let winners: Vec<&str> =
        curves.iter().map(|curve| &*curve.0).filter(|name| sizes.iter().any(|size| size.1 == *name)).collect();
    let colour = |name: &str| winners.iter().position(|winner| *winner == name).map(|index| format!("c{}", index % 8));
    let content = html! {
        h2 { "Winners" }
        table {
            tr { th { "block size" } th { "method" } th.number { "speed-up in the race" } }
            @for range in sizes.chunk_by(|a, b| a.1 == b.1) {
                @let [low, high] = [f64::min, f64::max].map(|pick| range.iter().map(|size| size.2).fold(range[0].2, pick));
                tr {
                    td { (range[0].0) @if range.len() > 1 { " to " (range[range.len() - 1].0) } }
                    td { span.key.(colour(&range[0].1).unwrap_or_default()) {} (range[0].1) }
                    td.number { (format!("{low:.2}×")) @if high > low { (format!(" to {high:.2}×")) } }
                }
            }
        }
        h2 { "Speed against the library's own call" }
        p.soft { "From one trial each. Methods that never win are grey, and a dot marks each size's winner." }
        svg.fluid viewBox="0 0 1012 360" role="img" aria-label="speed-up by block size" {
            @for speedup in (-OCTAVES..=OCTAVES).map(|octave| 2f64.powi(octave)) {
                path.grid d={ "M70 " (y(speedup)) "H990" } {}
                text.soft x="62" y=(y(speedup) + 4.0) text-anchor="end" { (speedup) "×" }
            }
            @for (index, size) in sizes.iter().enumerate().step_by(sizes.len().div_ceil(12).max(1)) { text.soft x=(x(index)) y="352" text-anchor="middle" { (size.0) } }
            @for curve in curves {
                polyline.(colour(&curve.0).unwrap_or("loser".into())) points={ @for (size, y) in points(curve) { (x(size)) "," (y) " " } } { title { (curve.0) } }
                @for (size, y) in points(curve).into_iter().filter(|point| sizes[point.0].1 == curve.0) { circle.(colour(&curve.0).unwrap_or_default()) cx=(x(size)) cy=(y) r="4" {} }
            }
        }
        h2 { "Times" }
        div.scroll { table {
            tr { th { "block size" } @for curve in curves { th.number { (curve.0) } } }
            @for (index, size) in sizes.iter().enumerate() {
                tr { th { (size.0) } @for curve in curves { td.number { (curve.1[index].map(format_seconds).unwrap_or_default()) } } }
            }
        } }
    };
    page(name, &content)
}
