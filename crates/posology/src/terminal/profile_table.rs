//! A profile as text.

use std::collections::BTreeSet;

use posology_lab::profile::{DoseCurve, Dosing, HeldOut, Means, Ordering, Sweep, Window};
use posology_lab::{Calibration, Finding, Name, Profile};
use serde_json::json;

use super::{harmless, table};

/// A target keeps its coherence at this or more.
const COHERENT: f64 = 75.0;
/// A window that fewer of its resamples have is worth a remark.
const FIRM: f64 = 0.8;
const NO_WINDOW: &str = "no strength was both noticed and harmless; questions that draw the trait out, --effort full or --max-alpha may find a window";

/// The negative one and the positive one. `+` marks an edge past which nothing was tried.
fn describe_windows(sweep: &Sweep) -> [String; 2] {
    let describe = |window: &Window| {
        format!("{:.2} to {:.2}{}", window.weakest, window.strongest, if sweep.is_open(window) { "+" } else { "" })
    };
    [&sweep.negative, &sweep.positive].map(|window| window.as_ref().map_or("none".into(), describe))
}

fn describe_range(doses: &DoseCurve) -> String {
    format!("{:.0} to {:.0}", doses.reachable[0].ceil(), doses.reachable[1].floor())
}

/// One concept in a few words.
pub fn headline(finding: &Finding) -> String {
    match *finding {
        Finding::Vector(calibration) => vector_headline(calibration),
        Finding::Other(means, dosing) => dosing_headline(means, dosing),
    }
}

fn vector_headline(calibration: &Calibration) -> String {
    let (grade, check) = (json!(calibration.intrinsic.grade), &calibration.judges[0]);
    let grade = grade.as_str().unwrap_or_default();
    match &calibration.sweep {
        _ if !check.passed => format!(
            "{grade}; not measurable by {}, which ordered {:.0}% of pole replies",
            check.judge,
            100.0 * check.accuracy.value
        ),
        None => grade.into(),
        Some(sweep) => {
            let doses =
                calibration.dose.as_ref().map(|doses| format!("; doses {}", describe_range(doses))).unwrap_or_default();
            match (&sweep.negative, &sweep.positive) {
                (None, None) => format!("{grade}{doses}; {NO_WINDOW}"),
                _ => format!("{grade}; windows {}{doses}", describe_windows(sweep).join(" and ")),
            }
        }
    }
}

fn dosing_headline(means: Means, dosing: &Dosing) -> String {
    let found = match &dosing.dose {
        Some(doses) => format!("doses {}", describe_range(doses)),
        None if dosing.judge.passed => "too few replies were coherent".into(),
        None => format!("not measurable by {}", dosing.judge.judge),
    };
    format!("by {}, {found}", json!(means).as_str().unwrap_or_default())
}

pub fn profile_table(profile: &Profile) -> String {
    let has_others = !profile.flows.is_empty() || !profile.prompts.is_empty();
    let tables =
        [(!profile.concepts.is_empty()).then(|| vectors_table(profile)), has_others.then(|| means_table(profile))];
    tables.into_iter().flatten().collect::<Vec<_>>().join("\n\n")
}

/// Each means of reaching a concept's doses, with the mean score and the coherence at each held-out target.
fn means_table(profile: &Profile) -> String {
    let header =
        ["concept", "means", "20", "40", "60", "80", "doses", "reached", "error", "noise", "coherent", "in order"];
    let target = |target: &HeldOut| match target.score.zip(target.coherence) {
        Some((score, coherence)) => format!("{:.1} ({coherence:.0})", score.value),
        None => "-".into(),
    };
    let mut rows = Vec::new();
    for name in profile.flows.keys().chain(profile.prompts.keys()).collect::<BTreeSet<_>>() {
        let vector = profile
            .concepts
            .get(name)
            .and_then(|calibration| Some(("vector", Some(calibration.dose.as_ref()?), &[][..])));
        let others = [("flow", &profile.flows), ("prompt", &profile.prompts)].into_iter();
        let others =
            others.filter_map(|(means, known)| known.get(name).map(|d| (means, d.dose.as_ref(), &d.order[..])));
        for (means, doses, order) in vector.into_iter().chain(others) {
            let mut cells = vec![name.to_string(), means.into()];
            cells.extend(doses.iter().flat_map(|doses| doses.held_out.iter().map(target).chain(dose_cells(doses))));
            let share = |Ordering { share, .. }: &Ordering| format!("{:.0}% of {}", 100.0 * share.value, share.n);
            rows.push([cells, vec![order.iter().map(share).collect::<Vec<_>>().join(", ")]].concat());
        }
    }
    table(&header, 2, rows)
}

