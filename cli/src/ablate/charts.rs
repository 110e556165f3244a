//! The charts, as SVG. Horizontal positions are percentages and there is no `viewBox`, so a chart fills any width
//! while its text keeps its size.

use super::{Ablation, Row};
use crate::timing::{Estimate, Measurement};

const INK: &str = "#1c2430";
const FAINT: &str = "#5b6675";
const RULE: &str = "#dde2e9";
const HELPS: &str = "#2563b0";
const HURTS: &str = "#c2571a";
/// The colour of a gain that lies within its noise.
const UNCLEAR: &str = "#9aa5b4";
/// The height of a bar and its label.
const ROW_HEIGHT: usize = 36;
const STANDALONE_WIDTH: usize = 720;
const ROOFLINE_HEIGHT: f64 = 360.0;

/// Escapes text for HTML and SVG.
pub fn escape(text: impl ToString) -> String {
    let text = text.to_string().replace(char::is_control, " ");
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

/// Formats a number with three significant digits.
pub fn short(value: f64) -> String {
    format!("{value:.*}", (2.0 - value.log10().floor()).clamp(0.0, 9.0) as usize)
}

fn svg(width: &str, height: usize, label: &str, body: &str) -> String {
    format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" role="img" aria-label="{}" font-family="system-ui, sans-serif" font-size="13" fill="{INK}">
{body}</svg>
"#,
        escape(label)
    )
}

/// An SVG text element. `x` is a percentage, and `anchor` is `start`, `middle` or `end`.
fn text(x: f64, y: f64, anchor: &str, colour: &str, words: &str) -> String {
    format!("<text x=\"{x:.2}%\" y=\"{y:.1}\" text-anchor=\"{anchor}\" fill=\"{colour}\">{}</text>\n", escape(words))
}

fn line([x1, y1]: [f64; 2], [x2, y2]: [f64; 2], colour: &str, width: f64) -> String {
    format!(
        "<line x1=\"{x1:.2}%\" y1=\"{y1:.1}\" x2=\"{x2:.2}%\" y2=\"{y2:.1}\" stroke=\"{colour}\" stroke-width=\"{width}\"/>\n"
    )
}

fn colour(gain: Option<Estimate>) -> &'static str {
    match gain {
        Some(gain) if (gain.value - 1.0).abs() <= gain.noise => UNCLEAR,
        Some(gain) if gain.value < 1.0 => HURTS,
        _ => HELPS,
    }
}

impl Ablation {
    fn tflops(&self, seconds: f64) -> f64 {
        self.case.flops() / seconds / 1e12
    }

    pub(super) fn unit(&self) -> &'static str {
        if self.case.sparse.contains(&true) { "dense-equivalent TFLOP/s" } else { "TFLOP/s" }
    }

    /// A bar of speed for each row, with a whisker for its noise. Each name but the first follows `prefix`.
    fn bars(&self, rows: &[Row], prefix: &str) -> (String, usize) {
        let speeds =
            |Estimate { value, noise }| [0.0, -1.0, 1.0].map(|side| self.tflops(value) * (1.0 + side * noise / value));
        let most = rows.iter().filter_map(Row::seconds).map(|seconds| speeds(seconds)[2]).fold(0.0, f64::max);
        let mut body = text(100.0, 14.0, "end", FAINT, &format!("{}, and gain", self.unit()));
        for (index, row) in rows.iter().enumerate() {
            let (y, name) = (((index + 1) * ROW_HEIGHT) as f64, row.variant.optimisation.name);
            let name = format!("{}{name}", if index > 0 { prefix } else { "" });
            let Some(speeds) = row.seconds().map(speeds) else {
                let why = row.note.as_deref().and_then(|note| note.split(':').next()).unwrap_or_default();
                body += &(text(0.0, y, "start", FAINT, &name) + &text(100.0, y, "end", FAINT, why));
                body += &line([0.0, y + 11.0], [100.0, y + 11.0], RULE, 1.0);
                continue;
            };
            let gain = row.gain.map(|gain| format!("\u{2003}{:.2}×", gain.value)).unwrap_or_default();
            let [speed, low, high] = speeds.map(|speed| 100.0 * speed.max(0.0) / most);
            body += &(text(0.0, y, "start", INK, &name) + &text(100.0, y, "end", INK, &(short(speeds[0]) + &gain)));
            for (from, to, colour, width) in
                [(0.0, 100.0, "#f0f3f7", 12.0), (0.0, speed, colour(row.gain), 12.0), (low, high, INK, 2.0)]
            {
                body += &line([from, y + 11.0], [to, y + 11.0], colour, width);
            }
        }
        (body, rows.len() * ROW_HEIGHT + 24)
    }
}

pub fn ladder(ablation: &Ablation) -> String {
    let (body, height) = ablation.bars(&ablation.ladder, "+ ");
    svg("100%", height, "The speed of each rung of the ladder", &body)
}

pub fn removals(ablation: &Ablation) -> String {
    let (body, height) = ablation.bars(&ablation.removals, "− ");
    svg("100%", height, "The speed of the best plan without each optimisation", &body)
}

