//! The best time so far against trials, as a picture.

use crate::{Panel, SOLVERS};

pub fn plot(panels: &[Panel]) -> String {
    const COLOURS: [&str; 6] = ["#d55e00", "#0072b2", "#56b4e9", "#009e73", "#555555", "#cc79a7"];
    let mut svg = format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {} 300" font-family="sans-serif" font-size="12">"#,
        340 * panels.len()
    );
    svg += "\n<rect width=\"100%\" height=\"100%\" fill=\"white\"/>\n";
    for (panel, (title, curves)) in panels.iter().enumerate() {
        let (left, trials) = (40.0 + 340.0 * panel as f64, curves[0].len());
        let step = (curves[4][9] - curves[0][trials - 1].min(0.0)).div_euclid(4.0).max(0.0) + 1.0;
        let low = (curves[0][trials - 1] / step).floor().min(0.0) * step;
        let y = |value: f64| 230.0 - 40.0 * (value - low) / step;
        let x = |trial: usize| left + 285.0 * trial as f64 / trials as f64;
        svg += &format!(
            "<text x=\"{}\" y=\"16\">{title}</text>\n<text x=\"{}\" y=\"262\">trials</text>\n",
            left - 25.0,
            left + 125.0
        );
        for value in (0..6).map(|line| low + step * f64::from(line)) {
            svg += &format!(
                "<path d=\"M{left} {0}h285\" stroke=\"#ddd\"/><text x=\"{left}\" y=\"{0}\" dx=\"-5\" dy=\"4\" text-anchor=\"end\">{value}</text>\n",
                y(value)
            );
        }
        svg.extend(
            (0..=trials)
                .step_by(25)
                .map(|trial| format!("<text x=\"{:.0}\" y=\"246\" text-anchor=\"middle\">{trial}</text>\n", x(trial))),
        );
        for (curve, colour) in curves.iter().zip(COLOURS).rev() {
            let points: String = (1..)
                .zip(curve)
                .filter(|point| y(*point.1) > 28.0)
                .map(|(trial, &value)| format!("{:.0},{:.1} ", x(trial), y(value)))
                .collect();
            svg += &format!("<polyline points=\"{points}\" fill=\"none\" stroke=\"{colour}\" stroke-width=\"2\"/>\n");
        }
    }
    for (index, (solver, colour)) in SOLVERS.iter().zip(COLOURS).enumerate() {
        svg += &format!(
            "<path d=\"M{0} 284h20\" stroke=\"{colour}\" stroke-width=\"3\"/><text x=\"{0}\" dx=\"26\" y=\"288\">{solver}</text>\n",
            40 + 140 * index
        );
    }
    svg + "</svg>\n"
}