fn vectors_table(profile: &Profile) -> String {
    let header = [
        "concept", "grade", "d′", "probe", "judge", "inject", "window -", "window +", "doses", "reached", "error",
        "noise", "coherent",
    ];
    let mut text = table(&header, 2, profile.concepts.iter().map(|(name, calibration)| row(name, calibration)));
    for (name, calibration) in &profile.concepts {
        for window in calibration.sweep.iter().flat_map(|sweep| sweep.negative.iter().chain(&sweep.positive)) {
            text.extend(caveats(window).map(|caveat| format!("\n{name} at {:.2}: {caveat}", window.recommended)));
        }
        for check in &calibration.judges[1..] {
            let agreement = check
                .agreement
                .map_or("no definite verdicts".into(), |share| format!("agreement {share} of {} verdicts", share.n));
            text += &harmless(&format!("\n{name}, {}: poles ordered {}; {agreement}", check.judge, check.accuracy));
        }
    }
    text
}

/// What a reader of the window alone would miss.
fn caveats(window: &Window) -> impl Iterator<Item = String> {
    let doubt = window
        .firmness
        .filter(|firmness| firmness.found < FIRM)
        .map(|firmness| format!("only {:.0}% of resamples of its questions have a window", 100.0 * firmness.found));
    let moved = window.judged_side_effects.iter().filter_map(|(other, more)| {
        let [low, high] = more.interval?;
        let (way, share) = if more.value > 0.5 { ("more", more.value) } else { ("less", 1.0 - more.value) };
        (low > 0.5 || high < 0.5).then(|| format!("{way} {other} ({:.0}% of {})", 100.0 * share, more.n))
    });
    let moved = moved.collect::<Vec<_>>().join(", ");
    doubt.into_iter().chain((!moved.is_empty()).then(|| format!("also judged to show {moved}")))
}

fn row(name: &Name, calibration: &Calibration) -> Vec<String> {
    let Calibration { intrinsic, judges, sweep, dose, .. } = calibration;
    let peak =
        intrinsic.layers.iter().find(|grade| grade.layer == intrinsic.probe_layer).and_then(|grade| grade.d_prime);
    let mut cells = vec![
        name.to_string(),
        json!(intrinsic.grade).as_str().unwrap_or_default().into(),
        peak.map(|d| format!("{:.1}", d.value)).unwrap_or_default(),
        intrinsic.probe_layer.to_string(),
        format!("{}{:.0}%", if judges[0].passed { "" } else { "fails: " }, 100.0 * judges[0].accuracy.value),
    ];
    cells.extend(sweep.iter().flat_map(|sweep| [sweep.layer.to_string()].into_iter().chain(describe_windows(sweep))));
    cells.extend(dose.iter().flat_map(dose_cells));
    cells
}

fn dose_cells(doses: &DoseCurve) -> [String; 5] {
    let reached = doses.held_out.iter().filter(|target| target.alpha.is_some()).count();
    let coherent =
        doses.held_out.iter().filter(|target| target.coherence.is_some_and(|value| value >= COHERENT)).count();
    let [error, noise] =
        [doses.mean_error, doses.noise].map(|value| value.map(|value| format!("{value:.1}")).unwrap_or_default());
    [
        describe_range(doses),
        format!("{reached} of {}", doses.held_out.len()),
        error,
        noise,
        format!("{coherent} of {reached}"),
    ]
}