/// The ladder with a title and a background, for a file of its own.
pub fn standalone_ladder(ablation: &Ablation) -> String {
    let ((bars, height), width) = (ablation.bars(&ablation.ladder, "+ "), STANDALONE_WIDTH - 32);
    let body = format!(
        "<rect width=\"100%\" height=\"100%\" fill=\"#fff\"/>\n<text x=\"16\" y=\"26\" font-weight=\"600\">{}</text>\n\
         <svg x=\"16\" y=\"32\" width=\"{width}\" height=\"{height}\">\n{bars}</svg>\n",
        escape(&ablation.title)
    );
    let scalable = format!("<svg viewBox=\"0 0 {STANDALONE_WIDTH} {}\" ", height + 44);
    svg(&STANDALONE_WIDTH.to_string(), height + 44, &ablation.title, &body).replacen("<svg ", &scalable, 1)
}

/// A logarithmic axis of whole decades.
struct Axis {
    decades: [i32; 2],
    ends: [f64; 2],
}

impl Axis {
    fn covering(values: impl Iterator<Item = f64> + Clone, ends: [f64; 2]) -> Self {
        let (least, most) = (values.clone().fold(f64::MAX, f64::min), values.fold(f64::MIN_POSITIVE, f64::max));
        Self { decades: [(least / 1.5).log10().floor() as i32, (most * 1.5).log10().ceil() as i32], ends }
    }

    fn place(&self, value: f64) -> f64 {
        let ([first, last], [from, to]) = (self.decades.map(f64::from), self.ends);
        from + (to - from) * (value.log10() - first) / (last - first)
    }

    fn ticks(&self) -> impl Iterator<Item = (f64, String)> {
        let label = |decade: i32| match decade {
            -3..=3 => format!("{:.*}", (-decade).max(0) as usize, 10_f64.powi(decade)),
            _ => format!("1e{decade}"),
        };
        (self.decades[0]..=self.decades[1]).map(move |decade| (self.place(10_f64.powi(decade)), label(decade)))
    }
}

/// A roofline of the rungs, with roofs for memory and the naive and best instructions. None if it would be empty.
pub fn roofline(ablation: &Ablation) -> Option<String> {
    let timed: Vec<(&Row, &Measurement)> =
        ablation.ladder.iter().filter_map(|row| Some((row, row.measured.as_ref()?))).collect();
    let (first, last) = (timed.first()?.1, timed.last()?.1);
    let (intensity, terabytes) = (ablation.case.flops() / ablation.case.traffic(), last.explanation.bandwidth / 1e12);
    let mut roofs = vec![&first.explanation, &last.explanation];
    roofs.dedup_by_key(|roof| roof.peak_flops);
    let (peaks, speed) =
        (roofs.iter().map(|roof| roof.peak_flops / 1e12), |timed: &Measurement| ablation.tflops(timed.seconds.value));
    let x =
        Axis::covering(peaks.clone().map(|peak| peak / terabytes).chain([intensity, 1.5 * intensity]), [13.0, 94.0]);
    let y = Axis::covering(
        peaks.clone().chain(timed.iter().map(|(_, timed)| speed(timed))),
        [ROOFLINE_HEIGHT - 44.0, 28.0],
    );

    let mut body = text(0.0, 14.0, "start", FAINT, ablation.unit());
    body += &text(53.0, ROOFLINE_HEIGHT - 6.0, "middle", FAINT, "operations for each byte of the operands");
    for (at, label) in x.ticks() {
        body +=
            &(line([at, y.ends[0]], [at, y.ends[1]], RULE, 1.0) + &text(at, y.ends[0] + 18.0, "middle", FAINT, &label));
    }
    for (at, label) in y.ticks() {
        body += &(line([x.ends[0], at], [x.ends[1], at], RULE, 1.0)
            + &text(x.ends[0] - 1.0, at + 4.0, "end", FAINT, &label));
    }
    let start = 10_f64.powi(x.decades[0]).max(10_f64.powi(y.decades[0]) / terabytes);
    for (roof, peak) in roofs.iter().zip(peaks) {
        let (ridge, mma) = ([x.place(peak / terabytes), y.place(peak)], roof.plan.mma.map(|mma| mma.to_string()));
        body += &line([x.place(start), y.place(start * terabytes)], ridge, FAINT, 2.0);
        body += &line(ridge, [x.ends[1], ridge[1]], FAINT, 2.0);
        body += &text(x.ends[1], ridge[1] - 6.0, "end", INK, &format!("{} {}", mma.unwrap_or_default(), short(peak)));
    }
    // The dots share one vertical line, so only those with room are named, from the fastest down.
    let (at, mut named, mut dots) = (x.place(intensity), f64::MIN, timed.clone());
    dots.sort_by(|(_, one), (_, other)| one.seconds.value.total_cmp(&other.seconds.value));
    for (row, timed) in dots {
        let (name, height) = (row.variant.optimisation.name, y.place(speed(timed)));
        body += &format!(
            "<circle cx=\"{at:.2}%\" cy=\"{height:.1}\" r=\"4.5\" fill=\"{HELPS}\" stroke=\"#fff\"><title>{}: {}</title></circle>\n",
            escape(name),
            short(speed(timed))
        );
        if height - named >= 15.0 {
            let (beside, anchor) = if at > 45.0 { (at - 2.0, "end") } else { (at + 2.0, "start") };
            let label = text(beside, height + 4.0, anchor, HELPS, name);
            body += &format!("<g stroke=\"#fff\" stroke-width=\"3\" paint-order=\"stroke\">{label}</g>\n");
            named = height;
        }
    }
    Some(svg("100%", ROOFLINE_HEIGHT as usize, "The ladder's rungs under the roofline", &body))
}
